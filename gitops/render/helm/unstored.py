"""Renders a chart where no release is stored: for a review, a state file or `render`. It is always a first install."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.errors import SourceError
from gitops.model import Location, Manifest, Notice
from gitops.reconcile.releases import ReleaseId
from gitops.render.helm.chart import Chart
from gitops.render.helm.draws import DrawRecorder
from gitops.render.helm.dry_run import DryRun, Find, UnknownApiError, crd_contents
from gitops.render.helm.lookups import Lookups, ObjectFinder
from gitops.render.helm.program import template
from gitops.render.helm.queries import NoLoopbackError, Query
from gitops.render.helm.session import post_rendered
from gitops.render.helm.stand_ins import Render, mark_what_varies, render_with_stand_ins
from gitops.render.helm.target import ChartTarget
from gitops.render.runner import run_renderer
from gitops.render.secret_errors import without_secrets
from gitops.render.secret_fields import annotate_secret_fields
from gitops.render.sops import secrets_of
from gitops.sources.build_context import BuildContext
from gitops.sources.manifests import FileContents, merge_contents
from gitops.sources.temp_files import Files

_NAMED_AT_MOST = 5

_Answered = tuple[dict[Query, Manifest | None], FileContents]


def render_unstored(chart: Chart, id: ReleaseId, unit: str, target: ChartTarget, build: BuildContext) -> FileContents:
    looks_up = chart.looks_up and chart.release.is_stored and target.answers_lookups
    if looks_up or chart.draws:
        target.claim()
    warnings = list(_hook_notices(chart)) if chart.release.is_stored else []
    if looks_up:
        contents, unanswered = _with_lookups(chart, id, target, build)
        if unanswered:
            message = f"with no cluster, the chart of {id.name} looked up {unanswered} and found nothing"
            warnings.append(Notice(WarningReason.UNCHECKED, message, None, Location(unit, 1)))
    else:
        contents = _shared(chart, partial(template, chart), "template", target, build)
    if looks_up or chart.draws:
        target.add(id, unit, contents.documents, chart.release_digest)
    return replace(contents, warnings=[*contents.warnings, *warnings])


def _shared(chart: Chart, render: Render, method: str, target: ChartTarget, build: BuildContext) -> FileContents:
    """Only a review's stand-ins are the same everywhere, and so only they are cached."""
    seed, release = target.seed_for(chart.release.name, build), chart.release
    settings = [method, chart.settings, chart.shown, release.post_renderers, release.post_renders_hooks]
    settings += [seed or (target.run, target.app)] if chart.draws else []
    is_repeatable = not chart.draws or build.stand_in_salt is not None
    return run_renderer(partial(_render, chart, render, seed), chart.inputs, settings, build, is_repeatable)


def _render(chart: Chart, render: Render, seed: str | None, files: Files) -> FileContents:
    contents = render_with_stand_ins(render, files, seed)
    if files == chart.files and (chart.draws or chart.reads_revision):
        mark_what_varies(contents, render, files)
    return replace(post_rendered(contents, chart), lookups=contents.lookups)


def _with_lookups(chart: Chart, id: ReleaseId, target: ChartTarget, build: BuildContext) -> tuple[FileContents, str]:
    """Also names what was not found. A render in which no lookup finds anything is shared like any other."""
    lookups, dry_run = Lookups(target.finder, id, chart.release.default_namespace), DryRun(chart, target.kinds)

    def render(find: Find, files: Files) -> FileContents:
        asked: dict[tuple[str, str, str, str], None] = {}

        def recorded(query: Query) -> Manifest | None:
            asked[query] = None
            return find(query)

        output = dry_run.run(files, 0, recorded, DrawRecorder())
        return replace(merge_contents([crd_contents(chart, output.crds), output.contents]), lookups=list(asked))

    try:
        contents = None
        with suppress(SourceError):  # It may only lack an object that is in Git.
            nothing = Lookups(ObjectFinder(), id, "")
            contents = _shared(chart, partial(render, nothing.find), "dry run", target, build)
        if contents is None or any(_is_found(lookups, Query(*query)) for query in contents.lookups):
            # Within a run, the same answers must give the same random values, since another chart may look those up.
            earlier = build.memo.once((target.run, target.app, id, chart.release_digest), list[_Answered])
            contents = next((old for asked, old in earlier if all(lookups.find(q) == asked[q] for q in asked)), None)
            contents = contents or _answered(chart, render, lookups, target, build)
            earlier.append((lookups.answers, contents))
    except (NoLoopbackError, UnknownApiError) as error:
        return _shared(chart, partial(template, chart), "template", target, build), f"objects ({error})"
    queries = (Query(*query) for query in contents.lookups)
    return contents, listed([str(query) for query in queries if not _is_found(lookups, query)], _NAMED_AT_MOST)


def _answered(
    chart: Chart,
    render: Callable[[Find, Files], FileContents],
    lookups: Lookups,
    target: ChartTarget,
    build: BuildContext,
) -> FileContents:
    seed = target.seed_for(chart.release.name, build)

    def render_double() -> FileContents:
        files = {path: file.double for path, file in chart.inputs.items()}
        return post_rendered(render_with_stand_ins(partial(render, lookups.find_stand_in), files, seed), chart)

    try:
        contents = _render(chart, partial(render, lookups.find), seed, chart.files)
    except SourceError as error:
        double = render_double if lookups.secret_values() or chart.has_secrets else None
        raise without_secrets(error, chart.inputs, double, lookups.secret_values(), build) from None
    if lookups.secret_values() or chart.has_secrets:
        annotate_secret_fields(contents, render_double, secrets_of(chart.inputs) | lookups.secret_values())
    return contents


def _is_found(lookups: Lookups, query: Query) -> bool:
    found = lookups.find(query)
    return bool(found and (query.name or found["items"]))


def _hook_notices(chart: Chart) -> Iterator[Notice]:
    for path, data in chart.files.items():
        if path.startswith("chart/") and b"Release.IsUpgrade" in data and b"helm.sh/hook" in data:
            location = Location(posixpath.join(chart.shown, path.removeprefix("chart/")), 1)
            message = "this hook reads .Release.IsUpgrade, which is false with no cluster"
            yield Notice(WarningReason.HOOK_NOT_RUN, message, None, location)
