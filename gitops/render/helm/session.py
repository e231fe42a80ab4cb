"""The renders of one chart that lead to one result: its post-rendering, its masks and its errors."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial

from gitops.core.structs import replace
from gitops.errors import SourceError
from gitops.model import Document, encode
from gitops.reconcile.schema.kinds import Kinds
from gitops.render.helm.chart import Chart
from gitops.render.helm.comparison import SHORTEST
from gitops.render.helm.draws import Draw, DrawRecorder
from gitops.render.helm.dry_run import DryRun, Find, Output, crd_contents
from gitops.render.helm.fields import with_hidden_copies
from gitops.render.helm.lookups import Lookups
from gitops.render.kustomize import post_render
from gitops.render.secret_errors import without_secrets
from gitops.render.secret_fields import annotate_secret_fields
from gitops.render.sops import secrets_of
from gitops.sources.manifests import FileContents, merge_contents
from gitops.sources.parse import check_aliases
from gitops.sources.temp_files import Files


def post_rendered(contents: FileContents, chart: Chart) -> FileContents:
    for edits in chart.release.post_renderers:
        contents = post_render(contents, edits, True, chart.release.post_renders_hooks)
    return contents


class Session:
    def __init__(self, chart: Chart, kinds: Kinds) -> None:
        check_aliases(chart.files)
        self.chart, self._dry_run = chart, DryRun(chart, kinds)

    def renderer(self, last_revision: int, lookups: Lookups) -> Callable[[DrawRecorder], Output]:
        return partial(self._render_real, last_revision, lookups)

    def masked(
        self, output: Output, last_revision: int, lookups: Lookups, passwords: Collection[str] = ()
    ) -> list[Document]:
        """Annotates the fields that depend on a secret value, whether it was given, looked up or generated."""
        contents = replace(output.contents, documents=list(output.contents.documents))
        if self.chart.has_secrets or lookups.secret_values():
            double = partial(self._render_double, last_revision, lookups, output.draws)
            annotate_secret_fields(contents, double, secrets_of(self.chart.inputs) | lookups.secret_values())
        return with_hidden_copies(contents.documents, passwords)

    def _render_real(self, last_revision: int, lookups: Lookups, recorder: DrawRecorder) -> Output:
        try:
            return self._render(self.chart.files, last_revision, lookups.find, recorder)
        except SourceError as error:
            draws = [draw for draw in recorder.draws if draw.value]
            has_secrets = self.chart.has_secrets or lookups.secret_values()
            double = partial(self._render_double, last_revision, lookups, draws) if has_secrets else None
            drawn = (draw.value for draw in draws if draw.is_text and len(draw.value) >= SHORTEST)
            raise without_secrets(error, self.chart.inputs, double, {*drawn, *lookups.secret_values()}) from None

    def _render_double(self, last_revision: int, lookups: Lookups, draws: Sequence[Draw]) -> FileContents:
        files = {path: file.double for path, file in self.chart.inputs.items()}
        return self._render(files, last_revision, lookups.find_stand_in, DrawRecorder(draws)).contents

    def _render(self, files: Files, last_revision: int, find: Find, recorder: DrawRecorder) -> Output:
        output = self._dry_run.render(files, last_revision, find, recorder)
        if not self.chart.release.post_renderers:
            return output
        crds = crd_contents(self.chart, output.crds)
        contents = post_rendered(merge_contents([crds, output.contents]), self.chart)
        files_of_crds = {location for _, location in crds.documents}
        patched = [document for document in contents.documents if document.location in files_of_crds]
        contents.documents = [document for document in contents.documents if document.location not in files_of_crds]
        is_patched = sorted(map(encode, patched)) != sorted(map(encode, crds.documents))
        return replace(output, contents=contents, patched_crds=patched if is_patched else [])
