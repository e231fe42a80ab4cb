"""`helm template`. It makes no release, and never talks to a cluster."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence

from gitops.errors import NoKeyError
from gitops.model import Location, Notice
from gitops.render.chart_files import chart_files
from gitops.render.kustomize import post_rendered
from gitops.render.misspelt_values import misspelt_values
from gitops.render.release import Release
from gitops.render.rendering import rendered
from gitops.render.sealed import Opened, open_file
from gitops.sources.build_context import BuildContext, Capabilities
from gitops.sources.manifests import FileContents, read_output
from gitops.sources.programs import identity_of, run_program, staged
from gitops.sources.tree import Tree
from gitops.structs import replace

_SOURCE = re.compile(rb"^---\n# Source: [^/\n]*/(.*)\n", re.MULTILINE)
_HAS = re.compile(rb"(?<![\w).])[$\w.]*\.APIVersions\.Has\b")
_CLOCK = re.compile(rb"\{\{[^}]*\bnow\b")
_MAY_VARY = re.compile(rb"\b(rand[A-Z]|gen[A-Z]|uuidv4|htpasswd|bcrypt|encryptAES|shuffle|ago\b|keys\b|values\s)")


def render_chart(tree: Tree, folder: str, shown: str, release: Release, build: BuildContext) -> FileContents:
    chart = chart_files(tree, folder, build, release.login)
    build.note(tree, chart.paths)
    asks = any(b".Capabilities" in data for data in chart.files.values())
    capabilities = build.capabilities() if asks or b"kubeVersion" in chart.files.get("Chart.yaml", b"") else None
    inputs = {f"values/{number}.yaml": one for number, one in enumerate(release.values)}
    flags = [f"--values={name}" for name in inputs]
    inputs |= _opened(chart.files, shown, build, capabilities)
    if capabilities:
        flags += [
            f"--kube-version={capabilities.version}",
            *(f"--api-versions={one}" for one in capabilities.api_versions),
        ]
    flags += [f"--namespace={release.namespace}", "--skip-tests", *([] if release.skips_crds else ["--include-crds"])]
    has_secrets = any(one.data is not one.double for one in inputs.values())
    real = {path: one.data for path, one in inputs.items()}

    def run(files: Mapping[str, bytes]) -> FileContents:
        # Stand-ins would not fit the chart's schema.
        if has_secrets and (files != real or build.disguise is not None):
            files = {path: data for path, data in files.items() if not path.endswith("/values.schema.json")}
        output = run_template(files, release.name, flags, has_secrets)
        _, *parts = _SOURCE.split(output)
        files_out = zip(map(os.fsdecode, parts[::2]), parts[1::2], strict=True)
        contents = read_output((posixpath.join(shown, name), text) for name, text in files_out)
        for edits in release.post_renderers:
            contents = post_rendered(contents, edits, has_secrets)
        return contents

    templates = [one.data for one in inputs.values() if b"{{" in one.data]
    pause = 1.0 if any(map(_CLOCK.search, templates)) else 0.0 if any(map(_MAY_VARY.search, templates)) else None
    contents = rendered(
        run, inputs, [identity_of("helm"), release.name, shown, flags, release.post_renderers], build, pause
    )
    notices = _notices(chart.files, shown, release, capabilities if asks else None)
    return replace(contents, warnings=[*contents.warnings, *notices])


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


def run_template(files: Mapping[str, bytes], name: str, flags: Sequence[str], is_secret: bool) -> bytes:
    """The chart is in the folder `chart`."""
    with staged(files, is_secret) as scratch:
        homes = {f"HELM_{one}": str(scratch / "home") for one in ("CONFIG_HOME", "CACHE_HOME", "DATA_HOME", "PLUGINS")}
        environment = {**homes, "KUBECONFIG": os.devnull, "HELM_DEBUG": "false"}
        return run_program("helm", "template", *flags, "--", name, "./chart", folder=scratch, environment=environment)


def _opened(
    files: Mapping[str, bytes], shown: str, build: BuildContext, capabilities: Capabilities | None
) -> dict[str, Opened]:
    served = b"".join(b" `%b` 1" % one.encode() for one in capabilities.api_versions) if capabilities else b""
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
