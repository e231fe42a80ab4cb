"""Renders a chart with Helm's own dry run of an install or an upgrade, which gives the whole release."""

from __future__ import annotations

import base64
import json
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from gitops.core.fieldpath import Pattern
from gitops.core.hooks import ARGO
from gitops.core.structs import replace
from gitops.errors import SourceError
from gitops.model import Document, Manifest, dig, mappings
from gitops.reconcile.schema.kinds import Kind, Kinds, builtin_table, kind_defined_by
from gitops.render.helm.calls import NOW, Site, padded, restored, rewritten, sites_in
from gitops.render.helm.chart import SCHEMA, Chart
from gitops.render.helm.draws import Draw, DrawRecorder, helper_of
from gitops.render.helm.fields import fields_of, is_marker
from gitops.render.helm.program import by_template, run_helm
from gitops.render.helm.queries import Cluster, Query, signal
from gitops.sources.cache import key_of
from gitops.sources.manifests import FileContents, read_output
from gitops.sources.parse import load_first
from gitops.sources.programs import LimitError, ProgramError
from gitops.sources.temp_files import Files

_FLAGS = ("--dry-run=server", "--disable-openapi-validation", "--output=json")
# Helm runs the deepest templates first, and those of one folder in reverse order of their names. This one is last.
_END = "chart/templates/!gitops-end"
_CRD_PROBE = "templates/gitops-crds"
_CHART_FOLDER = re.compile(r"(chart/(?:charts/[^/]+/)*)crds/")
_UNKNOWN_KIND = re.compile(r'no matches for kind "(\w+)" in version "([\w./-]+)"')
_GENERATE_NAME = re.compile(rb"^( *)generateName:", re.MULTILINE)
_UNNAMED = "name: gitops-unnamed"

Find = Callable[[Query], Manifest | None]
Crds = Mapping[str, str]  # By input, the name of each file in `crds/` of a chart that is enabled.


class UnknownApiError(SourceError):
    """A template looked up an object of an API that is not known to be served."""


class Output(Struct):
    contents: FileContents  # Without the files in `crds/`.
    draws: Sequence[Draw] = ()
    release: Manifest = {}  # As Helm would store it.
    crds: Crds = {}
    patched_crds: list[Document] = []  # Only if a post-renderer has changed them.


class DryRun:
    """Remembers, from one render of a chart to the next, what it took several runs of Helm to find out."""

    def __init__(self, chart: Chart, kinds: Kinds, prefix: str = "") -> None:
        """`prefix` tells this chart's draws from those of others that share a recorder."""
        self.chart, self._prefix = chart, prefix
        self._served = _served_kinds(chart, kinds)
        self._used_groups = {group for group in {kind.group for kind in self._served} if chart.names(group)} | {""}
        self._text_sites: set[str] = set()
        self._names_hooks = False
        # Renders that differ only in their draws share one run with padded calls.
        self._last_padded: tuple[Files, int, Find | None, list[Site]] | None = None

    def render(self, files: Files, last_revision: int, find: Find | None, recorder: DrawRecorder) -> Output:
        """Renders with real random values, as far as the recorder has none. Revision 0 makes it an install."""
        doubtful = {site.name: site for site in sites_in(files) if site.may_be_text}
        while True:
            recorder.restart(self._prefix)
            edited = rewritten(files, helper_of, self._text_sites)
            try:
                output = self.run(edited, last_revision, find, recorder)
            except ProgramError as error:
                if doubtful.keys() <= self._text_sites or isinstance(error, LimitError):
                    raise
                self._text_sites.update(doubtful)
                continue
            has_run = {draw.turn[0].removeprefix(self._prefix) for draw in recorder.draws}
            are_text = doubtful.keys() - has_run - self._text_sites
            run_by_tpl = [site for name, site in doubtful.items() if name in has_run]
            if not are_text and run_by_tpl:
                again, inputs = output, (edited, last_revision, find, run_by_tpl)
                if inputs != self._last_padded:
                    again = self.run(padded(edited, run_by_tpl), last_revision, find, DrawRecorder(recorder.draws))
                are_text = _printed_calls(output, again, run_by_tpl)
                self._last_padded = inputs
            if not are_text:
                return replace(output, release=self._as_written(output.release), draws=recorder.draws)
            self._text_sites |= are_text

    def run(self, files: Files, last_revision: int, find: Find | None, recorder: DrawRecorder) -> Output:
        """Helm refuses an object whose kind is not served. Whether it may be applied is for our own plan to say."""
        while True:
            try:
                output = self._run_once(files, last_revision, find, recorder)
            except UnknownApiError as error:
                kinds = self._defined_by({path: path for path in self.chart.files if _CHART_FOLDER.match(path)})
                if not self._serve([kind for kind in kinds if f" {kind.group}/" in str(error)]):
                    raise
            except ProgramError as error:
                unknown = [_guessed_kind(*found) for found in _UNKNOWN_KIND.findall(str(error))]
                is_unnamed = "resource name may not be empty" in str(error) and not self._names_hooks
                self._names_hooks |= is_unnamed
                if not self._serve(unknown) and not is_unnamed:
                    raise
            else:
                # Helm installs the files in `crds/` before it renders, and so a chart finds them in its capabilities.
                if not (self.chart.capabilities and self._serve(self._defined_by(output.crds))):
                    return output
            recorder.restart(self._prefix)

    def _defined_by(self, crds: Crds) -> list[Kind]:
        return [kind for crd, _ in crd_contents(self.chart, crds).documents if (kind := kind_defined_by(crd))]

    def _serve(self, kinds: Sequence[Kind]) -> bool:
        """Whether any of them is new, or was left out after the templates."""
        new_groups = {kind.group for kind in kinds} - self._used_groups
        self._used_groups |= new_groups
        served = {(kind.api_version(version), kind.name) for kind in self._served for version in kind.versions}
        new = {}
        for kind in kinds:
            for version in kind.versions:
                if (key := (kind.api_version(version), kind.name)) not in served:
                    new[key] = replace(kind, versions=(version,))
        self._served += new.values()
        return bool(new or new_groups)

    def _run_once(self, files: Files, last_revision: int, find: Find | None, recorder: DrawRecorder) -> Output:
        chart, release, crds = self.chart, self.chart.release, dict[str, str]()

        def on_signal(kind: str, strings: list[str]) -> str | None:
            if kind == "Ask":
                return recorder.ask(self._prefix + strings[0], *strings[1:])
            if kind == "Report":
                recorder.report(strings[0])
            elif kind == "Crd" and strings[1].lower().endswith((".yaml", ".yml", ".json")):
                folder, name, templates = strings
                crds[folder + name] = posixpath.join(posixpath.dirname(templates), name).partition("/")[2]
            return None

        version = chart.capabilities.version if chart.capabilities else f"{builtin_table()['kubernetes']}.0"
        version = f"v{version.removeprefix('v')}"
        history = release.namespace, release.name, last_revision
        cluster = Cluster(version, self._served, self._used_groups, history, find, on_signal)
        command, flags = "upgrade" if last_revision else "install", [*chart.arguments(files), *_FLAGS]
        from gitops.render.helm.api_server import serving

        with serving(cluster) as server:
            try:
                text = run_helm(command, self._with_probes(files), release.name, flags, True, server.kubeconfig)
            except ProgramError as error:
                if server.error:
                    raise server.error from None
                if server.unknown_apis:
                    api = min(server.unknown_apis)
                    raise UnknownApiError(f"the chart looks up an object of {api}, which is not served") from None
                raise type(error)(re.sub(r"(INSTALLATION|UPGRADE) FAILED: ", "", str(error))) from None
        made = msgspec.json.decode(text, type=Manifest)
        made["manifest"] = re.sub(rf"^ *{_UNNAMED}\n", "", made.get("manifest", ""), flags=re.MULTILINE)
        if release.skips_hooks:
            made.pop("hooks", None)
        return Output(release_contents(made, chart.shown), (), made, crds)

    def _with_probes(self, files: Files) -> Files:
        """Adds templates that render nothing, and tell us which subcharts are enabled and when rendering has ended."""
        files = self.chart.with_schemas(files)
        folders = {found[1] for path in files if (found := _CHART_FOLDER.match(path))}
        if not self.chart.release.skips_crds:
            for folder in folders:
                files |= _crd_probes(folder, files)
        if self._names_hooks:
            for path, data in files.items():
                # Helm 3 refuses an Argo CD hook that has only `generateName`.
                if ARGO.encode() in data and "/templates/" in path:
                    files[path] = _GENERATE_NAME.sub(rb"\1%b\n\g<0>" % _UNNAMED.encode(), data)
        return {**files, _END: f"{{{{ $_ := {signal('End', 'list')} }}}}".encode()}

    def _as_written(self, release: Manifest) -> Manifest:
        """Puts the user's own chart and values back in place of those that Helm was given."""
        files, stored = self.chart.files, dict(release["chart"])
        for section in ("templates", "files"):
            names = (file["name"] for file in mappings(stored.get(section)) if f"chart/{file['name']}" in files)
            stored[section] = [{"name": name, "data": _encoded(files[f"chart/{name}"])} for name in names]
        stored["schema"] = _encoded(files[f"chart{SCHEMA}"]) if f"chart{SCHEMA}" in files else None
        stored["values"] = _restored(stored.get("values"))
        return {**release, "chart": stored, "config": _restored(release.get("config"))}


def _crd_probes(folder: str, files: Files) -> Files:
    """Templates that report the files in a chart's `crds/`, if that chart is enabled."""
    if dig(load_first(files.get(f"{folder}Chart.yaml", b"")), "type") != "library":
        send = signal("Crd", f"list `{folder}` $name $.Template.BasePath")
        probe = f"{{{{ range $name, $_ := .Files.Glob `crds/**` }}}}{{{{ $_ := {send} }}}}{{{{ end }}}}"
        return {folder + _CRD_PROBE: probe.encode()}
    # Helm runs no template of a library. So the library defines a block, which is empty unless it is enabled.
    names = [path.removeprefix(folder) for path in files if path.startswith(f"{folder}crds/")]
    sends = (signal("Crd", f"list `{folder}` {json.dumps(name)} `{folder}templates`") for name in names)
    body, block = "".join(f"{{{{ $_ := {send} }}}}" for send in sends), f"gitops-crds-{key_of(folder)[:10]}"
    return {
        f"{folder}templates/_{block}.tpl": f'{{{{ define "{block}" }}}}{body}{{{{ end }}}}'.encode(),
        f"chart/templates/{block}": f'{{{{ block "{block}" . }}}}{{{{ end }}}}'.encode(),
    }


def _printed_calls(output: Output, again: Output, sites: Sequence[Site]) -> set[str]:
    """The calls to leave unedited, because the chart also prints or measures their text. `again` has longer texts.

    A checksum in an annotation works either way. The time needs no keeping, but a random value does, and is refused.
    """
    fields, others = _texts_of(output), _texts_of(again)
    is_printed = any(site.helper in text for site in sites for text in fields.values())
    is_measured = any(others.get(field) != text for field, text in fields.items() if not is_marker(field[1]))
    if not (is_printed or is_measured):
        return set()
    if clocks := {site.name for site in sites if site.call.function == NOW}:
        return clocks
    file, function = sites[0].file.removeprefix("chart/"), sites[0].call.function
    cause = (
        f"the chart runs {function} in {file} through tpl and also uses that text itself, so its result cannot be kept"
    )
    raise SourceError(f"{cause}. Move the call into a template, or set a fixed value.")


def _texts_of(output: Output) -> dict[tuple[int, Pattern], str]:
    texts: dict[tuple[int, Pattern], str] = {}
    for position, (manifest, _) in enumerate(output.contents.documents):
        texts |= {(position, path): text for path, text in fields_of(manifest)}
    return texts


def release_contents(release: Mapping[str, Any], shown: str) -> FileContents:
    """The objects and hooks of a release."""
    hooks = mappings(release.get("hooks"))
    names = (posixpath.join(shown, hook["path"].partition("/")[2]) for hook in hooks)
    texts = zip(names, (hook["manifest"].encode() for hook in hooks), strict=True)
    return read_output([*by_template(release.get("manifest") or "", shown), *texts])


def crd_contents(chart: Chart, crds: Crds) -> FileContents:
    names = sorted(crds.items(), key=lambda pair: pair[1])
    return read_output((posixpath.join(chart.shown, name), chart.files[path]) for path, name in names)


def _served_kinds(chart: Chart, kinds: Kinds) -> list[Kind]:
    """An App's `apiVersions` can add to what the cluster serves."""
    served = list(kinds.known.values())
    known = {kind.api_version(version) for kind in served for version in kind.versions}
    known |= {f"{kind.api_version(version)}/{kind.name}" for kind in served for version in kind.versions}
    for name in set(chart.capabilities.api_versions if chart.capabilities else ()) - known:
        api_version, _, kind = name.rpartition("/")
        served.append(_guessed_kind(kind, api_version) if kind[:1].isupper() else _guessed_kind("Any", name))
    return served


def _guessed_kind(name: str, api_version: str) -> Kind:
    group, _, version = api_version.rpartition("/")
    return Kind(group, name, f"{name.lower()}s", True, (version,))


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _restored(value: Any) -> Any:
    return msgspec.json.decode(restored(msgspec.json.encode(value).decode()))
