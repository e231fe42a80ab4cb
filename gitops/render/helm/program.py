"""Runs the `helm` program on a copy of a chart, with no settings, credentials or network, and reads its output."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator, Sequence

from gitops.core.processes import TEMPLATES
from gitops.render.helm.calls import HELPERS_FILE
from gitops.render.helm.chart import Chart
from gitops.sources.manifests import FileContents, read_output
from gitops.sources.programs import NO_NETWORK, run_program
from gitops.sources.temp_files import Files, temp_folder, unlinked_files

_HOMES = ("HELM_CONFIG_HOME", "HELM_CACHE_HOME", "HELM_DATA_HOME", "HELM_PLUGINS")
# As it starts, Helm parses the help texts of kubectl in the user's language, and it never shows them. For English that
# is a third of a small run, while French has only a few. With this made-up encoding, no other program turns to French.
QUICK_START = {"LC_ALL": "", "LC_MESSAGES": "fr_FR.none"}
_SETTINGS = {
    "HELM_DEBUG": "false",
    "HELM_DRIVER": "secret",
    "KUBECACHEDIR": os.devnull,
    **{f"HELM_KUBE{name}": "" for name in ("APISERVER", "CONTEXT", "TOKEN", "CAFILE", "ASUSER", "ASGROUPS")},
}
_HAS = re.compile(rb"(?<![\w).])[$\w.]*\.APIVersions\.Has\b")
_SOURCE = re.compile(r"^(?:---\n)?# Source: [^/\n]*/(.*)\n", re.MULTILINE)


def run_helm(
    command: str, files: Files, name: str, flags: Sequence[str], is_secret: bool, kubeconfig: bytes = b""
) -> bytes:
    """`files` must hold the chart under `chart/`."""
    values = {path: data for path, data in files.items() if is_secret and path.startswith("values/")}
    written = {path: data for path, data in files.items() if path not in values} | {"kubeconfig": kubeconfig}
    with temp_folder(written, is_secret) as scratch, unlinked_files(values) as descriptors:
        (scratch / "kubeconfig").chmod(0o600)
        unlinked = {f"--values={path}": f"--values=/dev/fd/{number}" for path, number in descriptors.items()}
        arguments = [command, *(unlinked.get(flag, flag) for flag in flags), "--", name, "./chart"]
        environment = NO_NETWORK | QUICK_START | _SETTINGS | dict.fromkeys(_HOMES, str(scratch / "home"))
        environment |= {"PATH": os.environ.get("PATH", ""), "KUBECONFIG": str(scratch / "kubeconfig")}
        # A time that is replayed must give the same dates on every machine.
        environment |= {"TZ": "UTC"} if HELPERS_FILE in files else {}
        return run_program(
            "helm",
            *arguments,
            folder=scratch,
            environment=environment,
            descriptors=descriptors.values(),
            limits=TEMPLATES,
        )


def template(chart: Chart, files: Files) -> FileContents:
    """`helm template`: a first install, in which `lookup` finds nothing."""
    release, flags = chart.release, [*chart.arguments(files), "--skip-tests"]
    files = chart.with_schemas(files)
    if capabilities := chart.capabilities:
        flags.append(f"--kube-version={capabilities.version}")
        flags += (f"--api-versions={name}" for name in capabilities.api_versions)
        # Helm adds every API version that it has ever known to --api-versions, so answer `Has` from our own list.
        has = b"hasKey (dict%b)" % b"".join(b" `%b` 1" % name.encode() for name in capabilities.api_versions)
        for path, data in files.items():
            if b"APIVersions.Has" in data and "templates/" in path:
                files[path] = _HAS.sub(has, data)
    flags += [] if release.skips_crds else ["--include-crds"]
    flags += ["--no-hooks"] if release.skips_hooks else []
    output = run_helm("template", files, release.name, flags, chart.has_secrets)
    return read_output(by_template(output.decode(errors="surrogateescape"), chart.shown))


def by_template(manifest: str, shown: str) -> Iterator[tuple[str, bytes]]:
    """Splits Helm's output by the comments that name each template. Flux stores a manifest without them."""
    unnamed, *pieces = _SOURCE.split(manifest)
    for name, text in zip(["Chart.yaml", *pieces[::2]], [unnamed, *pieces[1::2]], strict=True):
        yield posixpath.join(shown, name), text.encode(errors="surrogateescape")
