"""Hides secret values in everything that is shown or stored, including values rendered into other objects."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from gitops.core import metadata
from gitops.core.fieldpath import leaves_at, with_leaves
from gitops.model import Manifest, group_of

MASK = "(hidden)"

# Tools keep a copy of the manifest in an annotation, and that copy can hold values that the Secret no longer has.
_COPY_KEY = re.compile(r"applied|original", re.IGNORECASE)
_COPY_TEXT = re.compile(r"""\b(data|stringData)\\*["']?\s*:""")
_SHORT = 6


def is_secret(manifest: Manifest | None) -> bool:
    return manifest is not None and manifest.get("kind") == "Secret" and manifest.get("apiVersion") == "v1"


def redact(text: str, *manifests: Manifest | None) -> str:
    """Hides the secret values of `manifests` in `text`."""
    return hide_values(text, {value for manifest in manifests if manifest for value in secret_values(manifest)})


def hide_values(text: str, values: Iterable[str]) -> str:
    spellings = {spelling for value in values for spelling in _spellings(value)} - {""}
    # A short value such as "1" is hidden only as a whole word, or the message would become unreadable.
    patterns = (
        re.escape(spelling) if len(spelling) >= _SHORT else rf"(?<![\w.-]){re.escape(spelling)}(?![\w-])"
        for spelling in sorted(spellings, key=len, reverse=True)
        if spelling in text
    )
    pattern = "|".join(patterns)
    return re.sub(pattern, MASK, text) if pattern else text


def masked(manifest: Manifest, hide: Callable[[Any], str] = lambda _: MASK, other: Manifest | None = None) -> Manifest:
    """Applies `hide` to the manifest's secret values, and to any copy of them or of those in the `other` version."""
    for path in metadata.paths_in(manifest, metadata.HIDDEN):
        manifest = with_leaves(manifest, path, hide)
    if not is_secret(manifest):
        return with_embedded_secrets(manifest, hide)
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


def with_embedded_secrets(manifest: Manifest, hide: Callable[[Any], Any]) -> Manifest:
    """A custom resource may hold whole manifests, as a ResourceSet or the values of a HelmRelease do."""
    group = group_of(str(manifest.get("apiVersion")))
    is_custom = "." in group and not group.endswith(".k8s.io")
    return _with_embedded_secrets(manifest, hide) if is_custom else manifest


def embedded_secret_values(manifest: Manifest) -> list[Any]:
    found: list[Any] = []
    with_embedded_secrets(manifest, found.append)
    return found


def _with_embedded_secrets(value: Any, hide: Callable[[Any], Any]) -> Any:
    if isinstance(value, list):
        return [_with_embedded_secrets(item, hide) for item in value]
    if not isinstance(value, dict):
        return value
    if is_secret(value):
        return value | {key: with_leaves(value[key], (), hide) for key in ("data", "stringData") if key in value}
    return {key: _with_embedded_secrets(child, hide) for key, child in value.items()}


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
    for path in metadata.paths_in(manifest, metadata.HIDDEN):
        found += leaves_at(manifest, path)
    return [str(value) for value in found]


@lru_cache(20_000)
def _spellings(value: str) -> tuple[str, ...]:
    encoded = base64.b64encode(value.encode(errors="replace")).decode()
    quoted = json.dumps(value, ensure_ascii=False)[1:-1]
    as_go_quotes = re.sub("[&<>]", lambda found: f"\\u{ord(found[0]):04x}", quoted)
    return value, value.strip(), encoded, json.dumps(value)[1:-1], quoted, as_go_quotes
