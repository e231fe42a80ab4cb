"""The commands about this machine: `tools`."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from gitops.cli.run import running
from gitops.core.wording import suggestion
from gitops.errors import UsageError
from gitops.events import Remark
from gitops.reconcile.schema.kinds import builtin_table
from gitops.report.documents import as_json
from gitops.report.terminal import Span, table, write_lines
from gitops.review.rehearsal.server import version_of
from gitops.sources.tools import API_SERVER, PACKAGES, USUAL, candidates, install, install_command


def tools(action: str | None, names: Sequence[str], kube_version: str | None, output: str) -> None:
    with running(output) as run:
        for name in (name for name in names if name not in PACKAGES):
            hint = suggestion(name, PACKAGES) or f" They are {', '.join(PACKAGES)}."
            raise UsageError(f"{name} is not one of the programs that gitops runs.{hint}")
        for name in (names or USUAL) if action else ():
            version = (kube_version or builtin_table()["kubernetes"]) if name == API_SERVER else ""
            run(Remark(f"Installing {name} {version}".strip()))
            install(name, version)
        found = [(name, path) for name in PACKAGES for path in _paths(name)]
        versions = {path: version_of(path) for name, path in found if path and name == API_SERVER}
        if output == "json":
            rows = [{"name": name, "path": path or None, "version": versions.get(path)} for name, path in found]
            sys.stdout.write(as_json({"tools": rows}))
        else:
            cells: list[list[str | Span]] = [["PROGRAM", "PATH"]]
            for name, path in found:
                missing = (f"not found. To install it, run: {install_command(name)}", "dim")
                cells.append([f"{name} {versions.get(path, '')}".strip(), path or missing])
            write_lines(sys.stdout, table(cells))


def _paths(name: str) -> list[str]:
    """The copy that is used. For the API server, also those that --kube-version can choose."""
    paths = list(dict.fromkeys(candidates(name))) or [""]
    return paths if name == API_SERVER else paths[:1]
