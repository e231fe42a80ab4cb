"""One stored revision of a release, with the notes that gitops keeps in it. See docs/formats.md."""

from __future__ import annotations

import base64
import json
import posixpath
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from gitops.core import hooks, metadata
from gitops.core.structs import replace
from gitops.errors import ObjectError, SourceError
from gitops.model import Document, Location, Manifest, ObjectId, encode, mappings
from gitops.reconcile import release_format
from gitops.reconcile.inventory import check_format
from gitops.reconcile.object_meta import TOOL_LABELS
from gitops.reconcile.releases import ReleaseId, StoredRevision, with_release_marks
from gitops.reconcile.target import ReleaseStore
from gitops.render.helm.draws import Draw
from gitops.render.helm.dry_run import release_contents
from gitops.render.helm.fields import ObjectKey
from gitops.render.helm.queries import Query
from gitops.sources.cache import key_of
from gitops.sources.manifests import FileContents
from gitops.sources.yaml_writer import as_yaml

FORMAT = 1
_OUR_ANNOTATIONS = (metadata.HIDDEN, metadata.GENERATED)


class Notes(Struct, frozen=True, kw_only=True, omit_defaults=True):
    format: int
    revision: int  # `helm rollback` copies the notes, which then name another revision.
    round: str
    namespace: str  # For the objects that name none.
    inputs: str  # A digest of the chart, its values and what is done to its output.
    content: str = ""  # See `ChartRelease`.
    repository: str | None = None
    annotations: dict[str, dict[str, str]] = {}  # Ours, by object. Helm's manifest is left as Helm rendered it.
    passwords: frozenset[str] = frozenset()
    crds: dict[str, str] = {}
    patched_crds: list[Document] = []  # Only if a post-renderer has changed them.
    earlier_hooks: frozenset[tuple[str, str]] = frozenset()
    leftovers: list[tuple[ObjectId, str]] = []
    # What the render read from the cluster, each with a digest.
    capabilities: str = ""
    lookups: list[tuple[Query, str]] = []
    # With these, the chart renders the same again. That tells whether a change to what it read has any effect.
    rendered_after: int = 0  # The last revision at the time, or 0 for an install.
    draws: Sequence[Draw] = ()
    own_answers: list[tuple[Query, Manifest | None]] = []
    output: str = ""
    is_patched: bool = False

    def token(self, project: str) -> str:
        return key_of(project, self.revision, self.round, self.inputs, self.capabilities, self.lookups)[:20]


class Record(Struct, frozen=True):
    stored: StoredRevision
    chart: str
    description: str
    contents: FileContents  # Its files are named as they are within the chart.
    notes: Notes | None  # None if gitops did not make this revision.
    namespace: str


def load_release(store: ReleaseStore, id: ReleaseId, number: int) -> dict[str, Any]:
    try:
        release = release_format.unpack(store.load(id, number), dict[str, Any])
    except (SourceError, ObjectError) as error:
        raise SourceError(f"{id.secret(number)} cannot be read: {error}") from None
    if not all(isinstance(release.get(key), dict) for key in ("chart", "info")):
        raise SourceError(f"{id.secret(number)} cannot be read: it is not a Helm release")
    return release


def load_record(store: ReleaseStore, id: ReleaseId, stored: StoredRevision) -> Record:
    release, notes = load_release(store, id, stored.number), None
    for file in mappings(release["chart"].get("files")):
        if file.get("name") == release_format.NOTES_FILE:
            with suppress(ValueError, msgspec.DecodeError):
                check_format(data := base64.b64decode(file["data"]), FORMAT, str(id.secret(stored.number)))
                notes = msgspec.json.decode(data, type=Notes)
    notes = notes if notes and notes.revision == stored.number else None
    contents = release_contents(release, "")
    contents.documents = [Document(_without_tool_labels(manifest), place) for manifest, place in contents.documents]
    if notes:
        contents.documents = annotated(contents.documents, notes.annotations, notes.namespace)
    chart = str((release["chart"].get("metadata") or {}).get("name", ""))
    description, namespace = str(release["info"].get("description", "")), str(release.get("namespace") or id.namespace)
    return Record(stored, chart, description, contents, notes, namespace)


def packed(id: ReleaseId, release: Mapping[str, Any], notes: Notes) -> bytes:
    # Without an apply method, Helm 4 patches as Helm 3 does. A server-side apply would conflict with our fields.
    release = {key: value for key, value in release.items() if key != "apply_method"} | {"version": notes.revision}
    body = release_format.pack(release_format.with_notes(release, encode(notes)))
    if len(body) > release_format.MAX_BYTES:
        size = f"{len(body) / 2**20:.2f} MiB compressed, and a Secret holds 1 MiB"
        advice = "List what the chart does not need in its .helmignore, or split it."
        raise SourceError(f"{id.title} is too large to be stored: it is {size}. {advice}")
    return body


def without_unused_keys(draws: Sequence[Draw], passwords: Collection[str]) -> list[Draw]:
    """Helm throws a CA's key away unless a template prints it, and so do we."""
    result = []
    for draw in draws:
        pair = json.loads(draw.value) if draw.function.startswith("genCA") else None
        is_unused = pair and pair["Key"] not in passwords
        result.append(replace(draw, value=json.dumps({**pair, "Key": ""})) if pair and is_unused else draw)
    return result


def annotations_of(documents: Sequence[Document], namespace: str) -> dict[str, dict[str, str]]:
    found = {}
    for manifest, _ in documents:
        if ours := {key: text for key in _OUR_ANNOTATIONS if (text := metadata.annotation(manifest, key))}:
            found[str(ObjectKey.of(manifest, namespace))] = ours
    return found


def annotated(documents: Sequence[Document], found: Mapping[str, Mapping[str, str]], namespace: str) -> list[Document]:
    """`found` is from `annotations_of`."""
    result = []
    for manifest, location in documents:
        for key, text in found.get(str(ObjectKey.of(manifest, namespace)), {}).items():
            manifest = metadata.with_annotation(manifest, key, text)
        result.append(Document(manifest, location))
    return result


def with_documents(release: Mapping[str, Any], documents: Sequence[Document], shown: str) -> dict[str, Any]:
    """Replaces the release's objects and hooks. Its tests stay, since they are never among the documents."""
    chart, manifest = release["chart"]["metadata"]["name"], ""
    stored = [hook for hook in mappings(release.get("hooks")) if not _read_hook(hook)]
    for document, location in documents:
        path = posixpath.join(chart, posixpath.relpath(location.file, shown or "."))
        text = as_yaml(_without(document, "annotations", _OUR_ANNOTATIONS))
        if is_helm_hook(document):
            stored.append(_hook_entry(document, path, text))
        else:
            manifest += f"---\n# Source: {path}\n{text}"
    return {**release, "manifest": manifest, "hooks": stored}


def _read_hook(hook: Manifest) -> list[Document]:
    return release_contents({"hooks": [hook]}, "").documents


def is_helm_hook(manifest: Manifest) -> bool:
    return bool(metadata.annotation(manifest, hooks.HELM)) and hooks.hook_of(manifest) is not None


def as_deployed(documents: Sequence[Document], id: ReleaseId, namespace: str) -> list[Document]:
    """`namespace` is the release's own, which need not be the one that it is stored in."""
    id = id._replace(namespace=namespace)
    return [
        Document(manifest if is_helm_hook(manifest) else with_release_marks(manifest, id), location)
        for manifest, location in documents
    ]


def located(contents: FileContents, shown: str) -> FileContents:
    """Names a record's files as the source does."""
    places = {place: Location(posixpath.join(shown, place.file), 1) for _, place in contents.documents}
    return replace(contents, documents=[Document(manifest, places[place]) for manifest, place in contents.documents])


def _hook_entry(manifest: Manifest, path: str, text: str) -> Manifest:
    annotations = manifest["metadata"]["annotations"]
    return {
        "name": manifest["metadata"]["name"],
        "kind": manifest["kind"],
        "path": path,
        "manifest": text,
        "events": hooks.words_of(annotations, hooks.HELM),
        "weight": hooks.weight_of(manifest),
        "delete_policies": hooks.words_of(annotations, f"{hooks.HELM}-delete-policy"),
    }


def _without_tool_labels(manifest: Manifest) -> Manifest:
    """Flux stores its own labels in the manifest."""
    return _without(manifest, "labels", [key for key in TOOL_LABELS if key.startswith("helm.")])


def _without(manifest: Manifest, section: str, keys: Sequence[str]) -> Manifest:
    meta = dict(manifest["metadata"])
    if meta.get(section, {}).keys().isdisjoint(keys):
        return manifest
    rest = {key: text for key, text in meta.pop(section).items() if key not in keys}
    return {**manifest, "metadata": meta | {section: rest} if rest else meta}
