"""`gitops init`."""

from __future__ import annotations

import os
import sys
from collections import Counter
from itertools import count
from pathlib import Path
from typing import Any

from gitops.cli.run import Run, running
from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.errors import UsageError
from gitops.options import Options
from gitops.project.loader import open_project
from gitops.project.scaffold import offer_apps, other_projects, write_config
from gitops.readers.conversion import convert
from gitops.readers.entry_point import root_of
from gitops.readers.health_checks import lua_scripts
from gitops.readers.root_finder import render_deploy_trees
from gitops.report.terminal import write_lines
from gitops.sources.scan import CONFIG_NAMES
from gitops.sources.yaml_writer import as_yaml


def init(source: str, origin: str | None, **given: Any) -> None:
    with running("text") as run:
        if origin:
            _convert(source, origin, Options(**given), run)
            return
        options, folder = Options(**given), Path(source, given["path"] or "")
        is_configured = any(os.path.lexists(folder / name) for name in CONFIG_NAMES)
        if options.entry_point is not None:
            root_of(open_project(source, options, run))
            lines, apps = [f"Wrote {write_config(source, options)}."], None
        elif is_configured and (apps := offer_apps(folder)):
            lines = []
        else:
            lines = [f"Wrote {write_config(source, options)}.", *other_projects(folder)]
            apps = offer_apps(folder)
        if apps:
            lines.append(f"Wrote {apps}, with an App for each overlay or chart. Choose one there.")
        write_lines(sys.stdout, [[(line, "")] for line in (*lines, f"Next: gitops diff {folder}")])


def _convert(source: str, origin: str, options: Options, run: Run) -> None:
    project = open_project(source, replace(options, ref=None), run)
    file = Path(source, options.path or "", "gitops-apps.yaml")
    if os.path.lexists(file):
        raise UsageError(f"{file} exists already, and was left as it is.")
    trees, group = render_deploy_trees(project), "fluxcd" if origin == "flux" else "argoproj"
    if not any(node.id and group in node.id.group for tree in trees for node in tree.nodes.values()):
        tool = "Flux" if origin == "flux" else "Argo CD"
        raise UsageError(f"{source} has no objects of {tool} that deploy anything.")
    if project.config.entry_point is not None:
        raise UsageError("gitops.yaml names an entry point. Move it away, convert, and copy your other settings back.")
    conversion = convert(trees, project.scan)
    path = write_config(source, replace(options, entry_point=None), conversion.exclude)
    documents = [
        *project.scan.documents,
        *(each for tree in trees for node in tree.nodes.values() for each in node.documents),
    ]
    try:
        _write_scripts(path, {folder: script for folder, (script, _) in lua_scripts(documents).items()})
        file.write_text("---\n".join(map(as_yaml, conversion.declared)), encoding="utf-8")
    except OSError as error:
        raise UsageError(f"{error.filename} cannot be written: {error.strerror}.") from None
    counts = Counter(manifest["kind"] for manifest in conversion.declared)
    lines = [
        f"Wrote {path}, and {file} with {counts['App']} Apps and {counts['Cluster']} Clusters.",
        *conversion.lost,
    ]
    if kept := [each["metadata"]["name"] for each in conversion.declared if each["spec"].get("prune") is False]:
        lines.append(f"These Apps have prune: false, since they did not prune before: {listed(kept, 10)}.")
    lines += (
        ["Give each Cluster its kubeconfig context."]
        if any("context" in each["spec"] for each in conversion.declared)
        else []
    )
    write_lines(sys.stdout, [[(line, "")] for line in (*lines, f"Next: gitops diff {path.parent}")])


def _write_scripts(config: Path, scripts: dict[str, str]) -> None:
    if not scripts:
        return
    top = next(name for name in (f"health{n or ''}" for n in count()) if not os.path.lexists(config.parent / name))
    for folder, script in scripts.items():
        (path := config.parent / top / folder).mkdir(parents=True, exist_ok=True)
        (path / "health.lua").write_text(script, encoding="utf-8")
    with config.open("a", encoding="utf-8") as stream:
        stream.write(f"\n{as_yaml({'health': {'lua': top}})}")
