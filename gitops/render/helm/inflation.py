"""Renders the `helmCharts` of a kustomization. As in kustomize, each is a first install that can look nothing up.

They get no Helm release. On a cluster, the random values that they draw are stored like one, and used again.
"""

from __future__ import annotations

import builtins
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.errors import SourceError
from gitops.model import Location, Manifest, Notice
from gitops.reconcile.releases import DEPLOYED, History, ReleaseId, Revision, latest_identity
from gitops.reconcile.target import Unreadable
from gitops.render.helm.chart import Chart
from gitops.render.helm.draws import Dealer
from gitops.render.helm.dry_run import DryRun, Output, crd_contents
from gitops.render.helm.fields import ObjectKey, fields_of, holds_any, with_hidden_copies
from gitops.render.helm.keeping import Earlier, Kept, render_keeping, with_generated_keys
from gitops.render.helm.program import template
from gitops.render.helm.record import FORMAT, Notes, load_record, packed, with_documents, without_unused_keys
from gitops.render.helm.stand_ins import mark_what_varies, render_with_stand_ins
from gitops.render.helm.target import ChartTarget, Deployment
from gitops.render.helm.unreleased import LiveObjects, as_applied_before
from gitops.render.runner import annotate_secret_fields, render_key, run_renderer, without_secrets
from gitops.render.sops import RenderInput
from gitops.sources.build_context import BuildContext
from gitops.sources.cache import key_of
from gitops.sources.manifests import FileContents, merge_contents
from gitops.sources.parse import check_aliases
from gitops.sources.temp_files import Files

Inflate = Callable[[Chart, Files], FileContents]
# Builds the kustomization from these inputs, with this way to render each of its charts.
Build = Callable[[Inflate, Files], FileContents]


class Inflation:
    def __init__(
        self, run: Build, inputs: Mapping[str, RenderInput], charts: Mapping[str, Chart], unit: str, settings: object
    ) -> None:
        self._run, self._inputs, self._charts, self._unit, self._settings = run, inputs, charts, unit, settings

    def render(self, target: ChartTarget, build: BuildContext) -> FileContents:
        draws = any(chart.draws for chart in self._charts.values())
        if draws:
            target.claim()
        if draws and target.deployment:
            return self._with_stored_values(target, target.deployment, build)

        def inflate(chart: Chart, files: Files) -> FileContents:
            contents = render_with_stand_ins(
                partial(template, chart), files, target.seed_for(chart.release.name, build)
            )
            if files == chart.files and (chart.draws or chart.reads_revision):
                mark_what_varies(contents, partial(template, chart), files)
            return contents

        settings = [self._settings, draws and (target.seed_for("", build) or (target.run, target.app))]
        is_repeatable = not draws or build.stand_in_salt is not None
        contents = run_renderer(partial(self._run, inflate), self._inputs, settings, build, is_repeatable)
        if draws:
            target.add(
                ReleaseId("", key_of(target.app.app, self._unit), True), self._unit, contents.documents, self._content
            )
        return contents

    @property
    def _content(self) -> str:
        return key_of(
            {path: file.data for path, file in self._inputs.items()}, [c.flags for c in self._charts.values()]
        )

    def _with_stored_values(self, target: ChartTarget, deployment: Deployment, build: BuildContext) -> FileContents:
        id = ReleaseId(deployment.record_namespace, key_of(deployment.project, target.app.app, self._unit)[:20], True)
        history = deployment.history(id)
        known = () if isinstance(history, Unreadable) else tuple(history)
        key = builtins.id(deployment.store), id, known, render_key(self._inputs, self._settings, build)
        contents, revision = build.get_slow(
            key, partial(self._keep, id, known, target, deployment), "it is still being rendered"
        )
        if revision and isinstance(history, Unreadable):
            raise deployment.refusal(id, history)
        if revision and revision.body:
            deployment.check_writable(id)
        if revision:
            target.add(id, self._unit, contents.documents, self._content, revision)
        return contents

    def _keep(
        self, id: ReleaseId, history: History, target: ChartTarget, deployment: Deployment
    ) -> tuple[FileContents, Revision | None]:
        files, namespace = {path: file.data for path, file in self._inputs.items()}, target.namespace
        check_aliases(files)
        record = load_record(deployment.store, id, history[-1]) if history else None
        old = record.notes if record else None
        live, render = LiveObjects(target, namespace, self._unit), self._renderer(target)
        earlier = Earlier(live.near)
        if record and old:
            earlier = Earlier(lambda _: [manifest for manifest, _ in record.contents.documents], old.passwords)
        # Only a change to a chart or its values is an upgrade, in which a Job gets a new name.
        inputs = key_of([chart.release_digest for chart in self._charts.values()])
        is_upgrade = old is not None and old.inputs != inputs
        known = old.draws if old and not is_upgrade else ()
        try:
            is_exact = old is not None and not is_upgrade and not old.is_patched
            if old and is_exact:
                output = render(files, Dealer(known))
                kept = Kept(output, "", old.passwords)
            if not is_exact or without_unused_keys(kept.output.draws, kept.passwords) != list(known):
                kept = render_keeping(partial(render, files), earlier, namespace, is_upgrade, known)
        except SourceError as error:
            raise without_secrets(error, self._inputs) from None
        contents = kept.output.contents
        if any(file.is_secret for file in self._inputs.values()):
            doubles = FileContents()
            with suppress(SourceError):
                files = {path: file.double for path, file in self._inputs.items()}
                doubles = render(files, Dealer(kept.output.draws)).contents
            annotate_secret_fields(contents, doubles.documents)
        if contents.problems or not kept.output.draws:
            return contents, None
        documents = with_generated_keys(with_hidden_copies(contents.documents, kept.passwords), kept.passwords)
        if old is None or (old.is_patched and not is_upgrade):
            documents = as_applied_before(documents, live)
        number = history[-1].number if history else 0
        notes = Notes(
            format=FORMAT,
            revision=number + 1,
            round=os.urandom(10).hex(),
            namespace=namespace,
            inputs=inputs,
            passwords=kept.passwords,
            draws=without_unused_keys(kept.output.draws, kept.passwords),
            is_patched=kept.is_patched or bool(old.is_patched and not is_upgrade if old else live.entries),
        )
        if (
            old
            and replace(notes, revision=old.revision, round=old.round, draws=old.draws) == old
            and _has_same_draws(notes, old)
        ):
            is_deployed = history[-1].status == DEPLOYED
            revision = Revision(number=number, token=history[-1].token, is_deployed=is_deployed)
        else:
            holders = [each for each in documents if _holds_random_value(each.manifest, notes)]
            release = with_documents({"name": id.name, "info": {}, "chart": {"metadata": {"name": "."}}}, holders, "")
            lost = {
                live.id_of(m): kept.lost[key] for m, _ in documents if (key := ObjectKey.of(m, namespace)) in kept.lost
            }
            body, token = packed(id, release, notes), notes.token(deployment.project)
            revision = Revision(number=number + 1, token=token, body=body, follows=latest_identity(history), lost=lost)
        message = "its certificate cannot be kept, and so the chart's certificates are all generated anew"
        renewed = (
            live.id_of(manifest) for manifest, _ in documents if ObjectKey.of(manifest, namespace) in kept.renewed
        )
        warnings = [Notice(WarningReason.RANDOM_VALUE, message, id, Location(self._unit, 1)) for id in renewed]
        return FileContents(documents, [], [*contents.warnings, *warnings]), revision

    def _renderer(self, target: ChartTarget) -> Callable[[Files, Dealer], Output]:
        runs = {builtins.id(chart): DryRun(chart, target.kinds, f"{path}/") for path, chart in self._charts.items()}

        def inflate(dealer: Dealer, chart: Chart, files: Files) -> FileContents:
            output = runs[builtins.id(chart)].render(files, 0, None, dealer)
            contents = merge_contents([crd_contents(chart, output.crds), output.contents])
            mark_what_varies(contents, partial(template, chart), files, marks_secrets=False)
            return contents

        def render(files: Files, dealer: Dealer) -> Output:
            return Output(self._run(partial(inflate, dealer), files), dealer.draws)

        return render


def _has_same_draws(notes: Notes, old: Notes) -> bool:
    return [(draw.turn, draw.value) for draw in notes.draws] == [(draw.turn, draw.value) for draw in old.draws]


def _holds_random_value(manifest: Manifest, notes: Notes) -> bool:
    return manifest["kind"] == "Secret" or any(holds_any(text, notes.passwords) for _, text in fields_of(manifest))
