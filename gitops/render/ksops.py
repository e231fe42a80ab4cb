"""KSOPS generators, without the plugin: their files are decrypted like any others, and become plain resources."""

from __future__ import annotations

import base64
import json
import posixpath
import re
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct

from gitops.model import Manifest, dig, encode, mappings
from gitops.render.kustomization import items_of
from gitops.sources.parse import parse

_NEEDS_HASH, _BEHAVIOR = "kustomize.config.k8s.io/needs-hash", "kustomize.config.k8s.io/behavior"
_VARIABLE = re.compile(r"""^(?:export\s+)?([\w.-]+)\s*=\s*(["']?)(.*)\2\s*$""", re.MULTILINE)


class Ksops(Struct, frozen=True):
    kustomization: str  # The path of the copy. The other paths are from its folder.
    files: list[str]
    secrets: list[Manifest]  # Each item of `secretFrom`, with lists of keys and paths.

    def generate(self, files: dict[str, bytes]) -> None:
        """Adds what it generates to `files`, which are decrypted, and to the kustomization among them."""
        folder, settings = posixpath.dirname(self.kustomization), json.loads(files[self.kustomization])
        outputs = {name: list(_manifests(files[posixpath.join(folder, name)])) for name in self.files}
        if self.secrets:
            made = [_secret(item, lambda name: files[posixpath.join(folder, name)]) for item in self.secrets]
            outputs[f"ksops-{len(files)}.yaml"] = made
        for name, manifests in outputs.items():
            resources = []
            for manifest in manifests:
                if generator := _as_generator(manifest, folder, files):
                    settings["secretGenerator"] = [*mappings(settings.get("secretGenerator")), generator]
                else:
                    resources.append(manifest)
            files[posixpath.join(folder, name)] = encode({"apiVersion": "v1", "kind": "List", "items": resources})
            settings["resources"] = [*(settings.get("resources") or ()), name]
        files[self.kustomization] = encode(settings)


def read_ksops(config: bytes, kustomization: str, place: Callable[[str], str]) -> list[Ksops]:
    """None unless every document is a KSOPS generator. `place` copies a file, and gives the path to the copy."""
    documents = [parsed.value for parsed in parse(config)[0] if parsed.value]
    if not all(dig(document, "kind") == "ksops" for document in documents):
        return []

    def keyed(names: Any) -> list[tuple[str, str]]:
        pairs = (str(name).rpartition("=")[::2] for name in items_of(names))
        return [(key or posixpath.basename(path), place(path)) for key, path in pairs]

    return [
        Ksops(
            kustomization,
            [place(str(name)) for name in items_of(document.get("files"))],
            [
                item | {key: keyed(item.get(key)) for key in ("files", "binaryFiles", "envs")}
                for item in mappings(document.get("secretFrom"))
            ],
        )
        for document in documents
    ]


def _manifests(data: bytes) -> Iterator[Any]:
    return (parsed.value for parsed in parse(data)[0] if parsed.value)


def _secret(item: Manifest, read: Callable[[str], bytes]) -> Manifest:
    texts = {key: read(path).decode(errors="replace") for key, path in item["files"]}
    for _, path in item["envs"]:
        texts |= {name: value for name, _, value in _VARIABLE.findall(read(path).decode(errors="replace"))}
    data = {key: base64.b64encode(read(path)).decode() for key, path in item["binaryFiles"]}
    fields = {"metadata": item.get("metadata"), "type": item.get("type"), "stringData": texts, "data": data}
    return {"apiVersion": "v1", "kind": "Secret", **{key: value for key, value in fields.items() if value}}


def _as_generator(manifest: Any, folder: str, files: dict[str, bytes]) -> Manifest | None:
    """kustomize adds a hash to a name, or merges into a base's Secret, only for what a generator makes."""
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
        sources.append(f"{key}={(name := f'ksops-{len(files)}')}")
        files[posixpath.join(folder, name)] = value
    meta = manifest["metadata"]
    options = {
        "labels": meta.get("labels"),
        "annotations": annotations,
        "disableNameSuffixHash": str(needs_hash).lower() != "true",
    }
    fields = {"name": meta.get("name"), "namespace": meta.get("namespace"), "type": manifest.get("type")}
    return {**fields, "behavior": behavior, "files": sources, "options": options}
