"""What an App does to everything that it renders."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from gitops.model import Document, Manifest, ObjectId


def post_process(
    documents: Iterable[Document], common: Mapping[Any, dict[str, str]], omit: Sequence[str], namespace: str
) -> list[Document]:
    """Drops the objects that match `omit`, and adds the labels and annotations in `common` to the rest."""

    def is_omitted(manifest: Manifest) -> bool:
        id = ObjectId.of(manifest)
        names = (id.local, id._replace(namespace=id.namespace or namespace).local)
        return any(fnmatchcase(name, glob) for name in names for glob in omit)

    def with_metadata(manifest: Manifest) -> Manifest:
        old = manifest["metadata"]
        new = {key: {**old.get(key, {}), **added} for key, added in common.items() if added}
        return {**manifest, "metadata": old | new}

    kept = [document for document in documents if not (omit and is_omitted(document.manifest))]
    if not any(common.values()):
        return kept
    return [Document(with_metadata(manifest), location) for manifest, location in kept]
