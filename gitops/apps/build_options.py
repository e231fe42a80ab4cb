"""The keys of an App that shape what its source renders. With them it can do what a Flux or Argo CD object did."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from gitops.apps.selector import read_labels
from gitops.apps.source_spec import Named, relative_path, values_source
from gitops.core.fieldpath import Steps
from gitops.model import Document, Manifest, ObjectId
from gitops.render.jsonnet import Jsonnet, JsonnetVariable
from gitops.sources import settings
from gitops.sources.settings import Fault


class PostBuild(NamedTuple):
    substitute: dict[str, str]
    substitute_from: tuple[Named, ...]
    keeps_unknown: bool = False  # Some of its sources could not be had.
    always: bool = False


class Directory(NamedTuple):
    recurse: bool = False
    include: str = ""
    exclude: str = ""
    jsonnet: Jsonnet | None = None

    def admits(self, name: str) -> bool:
        """`name` is from the source's folder on."""
        is_included = (self.recurse or "/" not in name) and _matches(name, self.include or "*")
        return is_included and not (self.exclude and _matches(name, self.exclude))


def read_post_build(value: Any, steps: Steps) -> PostBuild:
    given = settings.mapping(value, steps, ("substitute", "substituteFrom", "substituteStrategy"))
    sources = settings.list_of(values_source)(given.get("substituteFrom", []), (*steps, "substituteFrom"))
    if not all(source.is_object for source in sources):
        raise Fault((*steps, "substituteFrom"), "substituteFrom takes secretRef and configMapRef")
    if (strategy := given.get("substituteStrategy", "WithVariables")) not in ("WithVariables", "Always"):
        raise Fault((*steps, "substituteStrategy"), "substituteStrategy must be WithVariables or Always")
    variables = read_labels(given.get("substitute", {}), (*steps, "substitute"))
    return PostBuild(variables, sources, always=strategy == "Always")


def read_directory(value: Any, steps: Steps) -> Directory:
    given = settings.mapping(value, steps, Directory._fields)
    include, exclude = (
        settings.text(given[key], (*steps, key)) if key in given else "" for key in ("include", "exclude")
    )
    jsonnet = _jsonnet(given["jsonnet"], (*steps, "jsonnet")) if "jsonnet" in given else None
    return Directory(settings.switch(given.get("recurse", False), (*steps, "recurse")), include, exclude, jsonnet)


def _jsonnet(value: Any, steps: Steps) -> Jsonnet:
    readers: dict[str, Callable[[Any, Steps], Any]] = {
        "extVars": _jsonnet_variable,
        "tlas": _jsonnet_variable,
        "libs": relative_path,
    }
    given = settings.mapping(value, steps, readers)
    return Jsonnet(*(settings.list_of(read)(given.get(key, []), (*steps, key)) for key, read in readers.items()))


def _jsonnet_variable(value: Any, steps: Steps) -> JsonnetVariable:
    given = settings.mapping(value, steps, ("name", "value", "code"))
    return JsonnetVariable(
        settings.text(given.get("name"), (*steps, "name")),
        settings.text(given["value"], (*steps, "value")) if given.get("value", "") != "" else "",
        settings.switch(given.get("code", False), (*steps, "code")),
    )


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
            fnmatchcase(other.local, glob)
            for other in (id, id._replace(namespace=id.namespace or namespace))
            for glob in omit
        )

    def marked(manifest: Manifest) -> Manifest:
        meta = manifest["metadata"]
        return {
            **manifest,
            "metadata": meta | {key: {**meta.get(key, {}), **more} for key, more in metadata.items() if more},
        }

    kept = (document for document in documents if not (omit and is_omitted(document.manifest)))
    return (
        [Document(marked(document.manifest), document.location) for document in kept]
        if any(metadata.values())
        else list(kept)
    )


def _matches(name: str, glob: str) -> bool:
    """As in Argo CD, `*` crosses slashes, and `{a,b}` is either."""
    if braces := re.search(r"\{([^{}]*)\}", glob):
        return any(
            _matches(name, glob[: braces.start()] + word + glob[braces.end() :]) for word in braces[1].split(",")
        )
    return fnmatchcase(name, glob)
