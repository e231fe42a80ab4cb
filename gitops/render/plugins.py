"""Replaces two kustomize plugins: `helmCharts` and KSOPS. kustomize receives their output as plain resources.

With `--enable-helm`, kustomize would fetch charts itself, and pass text from the repository to Helm as arguments.
"""

from __future__ import annotations

import base64
import json
import posixpath
import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from gitops.core import metadata
from gitops.core.structs import replace
from gitops.core.text import decode
from gitops.errors import SourceError
from gitops.model import Manifest, dig, encode, mappings
from gitops.render.helm.chart import Chart, prepare_chart
from gitops.render.inputs import Release
from gitops.render.kustomization import items_of
from gitops.render.sops import RenderInput, load_input
from gitops.sources.build_context import BuildContext, Capabilities
from gitops.sources.manifests import FileContents
from gitops.sources.parse import load_all
from gitops.sources.remote.address import Remote
from gitops.sources.tree import Entry, Tree, follow

# kustomize sets this on Helm's output. From 5.8 on, it passes `namespace` to Helm and leaves such objects alone.
_HELM_GENERATED = "internal.config.kubernetes.io/helm-generated"
_DEPRECATED_KEYS = {
    "chartName": "name",
    "chartVersion": "version",
    "chartRepoUrl": "repo",
    "values": "valuesFile",
    "valuesLocal": "valuesInline",
}
_NEEDS_HASH, _BEHAVIOR = "kustomize.config.k8s.io/needs-hash", "kustomize.config.k8s.io/behavior"
_VARIABLE = re.compile(r"""^(?:export\s+)?([\w.-]+)\s*=\s*(["']?)(.*)\2\s*$""", re.MULTILINE)


class ChartGenerator(Struct, frozen=True):
    """One item of `helmCharts`."""

    settings: dict[str, Any]
    home: str  # `chartHome`: the folder of local charts, relative to the kustomization.
    namespace: str  # The kustomization's namespace.

    def text(self, key: str) -> str:
        return str(self.settings.get(key) or "")

    def texts(self, key: str) -> list[str]:
        return list(map(str, items_of(self.settings.get(key))))

    @property
    def values_files(self) -> list[str]:
        return [*filter(None, [self.text("valuesFile")]), *self.texts("additionalValuesFiles")]

    @property
    def remote(self) -> Remote:
        if not self.text("repo"):
            raise SourceError(f"helmCharts names no repo for {self.text('name')}, and {self.home} has no such chart")
        version = self.text("version") or (">0.0.0-0" if self.settings.get("devel") else "")
        return Remote("helm", self.text("repo"), version, self.text("name"))

    def local_folder(self, tree: Tree, folder: str) -> str | None:
        """Returns the local copy of the chart, which kustomize prefers to pulling it."""
        name, version = self.text("name"), self.text("version")
        below = f"{name}-{version}/{name}" if version and self.text("repo") else name
        path, entry = follow(tree, posixpath.join(folder, self.home, below))
        return path if entry is Entry.FOLDER and not tree.is_ignored(path, entry) else None

    def run(self, tree: Tree, folder: str, values: list[tuple[str, bytes]], build: BuildContext) -> Chart:
        """`values` are the names and contents of its values files."""

        def capabilities() -> Capabilities:
            version, served, is_assumed = build.capabilities()
            served = tuple(sorted({*served, *self.texts("apiVersions")}))
            return Capabilities(self.text("kubeVersion") or version, served, is_assumed)

        layers = [load_input(name, data, build) for name, data in values]
        first = [layers.pop(0)] if self.text("valuesFile") else []
        if inline := self.settings.get("valuesInline"):
            mode = self.text("valuesMerge") or "override"
            if mode == "merge" and not first and "values.yaml" in tree.entries(folder):
                first = [RenderInput.plain(tree.read(follow(tree, posixpath.join(folder, "values.yaml"))[0]))]
            own = RenderInput.plain(encode(inline))
            first = [own] if mode == "replace" else [own, *first] if mode == "merge" else [*first, own]
        release = Release(
            self.text("releaseName") or self.text("nameTemplate") or "release-name",
            self.text("namespace") or self.namespace or "default",
            [*first, *layers],
            skips_crds=not self.settings.get("includeCRDs"),
            skips_hooks=bool(self.settings.get("skipHooks")),
        )
        return prepare_chart(tree, folder, self.text("name"), release, replace(build, capabilities=capabilities))


def take_charts(settings: dict[str, Any], namespace: str) -> list[ChartGenerator]:
    """Removes the Helm fields from a kustomization, and returns its charts."""
    home = str(dig(settings.pop("helmGlobals", None), "chartHome") or "charts")
    deprecated = [
        {_DEPRECATED_KEYS.get(key, key): value for key, value in item.items()}
        for item in mappings(settings.pop("helmChartInflationGenerator", None))
    ]
    items = (*mappings(settings.pop("helmCharts", None)), *deprecated)
    charts = [ChartGenerator(item, str(item.get("chartHome") or home), namespace) for item in items]
    if not all(chart.text("name") for chart in charts):
        raise SourceError("each item of helmCharts needs a name")
    return charts


def as_resource_file(chart: Chart, contents: FileContents) -> bytes:
    if contents.problems:
        raise SourceError(f"the chart of the release {chart.release.name}: {contents.problems[0].message}")
    items = [metadata.with_annotation(manifest, _HELM_GENERATED, "true") for manifest, _ in contents.documents]
    return _encode_list(items)


def _encode_list(manifests: list[Manifest]) -> bytes:
    return encode({"apiVersion": "v1", "kind": "List", "items": manifests})


class KsopsGenerator(Struct, frozen=True):
    kustomization: str  # The path of the kustomization's copy. The other paths are relative to its folder.
    files: list[str]
    secrets: list[Manifest]  # The items of `secretFrom`, with each file as a (key, path) pair.

    def generate(self, files: dict[str, bytes]) -> None:
        """Adds the generated resources to the decrypted `files`, and lists them in the kustomization."""
        folder, settings = posixpath.dirname(self.kustomization), json.loads(files[self.kustomization])
        outputs = {name: load_all(files[posixpath.join(folder, name)]) for name in self.files}
        if self.secrets:
            secrets = [_build_secret(item, lambda name: files[posixpath.join(folder, name)]) for item in self.secrets]
            outputs[f"ksops-{len(files)}.yaml"] = secrets
        for name, manifests in outputs.items():
            resources = []
            for manifest in manifests:
                if generator := _as_generator(manifest, folder, files):
                    settings["secretGenerator"] = [*mappings(settings.get("secretGenerator")), generator]
                else:
                    resources.append(manifest)
            files[posixpath.join(folder, name)] = _encode_list(resources)
            settings["resources"] = [*(settings.get("resources") or ()), name]
        files[self.kustomization] = encode(settings)


def read_ksops(config: bytes, kustomization: str, copy_file: Callable[[str], str]) -> list[KsopsGenerator]:
    """Empty unless every document is a KSOPS generator. `copy_file` returns the path of the copy that it makes."""
    documents = load_all(config)
    if not all(dig(document, "kind") == "ksops" for document in documents):
        return []

    def keyed(names: Any) -> list[tuple[str, str]]:
        pairs = (str(name).rpartition("=")[::2] for name in items_of(names))
        return [(key or posixpath.basename(path), copy_file(path)) for key, path in pairs]

    generators = []
    for document in documents:
        files = [copy_file(str(name)) for name in items_of(document.get("files"))]
        secrets = [
            item | {key: keyed(item.get(key)) for key in ("files", "binaryFiles", "envs")}
            for item in mappings(document.get("secretFrom"))
        ]
        generators.append(KsopsGenerator(kustomization, files, secrets))
    return generators


def _build_secret(item: Manifest, read: Callable[[str], bytes]) -> Manifest:
    texts = {key: decode(read(path), posixpath.basename(path)) for key, path in item["files"]}
    for _, path in item["envs"]:
        texts |= {name: value for name, _, value in _VARIABLE.findall(decode(read(path), posixpath.basename(path)))}
    data = {key: base64.b64encode(read(path)).decode() for key, path in item["binaryFiles"]}
    fields = {"metadata": item.get("metadata"), "type": item.get("type"), "stringData": texts, "data": data}
    return {"apiVersion": "v1", "kind": "Secret", **{key: value for key, value in fields.items() if value}}


def _as_generator(manifest: Any, folder: str, files: dict[str, bytes]) -> Manifest | None:
    """Turns a Secret with `needs-hash` or `behavior` into a secretGenerator, the only place they take effect."""
    annotations = dig(manifest, "metadata", "annotations")
    if dig(manifest, "kind") != "Secret" or not isinstance(annotations, dict):
        return None
    annotations = dict(annotations)
    needs_hash, behavior = annotations.pop(_NEEDS_HASH, None), annotations.pop(_BEHAVIOR, None)
    if needs_hash is None and behavior is None:
        return None
    values = {key: base64.b64decode(f"{text}==") for key, text in (manifest.get("data") or {}).items()}
    values |= {key: str(text).encode() for key, text in (manifest.get("stringData") or {}).items()}
    sources = []
    for key, value in values.items():
        name = f"ksops-{len(files)}"
        sources.append(f"{key}={name}")
        files[posixpath.join(folder, name)] = value
    meta = manifest["metadata"]
    has_hash = str(needs_hash).lower() == "true"
    options = {"labels": meta.get("labels"), "annotations": annotations, "disableNameSuffixHash": not has_hash}
    fields = {"name": meta.get("name"), "namespace": meta.get("namespace"), "type": manifest.get("type")}
    return {**fields, "behavior": behavior, "files": sources, "options": options}
