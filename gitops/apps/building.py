"""The keys of an App that shape what its source renders. With them it can do what a Flux or Argo CD object did."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from gitops.apps.selector import read_labels
from gitops.apps.source_spec import Named, values_source
from gitops.fieldpath import Steps
from gitops.model import Document, Manifest, ObjectId
from gitops.sources import settings
from gitops.sources.settings import Fault


class PostBuild(NamedTuple):
    substitute: dict[str, str]
    substitute_from: tuple[Named, ...]
    keeps_unknown: bool = False  # Some of its sources could not be had.


class Directory(NamedTuple):
    recurse: bool = False
    include: str = ""
    exclude: str = ""

    def admits(self, name: str) -> bool:
        """`name` is from the source's folder on."""
        is_included = (self.recurse or "/" not in name) and _matches(name, self.include or "*")
        return is_included and not (self.exclude and _matches(name, self.exclude))


def read_post_build(value: Any, steps: Steps) -> PostBuild:
    given = settings.mapping(value, steps, ("substitute", "substituteFrom"))
    sources = settings.list_of(values_source)(given.get("substituteFrom", []), (*steps, "substituteFrom"))
    if not all(one.is_object for one in sources):
        raise Fault((*steps, "substituteFrom"), "substituteFrom takes secretRef and configMapRef")
    return PostBuild(read_labels(given.get("substitute", {}), (*steps, "substitute")), sources)


def read_directory(value: Any, steps: Steps) -> Directory:
    given = settings.mapping(value, steps, Directory._fields)
    globs = (settings.text(given[key], (*steps, key)) if key in given else "" for key in Directory._fields[1:])
    return Directory(settings.switch(given.get("recurse", False), (*steps, "recurse")), *globs)


def read_common_metadata(value: Any, steps: Steps) -> dict[str, dict[str, str]]:
    return {
        key: read_labels(part, (*steps, key))
        for key, part in settings.mapping(value, steps, ("labels", "annotations")).items()
    }


def finished(
    documents: Iterable[Document], metadata: dict[str, dict[str, str]], omit: Sequence[str], namespace: str
) -> list[Document]:
    def is_omitted(manifest: Manifest) -> bool:
        id = ObjectId.of(manifest)
        return any(
            fnmatchcase(one.local, glob)
            for one in (id, id._replace(namespace=id.namespace or namespace))
            for glob in omit
        )

    def marked(manifest: Manifest) -> Manifest:
        meta = manifest["metadata"]
        return {
            **manifest,
            "metadata": meta | {key: {**meta.get(key, {}), **more} for key, more in metadata.items() if more},
        }

    kept = (one for one in documents if not (omit and is_omitted(one.manifest)))
    return [Document(marked(one.manifest), one.location) for one in kept] if any(metadata.values()) else list(kept)


def _matches(name: str, glob: str) -> bool:
    """As in Argo CD, `*` crosses slashes, and `{a,b}` is either."""
    if braces := re.search(r"\{([^{}]*)\}", glob):
        return any(_matches(name, glob[: braces.start()] + one + glob[braces.end() :]) for one in braces[1].split(","))
    return fnmatchcase(name, glob)
