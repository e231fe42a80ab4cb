"""Renders a chart for a cluster. The stored release is the desired state until one of its inputs changes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.errors import InputError
from gitops.model import Document, Location, Notice
from gitops.reconcile.releases import (
    DEPLOYED,
    HELM,
    SUPERSEDED,
    UNINSTALLED,
    History,
    HookOccasion,
    ReleaseId,
    Revision,
    StoredRevision,
    latest_identity,
    project_of,
)
from gitops.reconcile.target import Unreadable
from gitops.render.helm.chart import Chart
from gitops.render.helm.draws import Draw
from gitops.render.helm.dry_run import crd_contents
from gitops.render.helm.inflation import Inflate, Inflation
from gitops.render.helm.keeping import renewal_notices
from gitops.render.helm.lookups import id_of
from gitops.render.helm.record import Notes, Record, as_deployed, load_record, load_release, located, packed
from gitops.render.helm.revisions import Rendered, Revisions
from gitops.render.helm.session import post_rendered
from gitops.render.helm.target import ChartTarget, Deployment
from gitops.render.helm.unstored import render_unstored
from gitops.sources.build_context import BuildContext
from gitops.sources.manifests import FileContents
from gitops.sources.parse import load_first
from gitops.sources.temp_files import Files


def render_chart(chart: Chart, unit: str, target: ChartTarget, build: BuildContext) -> FileContents:
    release, deployment = chart.release, target.deployment
    id = ReleaseId(release.storage_namespace or release.namespace, release.stored_as or release.name)
    if deployment and chart.draws and not release.is_stored:
        return _render_with_stored_values(chart, unit, target, build)
    if deployment is None or not release.is_stored:
        return render_unstored(chart, id, unit, target, build)
    history = deployment.history(id)
    if not isinstance(history, Unreadable):
        try:
            return _Release(chart, id, unit, history, target, deployment, build).render()
        except InputError as error:
            return FileContents(problems=list(error.problems))
    if deployment.is_applying or not history.is_forbidden or not chart.is_plain:
        raise deployment.refusal(id, history)
    contents = render_unstored(chart, id, unit, target, build)
    crds = [document for document in contents.documents if "/crds/" in f"/{document.location.file}"]
    crds = [document for document in crds if "/templates/" not in f"/{document.location.file}"]
    others = as_deployed([document for document in contents.documents if document not in crds], id, release.namespace)
    target.add(id, unit, contents.documents, "")
    return replace(contents, documents=[*crds, *others])


def _render_with_stored_values(chart: Chart, unit: str, target: ChartTarget, build: BuildContext) -> FileContents:
    def run(inflate: Inflate, files: Files) -> FileContents:
        return post_rendered(inflate(chart, files), chart)

    settings = [chart.settings, chart.shown, chart.release.post_renderers, chart.release.post_renders_hooks]
    return Inflation(run, chart.inputs, {"chart": chart}, unit, settings).render(target, build)


class _Release:
    def __init__(
        self,
        chart: Chart,
        id: ReleaseId,
        unit: str,
        history: History,
        target: ChartTarget,
        deployment: Deployment,
        build: BuildContext,
    ) -> None:
        self._chart, self._id, self._unit, self._history = chart, id, unit, history
        self._target, self._deployment, self._build = target, deployment, build
        self._revisions = Revisions(chart, id, unit, target, build)
        self._latest = self._record(history[-1]) if history else None
        self._next = history[-1].number + 1 if history else 1
        self._is_installed = bool(history) and history[-1].status not in (UNINSTALLED, "uninstalling")

    def render(self) -> FileContents:
        ours = self._ours[0] if self._ours else None
        if ours and ours.notes and ours is self._latest and self._is_installed and self._has_inputs(ours):
            is_labelled = ours.stored.token == ours.notes.token(self._deployment.project)
            if is_labelled and self._is_current(ours.notes, ours.contents.documents):
                stored = Rendered(self._documents(ours), ours.notes, b"")
                return self._publish(stored, "none")
        # The same answers give the same revision, so that a second plan in one run has the same random values.
        key = id(self._deployment.store), self._id, self._chart.release_digest, self._chart.shown, tuple(self._history)
        earlier = self._build.memo.get((key, self._deployment.goes_back), list[tuple[Rendered, HookOccasion]])
        current = (each for each in earlier if self._is_current(each[0].notes, each[0].documents))
        if (result := next(current, None)) is None:
            # With new random values, two charts that look each other up would never settle.
            render = partial(self._next_revision, earlier[-1][0].draws if earlier else ())
            earlier.append(result := self._build.run_slow(key, render, "it is still being rendered"))
        self._deployment.check_writable(self._id)
        return self._publish(*result)

    def _next_revision(self, drawn: Sequence[Draw]) -> tuple[Rendered, HookOccasion]:
        latest, ours = self._latest, self._ours
        render = partial(self._revisions.render, self._next, drawn=drawn)
        if latest is None:
            return render(0, (), None), "first"
        if not self._is_installed or self._is_reinstall(ours):
            return render(0, ours, None), "install"
        if reused := self._reused():
            return reused, "none"
        if not ours:
            release = load_release(self._deployment.store, self._id, latest.stored.number)
            if latest.stored.status == DEPLOYED and (adopted := self._revisions.adopt(latest, release)):
                return adopted, "none"
            return render(latest.stored.number, (), latest), "upgrade"
        if self._has_failed_to_install():
            return render(0, ours, None), "install"
        return render(latest.stored.number, ours, None), "upgrade"

    def _reused(self) -> Rendered | None:
        """A stored revision that has these inputs. If it is not the latest, it is copied, as `helm rollback` does."""
        records = map(self._record, reversed(self._history)) if self._deployment.goes_back else self._ours[:1]
        if (record := next(filter(self._has_inputs, records), None)) is None or (notes := record.notes) is None:
            return None
        if self._deployment.goes_back:
            notes = self._revisions.as_of_now(notes, record.contents.documents)
        elif not self._is_current(notes, record.contents.documents):
            notes = self._revisions.renders_the_same(record)
        if notes is None:
            return None
        release = load_release(self._deployment.store, self._id, record.stored.number)
        if record is not self._latest:
            notes = replace(notes, revision=self._next)
            release["info"]["description"] = f"Rollback to {record.stored.number}"
        description = release["info"].get("description", "") if record.stored.status != "failed" else ""
        return Rendered(self._documents(record), notes, packed(self._id, release, notes), description=description)

    @cached_property
    def _ours(self) -> list[Record]:
        """The last revision that gitops made. If that never got deployed, also the deployed one before it."""
        records: list[Record] = []
        for stored in reversed(self._history if project_of(self._history) else ()):
            if (not records or stored.status in (DEPLOYED, SUPERSEDED)) and (record := self._record(stored)).notes:
                records.append(record)
                if stored.status in (DEPLOYED, SUPERSEDED, UNINSTALLED):
                    break
        return records

    def _record(self, stored: StoredRevision) -> Record:
        store = self._deployment.store
        return self._build.memo.get((id(store), self._id, stored), lambda: load_record(store, self._id, stored))

    def _documents(self, record: Record) -> list[Document]:
        if record.contents.problems:
            raise InputError(record.contents.problems)
        return located(record.contents, self._chart.shown).documents

    def _has_inputs(self, record: Record) -> bool:
        return record.notes is not None and record.notes.inputs == self._chart.release_digest

    def _is_current(self, notes: Notes, documents: Sequence[Document]) -> bool:
        now = self._revisions.as_of_now(notes, documents)
        return (now.capabilities, now.lookups) == (notes.capabilities, notes.lookups)

    def _is_reinstall(self, ours: Sequence[Record]) -> bool:
        """As in `reinstalls_of`, an App that gets another chart or namespace starts over."""
        if ours and ours[0].namespace != self._chart.release.namespace:
            return True
        if not ours or ours[0].notes is None or (repository := self._chart.release.repository) is None:
            return False
        name = str(load_first(self._chart.files["chart/Chart.yaml"]).get("name"))
        if (before := ours[0].notes.repository) is None:
            return False
        return name != ours[0].chart or repository.removesuffix(f"/{name}") != before.removesuffix(f"/{name}")

    def _has_failed_to_install(self) -> bool:
        """Helm would go on with an upgrade, and so never run the install hooks that are still due."""
        if any(stored.status in (DEPLOYED, SUPERSEDED) for stored in self._history):
            return False
        inventory = self._deployment.inventories.get(self._target.app)
        entries = [entry for entry in (inventory.entries if inventory else ()) if entry.unit == self._unit]
        is_running = any(entry.uid and not entry.owed for entry in entries)
        return self._history[-1].occasion == "install" and (not is_running or any(entry.owed for entry in entries))

    def _publish(self, rendered: Rendered, occasion: HookOccasion) -> FileContents:
        notes, latest, project = rendered.notes, self._latest, self._deployment.project
        holder = project_of(self._history) or HELM if self._is_installed else ""
        is_foreign = latest is not None and self._is_installed and holder == project and latest.notes is None
        is_deployed = latest is not None and latest.stored.status == DEPLOYED and latest.stored.number == notes.revision
        in_git = (query for query, _ in notes.lookups if query.name and self._target.finder.in_git(query, self._id))
        revision = Revision(
            number=notes.revision,
            token=notes.token(project),
            round=notes.round,
            body=rendered.body,
            is_deployed=is_deployed and not rendered.body,
            follows=latest_identity(self._history),
            occasion=occasion,
            description=rendered.description or f"{'Upgrade' if notes.rendered_after else 'Install'} complete",
            holder="" if holder == project else holder,
            reverts=latest.stored.number if latest and is_foreign and latest.stored.number != notes.revision else 0,
            lost=rendered.lost,
            looked_up=frozenset(map(id_of, in_git)),
            earlier_hooks=notes.earlier_hooks,
            leftovers={} if is_deployed else dict(notes.leftovers),
        )
        crds = crd_contents(self._chart, notes.crds)
        documents = [
            *(notes.patched_crds or crds.documents),
            *as_deployed(rendered.documents, self._id, self._chart.release.namespace),
        ]
        self._target.add(self._id, self._unit, documents, notes.content, revision)
        self._target.inputs.update(id_of(query) for query, _ in notes.lookups)
        return FileContents(documents, crds.problems, list(self._notices(rendered, revision)))

    def _notices(self, rendered: Rendered, revision: Revision) -> Iterator[Notice]:
        location = Location(self._unit, 1)
        yield from renewal_notices(rendered.renewed, self._unit)
        if revision.reverts and self._latest:
            message = f"revision {revision.reverts} of {self._id.title} was made outside Git"
            names = {(manifest["kind"], manifest["metadata"]["name"]) for manifest, _ in rendered.documents}
            theirs = {
                (manifest["kind"], manifest["metadata"]["name"]) for manifest, _ in self._latest.contents.documents
            }
            if added := sorted(f"{kind} {name}" for kind, name in theirs - names):
                message += f". What it added stays: {listed(added, 5)}"
            yield Notice(WarningReason.DRIFT, message, self._id.secret(revision.number), location)
