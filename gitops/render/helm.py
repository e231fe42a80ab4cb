"""Runs `helm template`, which creates no release and contacts neither a cluster nor the network."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from gitops.core.fieldpath import Steps, show
from gitops.core.reasons import WarningReason
from gitops.core.wording import nearest
from gitops.errors import NoKeyError
from gitops.model import Location, Notice
from gitops.render.chart_files import chart_files
from gitops.render.inputs import Release
from gitops.render.sops import RenderInput, load_input
from gitops.sources.build_context import BuildContext, Capabilities
from gitops.sources.parse import load_first
from gitops.sources.programs import NO_NETWORK, identity_of, run_program
from gitops.sources.temp_files import Files, temp_folder, unlinked_files
from gitops.sources.tree import Tree

_HELM_HOMES = ("HELM_CONFIG_HOME", "HELM_CACHE_HOME", "HELM_DATA_HOME", "HELM_PLUGINS")
_HAS = re.compile(rb"(?<![\w).])[$\w.]*\.APIVersions\.Has\b")
_CLOCK = re.compile(rb"\{\{[^}]*\bnow\b")
_MAY_VARY = re.compile(rb"\b(rand[A-Z]|gen[A-Z]|uuidv4|htpasswd|bcrypt|encryptAES|shuffle|ago\b|keys\b|values\s)")
_SCHEMA = "/values.schema.json"
_EXTERNAL_SCHEMA = re.compile(rb'"\$ref"\s*:\s*"[^#"]')


class HelmRun(Struct, frozen=True):
    name: str
    inputs: dict[str, RenderInput]  # The chart is under `chart/`.
    flags: list[str]
    parameters: Sequence[tuple[str, str]]  # Each flag and name. The value is in the input `parameters/N`.
    notices: list[Notice]
    uses_stand_ins: bool

    @property
    def has_secrets(self) -> bool:
        return any(file.is_secret for file in self.inputs.values())

    @property
    def settings(self) -> object:
        """Everything besides the inputs that the output depends on."""
        return identity_of("helm"), os.environ.get("TZ"), self.name, self.flags, self.parameters

    @property
    def rerender_delay(self) -> float | None:
        """Seconds to wait before a second render, which finds random fields. None if no template can vary."""
        templates = [file.data for file in self.inputs.values() if b"{{" in file.data]
        return 1.0 if any(map(_CLOCK.search, templates)) else 0.0 if any(map(_MAY_VARY.search, templates)) else None

    def output(self, files: Files) -> bytes:
        """`files` are the inputs, or their doubles."""
        is_real = not self.uses_stand_ins and all(files[path] == file.data for path, file in self.inputs.items())
        if self.has_secrets and not is_real:
            # Stand-ins would not fit the chart's schema.
            files = {path: data for path, data in files.items() if not path.endswith(_SCHEMA)}
        flags = list(self.flags)
        for number, (flag, name) in enumerate(self.parameters):
            path = f"parameters/{number}"
            flags.append(f"--{flag}={name}={path if flag == 'set-file' else os.fsdecode(files[path])}")
        return run_template(files, self.name, flags, self.has_secrets)


def prepare_helm(tree: Tree, folder: str, shown: str, release: Release, build: BuildContext) -> HelmRun:
    files, paths = chart_files(tree, folder, build, release.login)
    build.record_reads(tree, paths)
    uses_capabilities = any(b".Capabilities" in data for data in files.values())
    capabilities = build.capabilities() if uses_capabilities or b"kubeVersion" in files.get("Chart.yaml", b"") else None
    inputs = {f"values/{number}.yaml": layer for number, layer in enumerate(release.values)}
    flags = [f"--values={name}" for name in inputs]
    inputs |= _chart_inputs(files, shown, build, capabilities)
    inputs |= {"chart/values.yaml": release.default_values} if release.default_values else {}
    inputs |= {f"parameters/{number}": parameter.value for number, parameter in enumerate(release.parameters)}
    for path in [path for path in inputs if path.endswith(_SCHEMA)]:
        # Helm would resolve an external $ref, from the network or from any file on this machine.
        if release.skips_schema or _EXTERNAL_SCHEMA.search(inputs[path].data):
            del inputs[path]
    if capabilities:
        flags.append(f"--kube-version={capabilities.version}")
        flags += (f"--api-versions={name}" for name in capabilities.api_versions)
    flags += [f"--namespace={release.namespace}", "--skip-tests"]
    flags += [] if release.skips_crds else ["--include-crds"]
    flags += ["--no-hooks"] if release.skips_hooks else []
    parameters = [(parameter.flag, _escape(parameter.name)) for parameter in release.parameters]
    notices = list(_notices(files, shown, release, capabilities if uses_capabilities else None))
    return HelmRun(release.name, inputs, flags, parameters, notices, build.stand_in_salt is not None)


def run_template(files: Files, name: str, flags: Sequence[str], is_secret: bool) -> bytes:
    """`files` must hold the chart under `chart/`."""
    values = {path: data for path, data in files.items() if is_secret and path.startswith("values/")}
    chart = {path: data for path, data in files.items() if path not in values}
    with temp_folder(chart, is_secret) as scratch, unlinked_files(values) as descriptors:
        unlinked = {f"--values={path}": f"--values=/dev/fd/{number}" for path, number in descriptors.items()}
        arguments = ["template", *(unlinked.get(flag, flag) for flag in flags), "--", name, "./chart"]
        environment = NO_NETWORK | dict.fromkeys(_HELM_HOMES, str(scratch / "home"))
        environment |= {"PATH": os.environ.get("PATH", ""), "KUBECONFIG": os.devnull, "HELM_DEBUG": "false"}
        return run_program(
            "helm", *arguments, folder=scratch, environment=environment, descriptors=descriptors.values()
        )


def _escape(name: str) -> str:
    """Escapes `=` and `,` in a parameter's name, with which `--set-file` could make Helm read any file."""
    return re.sub(r"\\.|([=,])|(\\)", lambda match: "\\" * bool(match.lastindex) + match[0], name)


def _notices(files: Files, shown: str, release: Release, capabilities: Capabilities | None) -> Iterator[Notice]:
    def notice(reason: str, message: str, path: str) -> Notice:
        return Notice(reason, message, None, Location(posixpath.join(shown, path), 1))

    for path, data in files.items():
        if b"Release.IsUpgrade" in data and b"helm.sh/hook" in data:
            yield notice(
                WarningReason.HOOK_NOT_RUN, "this hook reads .Release.IsUpgrade, which is always false here", path
            )
    layers = [values for layer in release.values if (values := load_first(layer.double))]
    defaults = load_first(files.get("values.yaml", b"")) if layers else None
    for values in layers:
        for message in _misspelt_values(values, defaults, files):
            yield notice(WarningReason.UNUSED_VALUES, message, "values.yaml")
    if capabilities and capabilities.is_assumed:
        version = capabilities.version
        message = f"with no cluster, Kubernetes {version} was assumed, with its own APIs and the CRDs in Git"
        yield notice(WarningReason.ASSUMED_CAPABILITIES, message, "Chart.yaml")


def _chart_inputs(
    files: Files, shown: str, build: BuildContext, capabilities: Capabilities | None
) -> dict[str, RenderInput]:
    served = b"".join(b" `%b` 1" % name.encode() for name in capabilities.api_versions) if capabilities else b""
    inputs = {}
    for path, data in files.items():
        # Helm adds every API version that it has ever known to --api-versions, so answer `Has` from our own list.
        if served and b"APIVersions.Has" in data and "templates/" in path:
            data = _HAS.sub(b"hasKey (dict%b)" % served, data)
        try:
            inputs[f"chart/{path}"] = load_input(posixpath.join(shown, path), data, build)
        except NoKeyError:
            # A chart's folder often holds encrypted values for other environments. Fail only if this file is used.
            signs = (posixpath.basename(path).encode(), b"Files.Glob", b"Files.Get (")
            is_read = any(sign in text for name, text in files.items() if "templates/" in name for sign in signs)
            if is_read or re.search(r"(^|/)(values\.yaml$|templates/|crds/)", path):
                raise
    return inputs


def _misspelt_values(values: Any, defaults: Any, files: Files, steps: Steps = ()) -> Iterator[str]:
    """Helm ignores unknown keys. Reports those that no file of the chart mentions, and that resemble a default."""
    for key in values if isinstance(values, dict) and isinstance(defaults, dict) else ():
        if key in defaults:
            yield from _misspelt_values(values[key], defaults[key], files, (*steps, key))
        elif (meant := nearest(key, defaults, 0.8)) and not any(key.encode() in data for data in files.values()):
            yield f"the chart has no value named {show((*steps, key))}. Did you mean {meant}?"
