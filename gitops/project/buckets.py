"""Adds the buckets of a cycle's Assets to its target, with their credentials."""

from __future__ import annotations

import threading

from gitops.apps.source_spec import DataRef
from gitops.apps.values import Lookup, live_reader
from gitops.assets.publisher import Publisher
from gitops.assets.target import TargetWithBuckets
from gitops.model import SECRET
from gitops.project.destination import Destination
from gitops.project.project import Project
from gitops.reconcile.desired import Desired
from gitops.reconcile.target import TargetWriter
from gitops.sources.remote.login import Login


def target_with_buckets(
    inner: TargetWriter,
    project: Project,
    destination: Destination,
    desired: Desired,
    home: Lookup | None,
    stop: threading.Event,
) -> TargetWriter:
    def login(secret_ref: str) -> Login:
        if not secret_ref:
            return Login()
        in_git = {id: manifest for id, manifest, _ in desired.graph.resources.values() if id.group_kind == SECRET}
        lookup = Lookup(project.source.tree, project.source.root, "", live_reader(destination.target), home, in_git)
        namespace, _, name = secret_ref.partition("/")
        return Login(lookup.data(DataRef("Secret", namespace, name), "")[0])

    assets = [instance for instance in desired.instances if instance.key.is_asset and not instance.is_removed]
    publisher = Publisher(
        destination.target,
        destination.project_name,
        {instance.payload.name: instance.payload for instance in assets if instance.payload},
        [instance.key.app.removeprefix("Asset/") for instance in assets if not instance.payload],
        None if destination.state_file else login,
        project.options.adopt,
        stop,
    )
    return TargetWithBuckets(inner, publisher, project.build.background)
