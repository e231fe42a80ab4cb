"""Takes over a chart whose objects are running, although gitops has stored no revision of it.

Helm or Flux may have deployed it, or Argo CD, or a gitops that made no releases. The last marked each random field with
`gitops/generated`, and gave a Job with a random or dated name a fixed one.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence

import msgspec

from gitops.core import metadata
from gitops.core.fieldpath import Pattern
from gitops.core.hooks import RUNS_TO_COMPLETION
from gitops.errors import SourceError
from gitops.model import CONFIG_MAP, SECRET, Document, Manifest, ObjectId, dig, encode
from gitops.reconcile.diff.ignore_fields import with_live_values
from gitops.reconcile.inventory import InventoryEntry
from gitops.reconcile.schema.identity import is_namespaced
from gitops.reconcile.schema.kinds import unknown_schema
from gitops.reconcile.target import Unreadable
from gitops.render.helm.fields import fields_of, is_marker
from gitops.render.helm.target import ChartTarget

_CHECKSUM = re.compile(r"[0-9a-f]{32,64}")
_FIXED_NAME = re.compile(r"(.+)-[0-9a-f]{5}")


class LiveObjects:
    """The live counterparts of a chart's documents."""

    def __init__(self, target: ChartTarget, namespace: str, unit: str) -> None:
        self._target, self._namespace, self._read = target, namespace, dict[ObjectId, Manifest | None]()
        inventory = target.deployment.inventories.get(target.app) if target.deployment else None
        self.entries = [entry for entry in (inventory.entries if inventory else ()) if entry.unit in (unit, "")]

    def id_of(self, manifest: Manifest) -> ObjectId:
        id = ObjectId.of(manifest)
        has_namespace = is_namespaced(id.group_kind, self._target.kinds, bool(id.namespace))
        return id._replace(namespace=(id.namespace or self._namespace) if has_namespace else "")

    def of(self, manifests: Iterable[Manifest]) -> dict[ObjectId, Manifest]:
        return self._fetch({self.id_of(manifest): manifest["apiVersion"] for manifest in manifests})

    def near(self, manifests: Sequence[Manifest]) -> list[Manifest]:
        """Also those that may be the same objects under an earlier random name. The oldest comes first."""
        wanted = {self.id_of(manifest): manifest["apiVersion"] for manifest in manifests}
        recorded = {entry.id for entry in self.entries}
        kinds = {id.group_kind for id in wanted if id not in recorded}
        wanted |= {entry.id: entry.api_version for entry in self.entries if entry.id.group_kind in kinds}
        return sorted(self._fetch(wanted).values(), key=lambda live: live["metadata"].get("creationTimestamp", ""))

    def _fetch(self, wanted: dict[ObjectId, str]) -> dict[ObjectId, Manifest]:
        cluster = self._target.finder.cluster
        assert cluster is not None
        for id, live in cluster.read({id: at for id, at in wanted.items() if id not in self._read}).items():
            if isinstance(live, Unreadable):
                raise SourceError(f"{id} may hold a generated value, and {live.message}")
            self._read[id] = live
        return {id: live for id in wanted if (live := self._read[id])}

    def has_data_of(self, documents: Sequence[Document]) -> bool:
        """Whether every ConfigMap and Secret that exists has the data of its document."""
        manifests = [manifest for manifest, _ in documents if self.id_of(manifest).group_kind in (CONFIG_MAP, SECRET)]
        lives = self.of(manifests)
        pairs = ((manifest.get("data") or {}, lives.get(self.id_of(manifest))) for manifest in manifests)
        return all(value == dig(live, "data", key) for data, live in pairs if live for key, value in data.items())

    def marked_passwords(self) -> set[str]:
        """The values that the Secrets read so far mark as generated."""
        secrets = (live for id, live in self._read.items() if live and id.group_kind == SECRET)
        return {text for live in secrets for path, text in fields_of(live) if path in _generated(live) and text}


def as_applied_before(documents: Sequence[Document], live: LiveObjects) -> list[Document]:
    """Keeps the names, dates and checksums that were fixed, so that getting a release reruns and restarts nothing."""
    documents = _with_fixed_names(documents, live)
    recorded = {entry.id for entry in live.entries}
    lives = live.of(manifest for manifest, _ in documents if live.id_of(manifest) in recorded)
    keeps_checksums, result = bool(lives) and live.has_data_of(documents), []
    for manifest, location in documents:
        if old := lives.get(live.id_of(manifest)):
            is_job = manifest["kind"] in RUNS_TO_COMPLETION
            paths = [path for path in _generated(old) if is_job or (keeps_checksums and is_marker(path))]
            manifest = with_live_values(manifest, old, paths, unknown_schema())
            if is_job and metadata.annotation(old, metadata.REPLACE):
                manifest = metadata.with_annotation(manifest, metadata.REPLACE, "allow")
        result.append(Document(manifest, location))
    return result


def with_live_checksums(documents: Sequence[Document], live: LiveObjects) -> list[Document]:
    """For a chart that Argo CD has rendered. Its checksum of a Secret had another random value than the Secret has."""
    checksums = {
        index: paths
        for index, (manifest, _) in enumerate(documents)
        if (paths := [path for path, text in fields_of(manifest) if is_marker(path) and _CHECKSUM.fullmatch(text)])
    }
    if not checksums or not live.has_data_of(documents):
        return list(documents)
    lives, result = live.of(documents[index].manifest for index in checksums), list(documents)
    for index, paths in checksums.items():
        manifest, location = documents[index]
        if old := lives.get(live.id_of(manifest)):
            present = {path for path, _ in fields_of(old)}
            kept = with_live_values(manifest, old, [path for path in paths if path in present], unknown_schema())
            result[index] = Document(kept, location)
    return result


def _generated(live: Manifest) -> list[Pattern]:
    return metadata.paths_in(live, metadata.GENERATED)


def _with_fixed_names(documents: Sequence[Document], live: LiveObjects) -> list[Document]:
    rendered, recorded = {live.id_of(manifest) for manifest, _ in documents}, {entry.id for entry in live.entries}
    gone = [entry for entry in live.entries if entry.id not in rendered and _FIXED_NAME.fullmatch(entry.id.name)]
    names = {}
    for manifest, location in documents:
        id = live.id_of(manifest)
        if id not in recorded and (old := _fixed_counterpart(id, location.file, gone)):
            names[id.name] = old.id.name
            gone.remove(old)
    if not names:
        return list(documents)
    pattern = re.compile(rf"(?<![\w-])({'|'.join(map(re.escape, sorted(names, key=len, reverse=True)))})(?![\w-])")
    texts = (pattern.sub(lambda match: names[match[0]], encode(manifest).decode()) for manifest, _ in documents)
    return [Document(msgspec.json.decode(text), old.location) for text, old in zip(texts, documents, strict=True)]


def _fixed_counterpart(id: ObjectId, file: str, entries: Collection[InventoryEntry]) -> InventoryEntry | None:
    for entry in entries:
        stem = entry.id.name.rpartition("-")[0]
        is_alike = id.name.startswith(f"{stem}-") or stem in ("hook", id.kind.lower())
        if is_alike and entry.file == file and entry.id[:3] == id[:3] and id.kind in RUNS_TO_COMPLETION:
            return entry
    return None
