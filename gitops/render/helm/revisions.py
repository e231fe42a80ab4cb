"""Renders a new revision of a release, or shows that one which is stored would render the same today."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct

from gitops.core import hooks, metadata
from gitops.core.masking import is_secret
from gitops.core.structs import replace
from gitops.errors import InputError, SourceError
from gitops.model import Document, Manifest, ObjectId, dig
from gitops.reconcile import release_format
from gitops.reconcile.releases import ReleaseId
from gitops.reconcile.schema.kinds import builtin_kinds, kind_defined_by
from gitops.render import render_cache
from gitops.render.helm.adoption import at_version, explains, has_same_inputs
from gitops.render.helm.chart import Chart
from gitops.render.helm.comparison import Earlier
from gitops.render.helm.draws import Draw, DrawRecorder
from gitops.render.helm.dry_run import Output, crd_contents
from gitops.render.helm.fields import ObjectKey
from gitops.render.helm.keeping import (
    Kept,
    digest_of_output,
    generated_passwords,
    render_keeping,
    with_generated_keys,
)
from gitops.render.helm.lookups import Lookups
from gitops.render.helm.queries import Query
from gitops.render.helm.record import (
    FORMAT,
    Notes,
    Record,
    annotated,
    annotations_of,
    is_helm_hook,
    located,
    packed,
    with_documents,
    without_unused_keys,
)
from gitops.render.helm.session import Session
from gitops.render.helm.target import ChartTarget
from gitops.render.helm.unreleased import LiveObjects, as_applied_before
from gitops.render.post_processing import post_process
from gitops.render.runner import render_key
from gitops.sources.build_context import BuildContext
from gitops.sources.cache import key_of
from gitops.sources.manifests import FileContents

_LISTS_APIS = re.compile(rb"\.APIVersions\b(?!\.Has\b)")
_UID = re.compile(rb"\buid\b")


class Rendered(Struct, frozen=True):
    """A revision that is ready to be stored."""

    documents: Sequence[Document]
    notes: Notes
    body: bytes
    lost: Mapping[ObjectId, Sequence[str]] = {}
    renewed: Sequence[ObjectId] = ()
    description: str = ""
    draws: Sequence[Draw] = ()  # Also with the keys that are not stored.


class _PlainOutput(Struct):
    contents: FileContents
    body: bytes
    crds: Mapping[str, str]
    patched_crds: list[Document]
    digest: str


class Revisions:
    def __init__(self, chart: Chart, id: ReleaseId, unit: str, target: ChartTarget, build: BuildContext) -> None:
        self._chart, self._id, self._target, self._build = chart, id, target, build
        self._namespace = chart.release.default_namespace
        self._live = LiveObjects(target, self._namespace, unit)

    def as_of_now(self, notes: Notes, documents: Sequence[Document]) -> Notes:
        """The notes, with the digests that the capabilities and the looked-up objects have now."""
        own, lookups = self._own_keys(notes, documents), self._lookups()
        with_uid = bool(notes.lookups) and self._chart.mentions(_UID)
        digests = [(query, lookups.digest(query, own, with_uid)) for query, _ in notes.lookups]
        return replace(notes, capabilities=self._capabilities(notes, documents), lookups=digests)

    def renders_the_same(self, record: Record) -> Notes | None:
        """Renders the revision again with its own random values. If nothing differs, returns its notes as of now."""
        assert record.notes is not None
        notes, lookups = record.notes, replace(self._lookups(), fixed=dict(record.notes.own_answers))
        with suppress(SourceError):
            render = Session(self._chart, self._target.kinds).renderer(notes.rendered_after, lookups)
            if digest_of_output(render(DrawRecorder(notes.draws))) == notes.output:
                return self._with_lookups(notes, record.contents.documents, lookups)
        return None

    def render(
        self, number: int, after: int, ours: Sequence[Record], others: Record | None, drawn: Sequence[Draw]
    ) -> Rendered:
        """`after` is 0 for an install. `ours` has the revisions whose passwords are kept, with the newest first.

        Without those, the passwords are taken from the live objects, and then from a revision that Helm made. `drawn`
        has the values of this run's earlier render of the same revision.
        """
        if self._chart.is_plain:
            return self._finish(number, after, *self._plain(), self._lookups(), ours, others)
        session = Session(self._chart, self._target.kinds)
        stored = [manifest for record in ours for manifest, _ in record.contents.documents]
        if notes := [record.notes for record in ours if record.notes]:
            passwords = frozenset(value for each in notes for value in each.passwords)
            earlier = Earlier(lambda wanted: self._live.of(wanted).values(), stored, passwords, notes[0].draws)
        else:
            theirs = [manifest for manifest, _ in others.contents.documents] if others else []
            earlier = Earlier(lambda wanted: [*self._live.near(wanted), *theirs])
        secrets = {self._key(manifest): manifest for manifest in reversed(stored) if is_secret(manifest)}
        lookups, renews = replace(self._lookups(), stored=secrets), bool(ours or others)
        kept = render_keeping(session.renderer(after, lookups), earlier, self._namespace, renews, drawn)
        if hidden := self._dropped_because_found(kept.output, lookups, stored or self._old_objects(others), renews):
            with suppress(SourceError):
                without = replace(self._lookups(), stored=secrets, hidden=hidden)
                again = render_keeping(session.renderer(after, without), earlier, self._namespace, renews, drawn)
                if not hidden.isdisjoint(self._keys(again.output.contents.documents)):
                    kept, lookups = again, without
        kept.passwords |= lookups.rotated
        if not ours and self._chart.draws:
            kept.passwords |= self._passwords_behind_lookups(session, kept.output, lookups, earlier)
        documents = session.masked(kept.output, after, lookups, kept.passwords)
        if not ours and self._live.entries and self._chart.draws:
            documents = as_applied_before(documents, self._live)
            kept.passwords |= self._live.marked_passwords()
            kept.is_patched = True
        return self._finish(number, after, kept, documents, lookups, ours, others)

    def adopt(self, record: Record, release: Mapping[str, Any]) -> Rendered | None:
        """Takes a revision that Helm or Flux made as it is, if this chart and these values made it."""
        stored, number = record.contents.documents, record.stored.number
        if record.contents.problems or not self._live.has_data_of(stored):
            return None
        chart = at_version(self._chart, str(dig(release, "chart", "metadata", "version")))
        session, earlier = Session(chart, self._target.kinds), Earlier(lambda _: [each.manifest for each in stored])
        # An install did not find its own objects. A revision that `helm rollback` made may be a copy of one.
        attempts = [(0, replace(self._lookups(), hidden=self._keys(stored))), (number - 1, self._lookups())]
        for after, lookups in attempts if number == 1 else reversed(attempts):
            with suppress(SourceError):
                render = session.renderer(after, lookups)
                kept = render_keeping(render, earlier, self._namespace, renews=False)
                if not has_same_inputs(kept.output.release, release):
                    return None
                if explains(chart, kept.output, render, lookups, stored):
                    kept.passwords |= self._passwords_behind_lookups(session, kept.output, lookups, earlier)
                    marks = annotations_of(session.masked(kept.output, after, lookups, kept.passwords), self._namespace)
                    documents = annotated(located(record.contents, chart.shown).documents, marks, self._namespace)
                    kept = Kept(replace(kept.output, release=dict(release)), kept.digest, kept.passwords)
                    adopted = self._finish(number, after, kept, documents, lookups, (), None, is_as_stored=True)
                    return replace(adopted, description=record.description)
        return None

    def _plain(self) -> tuple[Kept, list[Document]]:
        """Its one render serves every revision, and every cluster with the same capabilities."""
        chart, release = self._chart, self._chart.release
        settings = ["release", chart.settings, chart.shown, release.post_renderers, release.post_renders_hooks]
        key = render_key(chart.inputs, settings, self._build)

        def render() -> _PlainOutput:
            if not chart.has_secrets and (cached := render_cache.load(key, _PlainOutput)):
                return cached
            session, lookups = Session(chart, self._target.kinds), self._lookups()
            output = session.renderer(0, lookups)(DrawRecorder())
            contents = replace(output.contents, documents=session.masked(output, 0, lookups))
            body, digest = release_format.pack(output.release), digest_of_output(output)
            made = _PlainOutput(contents, body, output.crds, output.patched_crds, digest)
            if not chart.has_secrets and not contents.problems:
                render_cache.save(key, made, is_secret=True)
            return made

        plain = self._build.memo.get(("render", key), render)
        output = Output(plain.contents, (), release_format.unpack(plain.body, Manifest), plain.crds, plain.patched_crds)
        return Kept(output, plain.digest), plain.contents.documents

    def _finish(
        self,
        number: int,
        after: int,
        kept: Kept,
        documents: Sequence[Document],
        lookups: Lookups,
        ours: Sequence[Record],
        others: Record | None,
        is_as_stored: bool = False,
    ) -> Rendered:
        chart, settings, output = self._chart, self._chart.release, kept.output
        if output.contents.problems:
            raise InputError(output.contents.problems)
        documents = with_generated_keys(documents, kept.passwords)
        final = post_process(documents, settings.common_metadata, settings.omit, self._namespace)
        if self._namespace != settings.namespace:
            final = [self._with_namespace(document) for document in final]
        release = output.release
        if final != documents or kept.is_patched or (settings.post_renderers and not is_as_stored):
            release = with_documents(release, final, chart.shown)
        previous = ours[0] if ours else others
        notes = Notes(
            format=FORMAT,
            revision=number,
            round=os.urandom(10).hex(),
            namespace=self._namespace,
            inputs=chart.release_digest,
            repository=settings.repository,
            annotations=annotations_of(final, self._namespace),
            passwords=kept.passwords,
            crds=dict(output.crds),
            patched_crds=output.patched_crds,
            earlier_hooks=_earlier_hooks(previous, final),
            leftovers=self._leftovers(others, final),
            rendered_after=after,
            draws=without_unused_keys(output.draws, kept.passwords),
            output=kept.digest,
        )
        notes = self._with_lookups(notes, final, lookups)
        if not chart.is_plain:
            data = [lookups.given_data(query) for query, _ in notes.lookups]
            notes = replace(notes, content=key_of(notes.inputs, list(filter(None, data))))
        body = packed(self._id, {**release, "name": self._id.name}, notes)
        ids = {self._key(manifest): self._live.id_of(manifest) for manifest, _ in final}
        lost = {ids[key]: keys for key, keys in kept.lost.items() if key in ids}
        return Rendered(final, notes, body, lost, [ids[key] for key in kept.renewed if key in ids], draws=output.draws)

    def _lookups(self) -> Lookups:
        return Lookups(self._target.finder, self._id, self._namespace)

    def _key(self, manifest: Manifest) -> ObjectKey:
        return ObjectKey.of(manifest, self._namespace)

    def _keys(self, documents: Sequence[Document]) -> set[ObjectKey]:
        return {self._key(manifest) for manifest, _ in documents}

    def _with_namespace(self, document: Document) -> Document:
        manifest, namespace = document.manifest, self._live.id_of(document.manifest).namespace
        return (
            document._replace(manifest={**manifest, "metadata": {"namespace": namespace, **manifest["metadata"]}})
            if namespace
            else document
        )

    def _own_keys(self, notes: Notes, documents: Sequence[Document]) -> set[ObjectKey]:
        return self._keys(documents) | {ObjectKey("", kind, "", name) for kind, name in notes.earlier_hooks}

    def _with_lookups(self, notes: Notes, documents: Sequence[Document], lookups: Lookups) -> Notes:
        own = self._own_keys(notes, documents)
        own_answers = [
            (query, found and {**found, "metadata": {**found["metadata"], "managedFields": None}})
            for query, found in lookups.answers.items()
            if lookups.key_of(query) in own
        ]
        others: list[tuple[Query, str]] = [(query, "") for query in lookups.answers if lookups.key_of(query) not in own]
        return self.as_of_now(replace(notes, own_answers=own_answers, lookups=others), documents)

    def _capabilities(self, notes: Notes, documents: Sequence[Document]) -> str:
        """Leaves out the APIs that the chart never names, and those that it defines itself."""
        chart = self._chart
        if chart.capabilities is None:
            return ""
        crds = [*documents, *crd_contents(chart, notes.crds).documents]
        own = {kind.group for manifest, _ in crds if (kind := kind_defined_by(manifest))}
        groups = {name.partition("/")[0] for name in chart.capabilities.api_versions} - own
        if not chart.mentions(_LISTS_APIS):
            builtin = {group for group, _ in builtin_kinds().known}
            groups = {group for group in groups if group in builtin or "." not in group or chart.names(group)}
        served = [name for name in chart.capabilities.api_versions if name.partition("/")[0] in groups]
        return key_of(chart.capabilities.version, served)

    def _old_objects(self, others: Record | None) -> list[Manifest]:
        if others:
            return [manifest for manifest, _ in others.contents.documents]
        return [
            {"apiVersion": entry.api_version, "kind": entry.id.kind, "metadata": entry.id._asdict()}
            for entry in self._live.entries
        ]

    def _dropped_because_found(
        self, output: Output, lookups: Lookups, old: Sequence[Manifest], renews: bool
    ) -> set[ObjectKey]:
        """A chart may render a Secret only while `lookup` does not find it. Helm then deletes it with its password."""
        found = {lookups.key_of(query) for query, answer in lookups.answers.items() if answer and query.name}
        candidates = (
            manifest
            for manifest in old
            if not renews
            or (is_secret(manifest) and not is_helm_hook(manifest) and not metadata.is_kept(manifest["metadata"]))
        )
        return found & set(map(self._key, candidates)) - self._keys(output.contents.documents)

    def _passwords_behind_lookups(
        self, session: Session, output: Output, lookups: Lookups, earlier: Earlier
    ) -> frozenset[str]:
        """A password that the chart keeps by itself is drawn only while its Secret is absent."""
        own = self._keys(output.contents.documents)
        if any(
            found and query.kind == "Secret" and lookups.key_of(query) in own
            for query, found in lookups.answers.items()
        ):
            with suppress(SourceError):
                install = session.renderer(0, replace(self._lookups(), hidden=own))(DrawRecorder())
                return generated_passwords(install, earlier, self._namespace)
        return frozenset()

    def _leftovers(self, others: Record | None, documents: Sequence[Document]) -> list[tuple[ObjectId, str]]:
        own, old = self._keys(documents), others.contents.documents if others else ()
        gone = (manifest for manifest, _ in old if self._key(manifest) not in own and not is_helm_hook(manifest))
        return [(self._live.id_of(manifest), manifest["apiVersion"]) for manifest in gone]


def _earlier_hooks(previous: Record | None, documents: Sequence[Document]) -> frozenset[tuple[str, str]]:
    """Something may still use a hook that only an install renders. A Job or a Pod has done its work, and is pruned."""

    def names(manifests: Collection[Manifest]) -> set[tuple[str, str]]:
        return {(manifest["kind"], manifest["metadata"]["name"]) for manifest in manifests}

    if previous is None:
        return frozenset()
    lasting = [
        manifest
        for manifest, _ in previous.contents.documents
        if (hook := hooks.hook_of(manifest)) and hook.is_helm and hook.runs_on("install", "upgrade")
        if manifest["kind"] not in hooks.RUNS_TO_COMPLETION and not hook.is_removed_on_success
    ]
    inherited = previous.notes.earlier_hooks if previous.notes else frozenset()
    return (inherited | names(lasting)) - names([manifest for manifest, _ in documents])
