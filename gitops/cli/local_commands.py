"""The commands about this machine: `tools` and `cache`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import suppress

from gitops.cli.run import running
from gitops.core.wording import suggestion
from gitops.errors import GitopsError, UsageError
from gitops.events import Remark
from gitops.project.config import read_config
from gitops.reconcile.schema.kinds import builtin_table
from gitops.report.documents import as_json
from gitops.report.lists import grouped
from gitops.report.terminal import Span, table, write_lines
from gitops.review.rehearsal.server import version_of
from gitops.sources import eviction
from gitops.sources.cache import cache_top
from gitops.sources.source import open_source
from gitops.sources.tools import API_SERVER, PACKAGES, USUAL, candidates, install, install_command


def tools(action: str | None, names: Sequence[str], kube_version: str | None, output: str) -> None:
    with running(output) as run:
        for name in names:
            if name not in PACKAGES:
                hint = suggestion(name, PACKAGES) or f" They are {', '.join(PACKAGES)}."
                raise UsageError(f"{name} is not one of the programs that gitops runs.{hint}")
        if action:
            for name in names or USUAL:
                version = (kube_version or _configured_version()) if name == API_SERVER else ""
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


def _configured_version() -> str:
    with suppress(GitopsError):
        if version := read_config(open_source(".")).rehearsal.kube_version:
            return version
    return str(builtin_table()["kubernetes"])


def cache(action: str | None, output: str) -> None:
    with running(output) as run:
        if action and eviction.evict(0 if action == "clear" else eviction.size_limit()) and action == "clear":
            run(Remark("What a running process has used stays."))
        sections = grouped(eviction.entries(), lambda entry: entry.section)
        sizes = {name: sum(entry.size for entry in sections[name]) for name in sorted(sections)}
        total, limit = sum(sizes.values()), eviction.size_limit()
        if output == "json":
            rows = [{"name": name, "entries": len(sections[name]), "bytes": size} for name, size in sizes.items()]
            sys.stdout.write(as_json({"path": str(cache_top()), "bytes": total, "limit": limit, "sections": rows}))
        else:
            cells: list[list[str | Span]] = [["SECTION", "ENTRIES", "SIZE"]]
            cells += ([name, str(len(sections[name])), _mebibytes(size)] for name, size in sizes.items())
            summary = f"{cache_top()} holds {_mebibytes(total)}, of at most {_mebibytes(limit)}."
            write_lines(sys.stdout, [*(table(cells) if sizes else ()), [(summary, "bold")]])


def _mebibytes(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB"
