"""Installs and upgrades each chart with Helm and with gitops, and compares the live objects."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from benchmarks.live_objects import Field, LiveObjects, Snapshot, differences, fields
from gitops.model import ObjectId
from gitops.sources.manifests import read_output
from tests.support import programs
from tests.support.control_plane import ControlPlane

_TIMEOUT = "20s"
# What the values change sets, wherever the chart's values.yaml has an empty mapping with one of these names.
_EDITS = {
    "podAnnotations": {"example.com/edited": "yes"},
    "resources": {"requests": {"cpu": "50m"}},
}
# The upgrade also switches these on, where they are off, so that it adds objects.
_FEATURES = ("serviceBindings", "metrics", "ingress", "networkPolicy", "pdb", "podDisruptionBudget")


class _Verdict(NamedTuple):
    is_installed: bool
    faults: list[str]
    random: int = 0  # The fields that differ between two renders.
    added: int = 0  # The objects that the upgrade adds.


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.charts")
    parser.add_argument(
        "folders", type=Path, nargs="+", help="charts, or folders of them, with dependencies in charts/"
    )
    parser.add_argument("--helm", choices=("3", "4"), default="4")
    parser.add_argument("--adopt", action="store_true", help="let Helm install both, and gitops adopt one")
    arguments = parser.parse_args()
    found = (
        file for folder in arguments.folders for file in (*folder.glob("Chart.yaml"), *folder.glob("*/Chart.yaml"))
    )
    charts = sorted(file.parent.resolve() for file in found)
    tools = programs.helm_folder(arguments.helm)
    os.environ["PATH"] = f"{tools}{os.pathsep}{os.environ['PATH']}"
    agreed = installed = 0
    with (
        tempfile.TemporaryDirectory() as scratch,
        ControlPlane(Path(scratch, "helm"), controllers=False, audit=False) as helm_plane,
        ControlPlane(Path(scratch, "gitops"), controllers=False, audit=False) as gitops_plane,
        LiveObjects(helm_plane) as theirs,
        LiveObjects(gitops_plane) as ours,
    ):
        os.environ["XDG_CACHE_HOME"] = f"{scratch}/cache"
        for number, chart in enumerate(charts):
            found = _compare(chart, f"chart-{number}", theirs, ours, Path(scratch, "values.json"), arguments.adopt)
            installed, agreed = installed + found.is_installed, agreed + (found.is_installed and not found.faults)
            verdict = "Helm fails" if not found.is_installed else "differs" if found.faults else "agrees"
            counts = f"{found.random} random fields, {found.added} objects added"
            print(f"{chart.name}: {verdict} ({counts})", *found.faults[:8], sep="\n    ", flush=True)
            theirs.clear()
            ours.clear()
    print(f"{agreed} of the {installed} charts that Helm installs agree. Helm fails on {len(charts) - installed}.")


def _compare(
    chart: Path, namespace: str, theirs: LiveObjects, ours: LiveObjects, values: Path, adopts: bool
) -> _Verdict:
    shared = ["--values", str(values), "--namespace", namespace, "--create-namespace"]
    helm = ["helm", "upgrade", "--install", "demo", str(chart), *shared, "--timeout", _TIMEOUT]
    helm += ["--kubeconfig"]
    flags = [str(chart), *shared, "--release-name", "demo", "--project", namespace, "--offline"]
    flags += ["--context", "test", "--kubeconfig", str(ours.plane.kubeconfig)]
    gitops = [sys.executable, "-m", "gitops"]
    defaults = yaml.safe_load(file.read_bytes()) if (file := chart / "values.yaml").exists() else {}
    apply = [*gitops, "apply", *flags, "--timeout", _TIMEOUT]
    random, before, passwords = set[Field](), Snapshot(), dict[Field, str]()
    for step, edits in (("install", {}), ("upgrade", dict(_edits(defaults)))):
        values.write_text(json.dumps(edits))
        is_adoption = adopts and step == "install"
        commands = [*helm, str(theirs.plane.kubeconfig)], [*helm, str(ours.plane.kubeconfig)] if is_adoption else apply
        with ThreadPoolExecutor() as pool:
            helm_error, error = pool.map(_run, commands)
        if helm_error:
            return _Verdict(False, [f"{step}: {helm_error[:300]}"])
        if is_adoption:
            installed = ours.snapshot()
            error = error or _run([*apply, "--adopt"]) or "; ".join(differences(installed, ours.snapshot(), ()))
        if error := error or _run([*gitops, "diff", *flags, "--refresh"]):
            return _Verdict(True, [f"{step}: {error}"])
        random |= _random_fields(chart, shared[:4])
        snapshot, live = theirs.snapshot(), ours.snapshot()
        faults, now = list(differences(snapshot, live, random)), fields(live)
        faults += [f"{' '.join(field)} was not kept" for field, text in passwords.items() if now.get(field) != text]
        if faults or before:
            return _Verdict(True, [f"{step}: {text}" for text in faults], len(random), len(snapshot.keys() - before))
        before = snapshot
        passwords = {field: now[field] for field in random & now.keys() if field[0] == "Secret"}
        passwords = {
            field: text for field, text in passwords.items() if field[2].startswith("data") and "\n" not in text
        }
    return _Verdict(True, [])


def _random_fields(chart: Path, flags: list[str]) -> set[Field]:
    """Those that differ between two runs of `helm template`, a second apart."""
    renders = []
    for _ in range(2):
        time.sleep(len(renders))
        text = subprocess.run(["helm", "template", "demo", chart, *flags], capture_output=True).stdout
        documents = read_output([("", text)]).documents
        renders.append(fields({ObjectId.of(manifest): manifest for manifest, _ in documents}))
    return {field for field, text in renders[0].items() if renders[1].get(field) != text}


def _edits(values: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    for key, value in values.items() if isinstance(values, dict) else ():
        edit = _EDITS.get(key) if value == {} else dict(_edits(value, depth + 1))
        if key in _FEATURES and depth == 0 and isinstance(value, dict):
            edit = (edit or {}) | {switch: True for switch in ("enabled", "create") if value.get(switch) is False}
        if key in ("extraDeploy", "extraObjects") and depth == 0 and value == []:
            edit = [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "added"}}]
        if edit:
            yield key, edit


def _run(command: list[str]) -> str:
    """The end of the output if the command fails."""
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    return " ".join((done.stdout + done.stderr).split())[-700:] if done.returncode else ""


main()
