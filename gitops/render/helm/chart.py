"""A chart with its values and flags, ready for Helm, and what its text says that it may depend on."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import yaml
from msgspec import Struct

from gitops.core.fieldpath import Steps, show
from gitops.core.reasons import WarningReason
from gitops.core.wording import nearest
from gitops.errors import FetchError, NoKeyError
from gitops.model import Location, Notice, dig
from gitops.render.chart_files import chart_files
from gitops.render.chart_usage import is_read_by_helm, may_be_read
from gitops.render.helm.calls import sites_in
from gitops.render.helm.schema import bundled
from gitops.render.inputs import Release
from gitops.render.sops import RenderInput, load_input
from gitops.sources.build_context import BuildContext, Capabilities
from gitops.sources.cache import digest_of, key_of
from gitops.sources.ciphertext import LostSectionError
from gitops.sources.parse import load_all, load_first
from gitops.sources.programs import identity_of
from gitops.sources.remote.address import Remote
from gitops.sources.remote.fetch import fetch
from gitops.sources.temp_files import Files
from gitops.sources.tree import Tree

SCHEMA = "/values.schema.json"
_EXTERNAL_SCHEMA = re.compile(rb'"\$ref"\s*:\s*"[^#"]')
_LOOKUP = re.compile(rb"""\blookup\s+(\\?["`]|[$.(])""")
_REVISION = re.compile(rb"""[."](IsInstall|IsUpgrade|Revision)\b|\bto\w+\s+[$\w]*\.Release\b(?!\.)""")


class Chart(Struct, frozen=True, dict=True):
    release: Release
    shown: str  # Its folder, as messages name it.
    inputs: dict[str, RenderInput]  # The chart is under `chart/`, beside `values/N.yaml` and `parameters/N`.
    capabilities: Capabilities | None  # None if it does not ask for them.
    notices: list[Notice]
    uses_stand_ins: bool
    schemas: Files  # By input, each values.schema.json with everything that it refers to.

    @property
    def has_secrets(self) -> bool:
        return any(file.is_secret for file in self.inputs.values())

    @cached_property
    def files(self) -> dict[str, bytes]:
        return {path: file.data for path, file in self.inputs.items()}

    @cached_property
    def flags(self) -> object:
        release = self.release
        parameters = [(parameter.flag, parameter.name) for parameter in release.parameters]
        return release.name, release.namespace, parameters, release.skips_crds, release.skips_hooks

    @property
    def settings(self) -> object:
        """Everything besides the inputs that Helm's output depends on, if the chart neither looks up nor draws."""
        schemas = list(map(digest_of, self.schemas.values()))
        return identity_of("helm"), os.environ.get("TZ"), self.flags, self.capabilities, schemas

    @cached_property
    def release_digest(self) -> str:
        """Of the chart, its values and what is done to its output. It ignores comments in values, and unread files."""
        files = {path: digest_of(data) for path, data in self._read_files.items() if not path.startswith("values/")}
        if self.release.needs_new_version:
            described = load_first(self.files["chart/Chart.yaml"])
            files = {"chart/Chart.yaml": key_of(dig(described, "name"), dig(described, "version"))}
            files |= {path: digest_of(data) for path, data in self.files.items() if path.startswith("parameters/")}
        layers = (load_all(data) for path, data in self.files.items() if path.startswith("values/"))
        values, release = [values for layer in layers for values in layer if values], self.release
        edits = release.post_renderers, release.post_renders_hooks, release.common_metadata, release.omit
        return key_of(self.flags, files, values, edits, release.default_namespace, release.repository or "")

    @cached_property
    def looks_up(self) -> bool:
        return self.mentions(_LOOKUP)

    @cached_property
    def reads_revision(self) -> bool:
        return self.mentions(_REVISION)

    @cached_property
    def draws(self) -> bool:
        """Whether it may use a random value or the clock."""
        return bool(sites_in(self._read_files))

    @property
    def is_plain(self) -> bool:
        """Whether it renders the same for every revision, on every cluster with the same capabilities."""
        return not (self.looks_up or self.reads_revision or self.draws)

    def mentions(self, pattern: re.Pattern[bytes]) -> bool:
        return any(b"{{" in data and pattern.search(data) for data in self._read_files.values())

    def names(self, text: str) -> bool:
        return any(text.encode() in data for data in self._read_files.values())

    def arguments(self, files: Files) -> list[str]:
        """The flags that every Helm command gets. `files` are the inputs, or their doubles."""
        flags = [f"--values={path}" for path in files if path.startswith("values/")]
        for number, (flag, name, _) in enumerate(self.release.parameters):
            path = f"parameters/{number}"
            flags.append(f"--{flag}={_escape(name)}={path if flag == 'set-file' else os.fsdecode(files[path])}")
        return [*flags, f"--namespace={self.release.namespace}"]

    def with_schemas(self, files: Files) -> dict[str, bytes]:
        """Stand-ins for secret values would not fit a schema, and so get none."""
        secret = (path for path, file in self.inputs.items() if file.is_secret)
        has_stand_ins = any(self.uses_stand_ins or files[path] == self.inputs[path].double for path in secret)
        rest = {path: data for path, data in files.items() if not path.endswith(SCHEMA)}
        return rest if has_stand_ins else {**rest, **self.schemas}

    @cached_property
    def _read_files(self) -> dict[str, bytes]:
        by_name = {path.removeprefix("chart/"): data for path, data in self.files.items()}
        readers = {name: data for name, data in by_name.items() if name == ".helmignore" or b".Files" in data}

        def is_read(path: str) -> bool:
            name = path.removeprefix("chart/")
            return name == path or is_read_by_helm(name) or may_be_read(name, readers)

        return {path: data for path, data in self.files.items() if is_read(path)}


def prepare_chart(tree: Tree, folder: str, shown: str, release: Release, build: BuildContext) -> Chart:
    inputs = {f"values/{number}.yaml": layer for number, layer in enumerate(release.values)}
    inputs |= {f"parameters/{number}": parameter.value for number, parameter in enumerate(release.parameters)}
    defaults = {"chart/values.yaml": release.default_values} if release.default_values else {}
    # A value can be a template, for `tpl`.
    given = {path: file.data for path, file in (inputs | defaults).items()}
    files, paths = chart_files(tree, folder, build, release.login, given)
    build.record_reads(tree, paths)
    if release.version_metadata and dig(load_first(files.get("Chart.yaml", b"")), "version"):
        files = {**files, "Chart.yaml": _with_version_metadata(files["Chart.yaml"], release.version_metadata)}
    uses_capabilities = any(b".Capabilities" in data for data in (*files.values(), *given.values()))
    capabilities = build.capabilities() if uses_capabilities or b"kubeVersion" in files.get("Chart.yaml", b"") else None
    inputs |= _chart_inputs(files, given, shown, build) | defaults
    notices = list(_notices(files, shown, release, capabilities if uses_capabilities else None))
    schemas = {} if release.skips_schema else _schemas(files, shown, build, notices)
    chart = Chart(release, shown, inputs, capabilities, notices, build.stand_in_salt is not None, schemas)
    if chart.uses_stand_ins:
        build.charts.append(chart)
    return chart


def _schemas(files: Files, shown: str, build: BuildContext, notices: list[Notice]) -> Files:
    def read_url(name: str, url: str) -> bytes | None:
        try:
            tree = fetch(Remote("http", url, keeps_name=True), build).tree
        except FetchError as error:
            if not build.offline and build.stand_in_salt is None:
                advice = "Give it a mirror, or set helm.skipSchemaValidation."
                raise FetchError(f"{name} refers to another schema: {error} {advice}", error.cause) from None
            message = f"the values are not checked against the part of this schema that is elsewhere: {error}"
            notices.append(Notice(WarningReason.UNCHECKED, message, None, Location(posixpath.join(shown, name), 1)))
            return None
        return tree.read(next(iter(tree.entries(""))))

    schemas = {}
    for name, data in files.items():
        if f"/{name}".endswith(SCHEMA):
            is_whole = not _EXTERNAL_SCHEMA.search(data) and b"\\u00" not in data
            schemas[f"chart/{name}"] = data if is_whole else bundled(name, data, files.get, partial(read_url, name))
    return schemas


def _escape(name: str) -> str:
    """Escapes `=` and `,` in a parameter's name, with which `--set-file` could make Helm read any file."""
    return re.sub(r"\\.|([=,])|(\\)", lambda match: "\\" * bool(match.lastindex) + match[0], name)


def _notices(files: Files, shown: str, release: Release, capabilities: Capabilities | None) -> Iterator[Notice]:
    def notice(reason: str, message: str, path: str) -> Notice:
        return Notice(reason, message, None, Location(posixpath.join(shown, path), 1))

    layers = [values for layer in release.values if (values := load_first(layer.double))]
    defaults = load_first(files.get("values.yaml", b"")) if layers else None
    for values in layers:
        for message in _misspelt_values(values, defaults, files):
            yield notice(WarningReason.UNUSED_VALUES, message, "values.yaml")
    if capabilities and capabilities.is_assumed:
        version = capabilities.version
        message = f"with no cluster, Kubernetes {version} was assumed, with its own APIs and the CRDs in Git"
        yield notice(WarningReason.ASSUMED_CAPABILITIES, message, "Chart.yaml")


def _chart_inputs(files: Files, given: Files, shown: str, build: BuildContext) -> dict[str, RenderInput]:
    inputs = {}
    for path, data in files.items():
        try:
            inputs[f"chart/{path}"] = load_input(posixpath.join(shown, path), data, build)
        except (NoKeyError, LostSectionError):
            # A chart's folder often holds encrypted values for other environments. Fail only if this file is used.
            signs = (posixpath.basename(path).encode(), b"Files.Glob", b"Files.Get (")
            templates = [*given.values(), *(text for name, text in files.items() if "templates/" in name)]
            is_read = any(sign in text for text in templates for sign in signs)
            if is_read or re.search(r"(^|/)(values\.yaml$|templates/|crds/)", path):
                raise
    return inputs


def _misspelt_values(values: Any, defaults: Any, files: Files, steps: Steps = ()) -> Iterator[str]:
    """Helm ignores unknown keys. Reports those that no file of the chart mentions, and that resemble a default."""
    if not (isinstance(values, dict) and isinstance(defaults, dict)):
        return
    for key in values:
        if key in defaults:
            yield from _misspelt_values(values[key], defaults[key], files, (*steps, key))
        elif (meant := nearest(key, defaults, 0.8)) and not any(key.encode() in data for data in files.values()):
            yield f"the chart has no value named {show((*steps, key))}. Did you mean {meant}?"


def _with_version_metadata(data: bytes, version_metadata: str) -> bytes:
    """Edits the parsed nodes, so that every other value keeps its spelling, as `appVersion: 1.10` must."""
    document = next(yaml.compose_all(data, yaml.CSafeLoader))
    for index, (key, value) in enumerate(document.value):
        if key.value == "version":
            version = f"{str(value.value).removeprefix('v').partition('+')[0]}+{version_metadata}"
            document.value[index] = key, yaml.ScalarNode("tag:yaml.org,2002:str", version)
    return yaml.serialize(document, Dumper=yaml.CSafeDumper, encoding="utf-8")
