"""The `helmCharts` of a kustomization. Helm renders each, and kustomize gets the output as a plain resource.

kustomize is not given `--enable-helm`, with which it would fetch charts itself and pass a repository's text to Helm
as arguments.
"""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from gitops.core import marks
from gitops.core.structs import replace
from gitops.errors import SourceError
from gitops.model import dig, encode, mappings
from gitops.render.helm_template import HelmRun, helm_run
from gitops.render.release import Release
from gitops.render.sealed import Opened, open_file
from gitops.sources.build_context import BuildContext, Capabilities
from gitops.sources.manifests import read_output
from gitops.sources.remote.address import Remote
from gitops.sources.tree import Entry, Tree, follow

# kustomize marks what Helm gives it with this. From 5.8 on, its `namespace` goes to Helm and not to such objects.
_HELM_GENERATED = "internal.config.kubernetes.io/helm-generated"
_DEPRECATED_KEYS = {
    "chartName": "name",
    "chartVersion": "version",
    "chartRepoUrl": "repo",
    "values": "valuesFile",
    "valuesLocal": "valuesInline",
}


class HelmChart(Struct, frozen=True):
    """One item of `helmCharts`."""

    settings: dict[str, Any]
    home: str  # The folder of local charts, from the kustomization's.
    namespace: str  # The kustomization's.

    def text(self, key: str) -> str:
        return str(self.settings.get(key) or "")

    @property
    def values_files(self) -> list[str]:
        more = self.settings.get("additionalValuesFiles")
        return [*filter(None, [self.text("valuesFile")]), *map(str, more if isinstance(more, list) else ())]

    @property
    def remote(self) -> Remote:
        if not self.text("repo"):
            raise SourceError(f"helmCharts names no repo for {self.text('name')}, and {self.home} has no such chart")
        version = self.text("version") or (">0.0.0-0" if self.settings.get("devel") else "")
        return Remote("helm", self.text("repo"), version, self.text("name"))

    def local_folder(self, tree: Tree, folder: str) -> str | None:
        """Where kustomize looks before it pulls the chart."""
        name, version = self.text("name"), self.text("version")
        below = f"{name}-{version}/{name}" if version and self.text("repo") else name
        path, entry = follow(tree, posixpath.join(folder, self.home, below))
        return path if entry is Entry.FOLDER and not tree.is_ignored(path, entry) else None

    def run(self, tree: Tree, folder: str, values: list[tuple[str, bytes]], build: BuildContext) -> HelmRun:
        """`values` are the names and contents of its values files."""

        def capabilities() -> Capabilities:
            version, served, is_assumed = build.capabilities()
            more = self.settings.get("apiVersions")
            served = tuple(sorted({*served, *map(str, more if isinstance(more, list) else ())}))
            return Capabilities(self.text("kubeVersion") or version, served, is_assumed)

        layers = [open_file(name, data, build) for name, data in values]
        first = [layers.pop(0)] if self.text("valuesFile") else []
        if inline := self.settings.get("valuesInline"):
            mode = self.text("valuesMerge") or "override"
            if mode == "merge" and not first and "values.yaml" in tree.entries(folder):
                first = [Opened.plain(tree.read(follow(tree, posixpath.join(folder, "values.yaml"))[0]))]
            own = Opened.plain(encode(inline))
            first = [own] if mode == "replace" else [own, *first] if mode == "merge" else [*first, own]
        release = Release(
            self.text("releaseName") or self.text("nameTemplate") or "release-name",
            self.text("namespace") or self.namespace or "default",
            [*first, *layers],
            skips_crds=not self.settings.get("includeCRDs"),
            skips_hooks=bool(self.settings.get("skipHooks")),
        )
        return helm_run(tree, folder, self.text("name"), release, replace(build, capabilities=capabilities))


def take_charts(settings: dict[str, Any], namespace: str) -> list[HelmChart]:
    """Removes them from the kustomization."""
    home = str(dig(settings.pop("helmGlobals", None), "chartHome") or "charts")
    deprecated = [
        {_DEPRECATED_KEYS.get(key, key): value for key, value in item.items()}
        for item in mappings(settings.pop("helmChartInflationGenerator", None))
    ]
    items = (*mappings(settings.pop("helmCharts", None)), *deprecated)
    charts = [HelmChart(item, str(item.get("chartHome") or home), namespace) for item in items]
    if not all(chart.text("name") for chart in charts):
        raise SourceError("each item of helmCharts needs a name")
    return charts


def inflated(helm: HelmRun, files: Mapping[str, bytes]) -> bytes:
    contents = read_output([(helm.name, helm.output(files))])
    if contents.problems:
        raise SourceError(f"the chart of the release {helm.name}: {contents.problems[0].message}")
    items = [marks.with_annotation(manifest, _HELM_GENERATED, "true") for manifest, _ in contents.documents]
    return encode({"apiVersion": "v1", "kind": "List", "items": items})
