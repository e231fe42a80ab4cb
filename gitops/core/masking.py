"""Hides secret values in everything that is shown or stored, including values rendered into other objects."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any

from gitops.core import hidden_names, metadata
from gitops.core.embedded_secrets import embedded_secret_values, with_embedded_secrets
from gitops.core.fieldpath import Item, Pattern, leaves_at, show, with_leaves
from gitops.core.secret_text import MASK, hide_values
from gitops.model import Manifest

SALTED = "salted:"  # Starts the hash that a state file has in place of a secret value.
# In `gitops/hidden`, a path that starts with one of these has one more step, and leads to no field. That step is a
# secret key of a map, or the form in which the object's name or namespace is shown.
SECRET_KEY, SHOWN_NAME, SHOWN_NAMESPACE = Item("key"), Item("name"), Item("namespace")
SHOWN_NEEDS = Item("needs")  # The same for the words that name its dependencies.

# Tools keep a copy of the manifest in an annotation, and that copy can hold values that the Secret no longer has.
_COPY_KEY = re.compile(r"applied|original", re.IGNORECASE)
_COPY_TEXT = re.compile(r"""\b(data|stringData)\\*["']?\s*:""")


def is_secret(manifest: Manifest | None) -> bool:
    return manifest is not None and manifest.get("kind") == "Secret" and manifest.get("apiVersion") == "v1"


def redact(text: str, *manifests: Manifest | None) -> str:
    """Hides the secret values of `manifests` in `text`."""
    return hide_values(text, {value for manifest in manifests if manifest for value in secret_values(manifest)})


def masked(
    manifest: Manifest,
    hide: Callable[[Any], str] = lambda _: MASK,
    other: Manifest | None = None,
    with_embedded: bool = True,
) -> Manifest:
    """Applies `hide` to the manifest's secret values, and to any copy of them or of those in the `other` version."""
    paths = metadata.paths_in(manifest, metadata.HIDDEN)
    for path in paths:
        manifest = with_leaves(manifest, path, hide)
    if keys := secret_keys(paths):
        manifest = _with_annotations_renamed(with_keys_renamed(manifest, keys, hide), keys, hide)
    if not is_secret(manifest):
        return with_embedded_secrets(manifest, hide) if with_embedded else manifest
    result = dict(manifest)
    if isinstance(manifest.get("data"), dict):
        result["data"] = {key: hide(value) for key, value in manifest["data"].items()}
    meta = result["metadata"] = dict(manifest["metadata"])
    for section in ("annotations", "labels"):
        if meta.get(section):
            meta[section] = {
                key: hide(text) if _holds_copy(key, text, manifest, other) else text
                for key, text in meta[section].items()
            }
    return result


def register_names(manifest: Manifest) -> None:
    """From now on, a secret value in the object's name or namespace is hidden in all output."""
    meta = manifest["metadata"]
    for path in metadata.paths_in(manifest, metadata.HIDDEN):
        if path[0] in (SHOWN_NAME, SHOWN_NAMESPACE):
            hidden_names.register(meta.get("name" if path[0] == SHOWN_NAME else "namespace", ""), str(path[-1]))
        elif path[0] == SHOWN_NEEDS:
            for word, shown in zip(metadata.dependency_words(manifest), str(path[-1]).split(), strict=False):
                hidden_names.register(word, shown)


def secret_keys(paths: Iterable[Pattern]) -> set[str]:
    return {str(path[-1]) for path in paths if path[0] == SECRET_KEY}


def with_keys_renamed(value: Any, keys: Collection[str], hide: Callable[[Any], str]) -> Any:
    if isinstance(value, list):
        return [with_keys_renamed(item, keys, hide) for item in value]
    if not isinstance(value, dict):
        return value
    result: Manifest = {}
    for key, child in value.items():
        name = hide(key) if key in keys else key
        result[f"{name} {len(result) + 1}" if name in result else name] = with_keys_renamed(child, keys, hide)
    return result


def _with_annotations_renamed(manifest: Manifest, keys: Collection[str], hide: Callable[[Any], str]) -> Manifest:
    """The paths in our own annotations spell the secret keys too."""
    for name in (metadata.HIDDEN, metadata.GENERATED):
        if paths := metadata.paths_in(manifest, name):
            renamed = [show(hide(step) if step in keys else step for step in path) for path in paths]
            manifest = metadata.with_annotation(manifest, name, json.dumps(renamed))
    return manifest


def _holds_copy(key: str, text: str, *secrets: Manifest | None) -> bool:
    if key.startswith("gitops/"):
        return False
    return bool(_COPY_KEY.search(key) or _COPY_TEXT.search(text)) or redact(text, *secrets) != text


def secret_values(manifest: Manifest) -> list[str]:
    data: Any = manifest.get("data") if is_secret(manifest) else None
    found = list(data.values()) if isinstance(data, dict) else embedded_secret_values(manifest)
    for encoded in list(found):
        with suppress(ValueError, TypeError):
            found.append(base64.b64decode(encoded).decode())
    paths = metadata.paths_in(manifest, metadata.HIDDEN)
    for path in paths:
        found += leaves_at(manifest, path)
    return [str(value) for value in (*found, *secret_keys(paths))]
