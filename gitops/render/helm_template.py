"""One run of `helm template`. It makes no release, and talks to neither a cluster nor the network."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from gitops.errors import NoKeyError
from gitops.model import Location, Notice
from gitops.render.chart_files import chart_files
from gitops.render.misspelt_values import misspelt_values
from gitops.render.release import Parameter, Release
from gitops.render.sealed import Opened, open_file
from gitops.sources.build_context import BuildContext, Capabilities
from gitops.sources.programs import NO_NETWORK, identity_of, run_program, staged
from gitops.sources.tree import Tree

_HAS = re.compile(rb"(?<![\w).])[$\w.]*\.APIVersions\.Has\b")
_CLOCK = re.compile(rb"\{\{[^}]*\bnow\b")
_MAY_VARY = re.compile(rb"\b(rand[A-Z]|gen[A-Z]|uuidv4|htpasswd|bcrypt|encryptAES|shuffle|ago\b|keys\b|values\s)")
_SCHEMA = "/values.schema.json"
_EXTERNAL_SCHEMA = re.compile(rb'"\$ref"\s*:\s*"[^#"]')


class HelmRun(Struct, frozen=True):
    name: str
    inputs: dict[str, Opened]  # The chart is under `chart/`.
    flags: list[str]
    parameters: list[tuple[str, str]]  # The flag and the name of each. Its value is the input `parameters/N`.
    notices: list[Notice]
    uses_stand_ins: bool

    @property
    def has_secrets(self) -> bool:
        return any(file.data is not file.double for file in self.inputs.values())

    @property
    def settings(self) -> object:
        """All that the output depends on, besides the inputs."""
        return identity_of("helm"), self.name, self.flags, self.parameters

    @property
    def again_after(self) -> float | None:
        """How long to wait for a second run that shows the random fields, or None if there can be none."""
        templates = [file.data for file in self.inputs.values() if b"{{" in file.data]
        return 1.0 if any(map(_CLOCK.search, templates)) else 0.0 if any(map(_MAY_VARY.search, templates)) else None

    def output(self, files: Mapping[str, bytes]) -> bytes:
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


def helm_run(tree: Tree, folder: str, shown: str, release: Release, build: BuildContext) -> HelmRun:
    chart = chart_files(tree, folder, build, release.login)
    build.note(tree, chart.paths)
    asks = any(b".Capabilities" in data for data in chart.files.values())
    capabilities = build.capabilities() if asks or b"kubeVersion" in chart.files.get("Chart.yaml", b"") else None
    inputs = {f"values/{number}.yaml": layer for number, layer in enumerate(release.values)}
    flags = [f"--values={name}" for name in inputs]
    inputs |= _opened(chart.files, shown, build, capabilities)
    inputs |= {"chart/values.yaml": release.default_values} if release.default_values else {}
    inputs |= {f"parameters/{number}": parameter.value for number, parameter in enumerate(release.parameters)}
    # Helm would fetch the schemas that another refers to, or read them from anywhere on this machine.
    inputs = {
        path: file
        for path, file in inputs.items()
        if not (path.endswith(_SCHEMA) and (release.skips_schema or _EXTERNAL_SCHEMA.search(file.data)))
    }
    if capabilities:
        flags.append(f"--kube-version={capabilities.version}")
        flags += (f"--api-versions={name}" for name in capabilities.api_versions)
    flags += [f"--namespace={release.namespace}", "--skip-tests"]
    flags += [] if release.skips_crds else ["--include-crds"]
    flags += ["--no-hooks"] if release.skips_hooks else []
    notices = list(_notices(chart.files, shown, release, capabilities if asks else None))
    return HelmRun(
        release.name, inputs, flags, list(map(_flag, release.parameters)), notices, build.disguise is not None
    )


def run_template(files: Mapping[str, bytes], name: str, flags: Sequence[str], is_secret: bool) -> bytes:
    """The chart is in the folder `chart`."""
    with staged(files, is_secret) as scratch:
        homes = {f"HELM_{key}": str(scratch / "home") for key in ("CONFIG_HOME", "CACHE_HOME", "DATA_HOME", "PLUGINS")}
        environment = {
            **homes,
            **NO_NETWORK,
            "PATH": os.environ.get("PATH", ""),
            "KUBECONFIG": os.devnull,
            "HELM_DEBUG": "false",
        }
        return run_program("helm", "template", *flags, "--", name, "./chart", folder=scratch, environment=environment)


def _flag(parameter: Parameter) -> tuple[str, str]:
    """With a bare `=` and `,`, the name of a `--set-file` could make Helm read any file."""
    return parameter.flag, re.sub(
        r"\\.|([=,])|(\\)", lambda match: "\\" * bool(match.lastindex) + match[0], parameter.name
    )


def _notices(
    files: Mapping[str, bytes], shown: str, release: Release, asked_for: Capabilities | None
) -> Iterator[Notice]:
    def notice(reason: str, message: str, path: str) -> Notice:
        return Notice(reason, message, None, Location(posixpath.join(shown, path), 1))

    for path, data in files.items():
        if b"Release.IsUpgrade" in data and b"helm.sh/hook" in data:
            yield notice("HookNotRun", "this hook asks for .Release.IsUpgrade, which is always false here", path)
    for message in misspelt_values(files, release.values):
        yield notice("UnusedValues", message, "values.yaml")
    if asked_for and asked_for.is_assumed:
        message = f"with no cluster, Kubernetes {asked_for.version} was assumed, with its own APIs and the CRDs in Git"
        yield notice("AssumedCapabilities", message, "Chart.yaml")


def _opened(
    files: Mapping[str, bytes], shown: str, build: BuildContext, capabilities: Capabilities | None
) -> dict[str, Opened]:
    served = b"".join(b" `%b` 1" % name.encode() for name in capabilities.api_versions) if capabilities else b""
    inputs = {}
    for path, data in files.items():
        # Helm adds every version that its client library has ever known to those that it is told of.
        if served and b"APIVersions.Has" in data and "templates/" in path:
            data = _HAS.sub(b"hasKey (dict%b)" % served, data)
        try:
            inputs[f"chart/{path}"] = open_file(posixpath.join(shown, path), data, build)
        except NoKeyError:
            # Values for another environment often lie in the chart's folder.
            signs = (posixpath.basename(path).encode(), b"Files.Glob", b"Files.Get (")
            is_read = any(sign in text for name, text in files.items() if "templates/" in name for sign in signs)
            if is_read or re.search(r"(^|/)(values\.yaml$|templates/|crds/)", path):
                raise
    return inputs
