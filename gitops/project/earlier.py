"""Renders an earlier commit again. An inventory holds no manifests, so this is the only way back to them."""

from __future__ import annotations

from collections.abc import Mapping

from gitops.apps.values import Lookup
from gitops.core.structs import replace
from gitops.project.cluster_ref import ClusterRef
from gitops.project.config import read_config
from gitops.project.instances import desired_of
from gitops.project.project import Project
from gitops.reconcile.desired import Desired
from gitops.reconcile.instance import Instance
from gitops.reconcile.schema.kinds import Kinds
from gitops.reconcile.target import Target
from gitops.sources.build_context import Memo
from gitops.sources.source import Source


def desired_at(
    source: Source,
    pins: Mapping[str, str],
    instance: Instance,
    project: Project,
    kinds: Kinds,
    cluster: Target | None,
    home: Lookup | None,
) -> Desired:
    """What `source` renders for the instance's cluster. `pins` has the digests that its remote sources had."""
    build = replace(project.build, pins=pins, memo=Memo(project.build.memo), fetched={})
    old = replace(project, source=source, config=read_config(source), build=build)
    cluster_ref = ClusterRef(home is None, names=tuple(filter(None, [instance.key.cluster])))
    expansion = old.expansion(kinds, cluster, cluster_ref=cluster_ref, home=home)
    desired, problems = desired_of(expansion, kinds, instance.origin, cluster_ref=cluster_ref)
    root, *others = desired.instances
    if not problems:
        return desired
    return replace(desired, instances=[replace(root, state="failed", problems=tuple(problems)), *others])
