"""A manifest as a flat list of texts, in which a chart's random values can be searched for and replaced."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from gitops.core import metadata
from gitops.core.fieldpath import Item, Pattern, leaves, show, with_leaves
from gitops.core.masking import is_secret
from gitops.model import Document, Manifest, encode, group_of


class ObjectKey(NamedTuple):
    """Identifies an object within a release, without knowing whether its kind has a namespace."""

    group: str
    kind: str
    namespace: str  # Empty for the default one.
    name: str

    def __str__(self) -> str:
        return "/".join(self)

    @classmethod
    def of(cls, manifest: Manifest, default_namespace: str) -> ObjectKey:
        meta = manifest["metadata"]
        namespace = "" if meta.get("namespace") == default_namespace else meta.get("namespace") or ""
        return cls(group_of(manifest["apiVersion"]), manifest["kind"], namespace, meta["name"])


def fields_of(manifest: Manifest) -> Iterator[tuple[Pattern, str]]:
    """A Secret's data is decoded. A list of scalars, such as a command's flags, is one text with a line for each."""
    for path, text in _fields(manifest, ()):
        yield path, _decoded(text) if _is_encoded(manifest, path) else text


def records_of(manifest: Manifest) -> Iterator[tuple[Pattern, str]]:
    """As `fields_of`, but a list of items with no names is one text, since its order may change."""
    lists: dict[Pattern, dict[object, list[str]]] = {}
    for path, text in fields_of(manifest):
        at = next((at for at, step in enumerate(path) if isinstance(step, Item) and step.label.isdecimal()), None)
        if at is None or is_marker(path):
            yield path, text
        else:
            lines = lists.setdefault(path[:at], {}).setdefault(path[at], ["-"])
            lines.append(f"  {show(path[at + 1 :])}: " + text.replace("\n", "\n    "))
    for path, items in lists.items():
        yield path, "\n".join(line for lines in items.values() for line in lines)


def with_field(manifest: Manifest, path: Pattern, change: Callable[[str], str]) -> Manifest:
    def changed(leaf: Any) -> Any:
        if _is_encoded(manifest, path):
            return base64.b64encode(change(_decoded(leaf)).encode(errors="surrogateescape")).decode()
        text = change(str(leaf))
        return leaf if text == str(leaf) else int(text) if isinstance(leaf, int) and text.isdecimal() else text

    result: Manifest = with_leaves(manifest, path, changed)
    return result


def spellings(value: str) -> tuple[str, str]:
    return value, base64.b64encode(value.encode(errors="surrogateescape")).decode()


def holds(text: str, value: str) -> bool:
    """A block of PEM may have been indented."""
    if "\n" in value and "-----BEGIN" in text:
        return value.rstrip() in re.sub(r"\n +", "\n", text)
    return value in text


def holds_any(text: str, values: Iterable[str]) -> bool:
    """Whether the text has one of the values, plain or in base64."""
    fitting = (value for value in values if len(value) <= len(text) + 1)
    return any(holds(text, spelling) for value in fitting for spelling in spellings(value))


def is_marker(path: Pattern) -> bool:
    """An annotation or a label. A random value there is meant to differ in each revision, so that pods restart."""
    return path[-3:-1] in (("metadata", "annotations"), ("metadata", "labels"))


def with_hidden_copies(documents: Sequence[Document], passwords: Collection[str]) -> list[Document]:
    """Hides each field outside a Secret that holds a Secret's generated value, or a generated private key."""
    data = [text for manifest, _ in documents if is_secret(manifest) for path, text in fields_of(manifest)]
    secrets = [value for value in passwords if "CERTIFICATE" not in value and any(holds_any(t, [value]) for t in data)]
    secrets += (value for value in passwords if "PRIVATE KEY" in value)
    result = []
    for manifest, location in documents:
        fields = fields_of(manifest) if secrets and not is_secret(manifest) else ()
        if paths := [path for path, text in fields if path != ("metadata", "name") and holds_any(text, secrets)]:
            hidden = dict.fromkeys(map(show, [*metadata.paths_in(manifest, metadata.HIDDEN), *paths]))
            manifest = metadata.with_annotation(manifest, metadata.HIDDEN, encode(list(hidden)).decode())
        result.append(Document(manifest, location))
    return result


def _fields(value: Any, path: Pattern) -> Iterator[tuple[Pattern, str]]:
    if isinstance(value, dict):
        for key, child in value.items():
            if not key.startswith("gitops/") and (*path, key) not in (("metadata", "managedFields"), ("status",)):
                yield from _fields(child, (*path, key))
    elif isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        for index, item in enumerate(value):
            name = item.get("name") if isinstance(item, dict) else None
            yield from _fields(item, (*path, Item(name if isinstance(name, str) else str(index))))
    elif value is not None:
        yield path, "\n".join(map(str, leaves(value)))


def _is_encoded(manifest: Manifest, path: Pattern) -> bool:
    return path[0] == "data" and is_secret(manifest)


def _decoded(text: str) -> str:
    return base64.b64decode(text).decode(errors="surrogateescape")
