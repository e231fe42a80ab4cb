"""Stores the random values of a kustomization's `helmCharts`, which get no release, and renders with them again."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from msgspec import Struct

from gitops.core.masking import is_secret
from gitops.core.structs import replace
from gitops.errors import SourceError
from gitops.model import Document
from gitops.reconcile.releases import DEPLOYED, History, ReleaseId, Revision, latest_identity
from gitops.render.helm.comparison import Earlier
from gitops.render.helm.draws import Draw, DrawRecorder
from gitops.render.helm.dry_run import Output
from gitops.render.helm.fields import ObjectKey, fields_of, holds_any, with_hidden_copies
from gitops.render.helm.keeping import Kept, render_keeping, renewal_notices, with_generated_keys
from gitops.render.helm.record import FORMAT, Notes, Record, load_record, packed, with_documents, without_unused_keys
from gitops.render.helm.target import ChartTarget, Deployment
from gitops.render.helm.unreleased import LiveObjects, as_applied_before, with_live_checksums
from gitops.render.secret_errors import without_secrets
from gitops.render.secret_fields import annotate_secret_fields
from gitops.render.sops import RenderInput, secrets_of
from gitops.sources.manifests import FileContents
from gitops.sources.parse import check_aliases
from gitops.sources.temp_files import Files


class StoredDraws(Struct, frozen=True):
    build: Callable[[Files, DrawRecorder], Output]
    inputs: Mapping[str, RenderInput]
    charts_digest: str  # Only a change to a chart or its values is an upgrade, in which a Job gets a new name.
    id: ReleaseId
    history: History
    unit: str
    target: ChartTarget

    def render(self, deployment: Deployment) -> tuple[FileContents, Revision | None]:
        """There is no revision if nothing was drawn."""
        record = load_record(deployment.store, self.id, self.history[-1]) if self.history else None
        old = record.notes if record else None
        current = old if old and old.inputs == self.charts_digest else None
        live = LiveObjects(self.target, self.target.namespace, self.unit)
        try:
            kept = self._keep(record, current, live)
        except SourceError as error:
            double = partial(self._render_double, ()) if self._has_secrets else None
            raise without_secrets(error, self.inputs, double) from None
        contents = kept.output.contents
        if self._has_secrets:
            annotate_secret_fields(contents, partial(self._render_double, kept.output.draws), secrets_of(self.inputs))
        if contents.problems or not kept.output.draws:
            return contents, None
        documents = with_generated_keys(with_hidden_copies(contents.documents, kept.passwords), kept.passwords)
        follows_live = current.is_patched if current else old is None and bool(live.entries)
        documents = as_applied_before(documents, live) if follows_live else documents
        if follows_live or old is None:
            rendered, documents = documents, with_live_checksums(documents, live)
            follows_live |= documents != rendered
        notes = Notes(
            format=FORMAT,
            revision=self.history[-1].number + 1 if self.history else 1,
            round=os.urandom(10).hex(),
            namespace=self.target.namespace,
            inputs=self.charts_digest,
            passwords=kept.passwords,
            draws=without_unused_keys(kept.output.draws, kept.passwords),
            is_patched=kept.is_patched or follows_live,
        )
        ids = {ObjectKey.of(manifest, notes.namespace): live.id_of(manifest) for manifest, _ in documents}
        revision = self._revision(record, notes, documents, deployment.project)
        warnings = [*contents.warnings, *renewal_notices([ids[key] for key in kept.renewed], self.unit)]
        lost = {ids[key]: keys for key, keys in kept.lost.items()}
        return FileContents(documents, [], warnings), replace(revision, lost=lost)

    def _keep(self, record: Record | None, current: Notes | None, live: LiveObjects) -> Kept:
        files = {path: file.data for path, file in self.inputs.items()}
        check_aliases(files)
        render, namespace = partial(self.build, files), self.target.namespace
        if record is None or record.notes is None:
            return render_keeping(render, Earlier(live.near), namespace, renews=False)
        if current and not current.is_patched:
            output = render(DrawRecorder(current.draws))
            if without_unused_keys(output.draws, current.passwords) == list(current.draws):
                return Kept(output, "", current.passwords)
        stored = [manifest for manifest, _ in record.contents.documents]
        earlier = Earlier(lambda wanted: live.of(wanted).values(), stored, record.notes.passwords, record.notes.draws)
        return render_keeping(render, earlier, namespace, current is None, current.draws if current else ())

    @property
    def _has_secrets(self) -> bool:
        return any(file.is_secret for file in self.inputs.values())

    def _render_double(self, draws: Sequence[Draw]) -> FileContents:
        return self.build({path: file.double for path, file in self.inputs.items()}, DrawRecorder(draws)).contents

    def _revision(self, record: Record | None, notes: Notes, documents: Sequence[Document], project: str) -> Revision:
        """It also stores the objects that hold random values, since the next upgrade looks for the old ones there."""
        holders = [each for each in documents if _holds_random_value(each, notes)]
        if record and record.notes and _essence(record.notes, record.contents.documents) == _essence(notes, holders):
            stored = record.stored
            return Revision(number=stored.number, token=stored.token, is_deployed=stored.status == DEPLOYED)
        release = with_documents({"name": self.id.name, "info": {}, "chart": {"metadata": {"name": "."}}}, holders, "")
        body, follows = packed(self.id, release, notes), latest_identity(self.history)
        return Revision(number=notes.revision, token=notes.token(project), body=body, follows=follows)


def _holds_random_value(document: Document, notes: Notes) -> bool:
    texts = (text for _, text in fields_of(document.manifest))
    return is_secret(document.manifest) or any(holds_any(text, notes.passwords) for text in texts)


def _essence(notes: Notes, holders: Sequence[Document]) -> object:
    values = [(draw.turn, draw.value) for draw in notes.draws]
    fields = {ObjectKey.of(manifest, notes.namespace): dict(fields_of(manifest)) for manifest, _ in holders}
    return notes.inputs, notes.passwords, notes.is_patched, values, fields
