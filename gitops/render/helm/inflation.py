"""Renders the `helmCharts` of a kustomization. As in kustomize, each is a first install that can look nothing up.

They get no Helm release. On a cluster, the random values that they draw are stored like one, and used again.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

from gitops.reconcile.releases import ReleaseId
from gitops.reconcile.target import Unreadable
from gitops.render.helm.chart import Chart
from gitops.render.helm.draws import DrawRecorder
from gitops.render.helm.dry_run import DryRun, Output, crd_contents
from gitops.render.helm.program import template
from gitops.render.helm.stand_ins import mark_what_varies, render_with_stand_ins
from gitops.render.helm.stored_draws import StoredDraws
from gitops.render.helm.target import ChartTarget, Deployment
from gitops.render.runner import render_key, run_renderer
from gitops.render.sops import RenderInput
from gitops.sources.build_context import BuildContext
from gitops.sources.cache import key_of
from gitops.sources.manifests import FileContents, merge_contents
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
        name = key_of(deployment.project, target.app.app, self._unit)[:20]
        release = ReleaseId(deployment.record_namespace, name, is_private=True)
        history = deployment.history(release)
        known = () if isinstance(history, Unreadable) else tuple(history)
        inputs = key_of([chart.release_digest for chart in self._charts.values()])
        stored = StoredDraws(self._renderer(target), self._inputs, inputs, release, known, self._unit, target)
        key = id(deployment.store), release, known, render_key(self._inputs, self._settings, build)
        contents, revision = build.get_slow(key, partial(stored.render, deployment), "it is still being rendered")
        if revision and isinstance(history, Unreadable):
            raise deployment.refusal(release, history)
        if revision and revision.body:
            deployment.check_writable(release)
        if revision:
            target.add(release, self._unit, contents.documents, self._content, revision)
        return contents

    def _renderer(self, target: ChartTarget) -> Callable[[Files, DrawRecorder], Output]:
        runs = {id(chart): DryRun(chart, target.kinds, f"{path}/") for path, chart in self._charts.items()}

        def inflate(recorder: DrawRecorder, chart: Chart, files: Files) -> FileContents:
            output = runs[id(chart)].render(files, 0, None, recorder)
            contents = merge_contents([crd_contents(chart, output.crds), output.contents])
            mark_what_varies(contents, partial(template, chart), files, marks_secrets=False)
            return contents

        def render(files: Files, recorder: DrawRecorder) -> Output:
            return Output(self._run(partial(inflate, recorder), files), recorder.draws)

        return render
