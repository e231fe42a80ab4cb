"""Installs each chart with Helm and with gitops, and compares the live objects."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import yaml

from benchmarks.live_objects import LiveObjects, differences
from tests.support import programs
from tests.support.control_plane import ControlPlane

_TIMEOUT = "20s"
# What the values change sets, wherever the chart's values.yaml has an empty mapping with one of these names.
_EDITS = {
    "podAnnotations": {"example.com/edited": "yes"},
    "podLabels": {"edited": "yes"},
    "annotations": {"example.com/edited": "yes"},
    "resources": {"requests": {"cpu": "50m"}},
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.charts")
    parser.add_argument(
        "folders", type=Path, nargs="+", help="charts, or folders of them, with dependencies in charts/"
    )
    parser.add_argument("--helm", choices=("3", "4"), default="4")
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
            is_installed, faults = _compare(chart, f"chart-{number}", theirs, ours, Path(scratch, "values.json"))
            installed, agreed = installed + is_installed, agreed + (is_installed and not faults)
            verdict = "Helm fails" if not is_installed else "differs" if faults else "agrees"
            print(f"{chart.name}: {verdict}", *faults[:8], sep="\n    ", flush=True)
            theirs.clear()
            ours.clear()
    print(f"{agreed} of the {installed} charts that Helm installs agree. Helm fails on {len(charts) - installed}.")


def _compare(
    chart: Path, namespace: str, theirs: LiveObjects, ours: LiveObjects, values: Path
) -> tuple[bool, list[str]]:
    """Whether Helm installs the chart, and what differs after the install or after a change of values."""
    shared = ["--values", str(values), "--namespace", namespace, "--create-namespace"]
    helm = ["helm", "upgrade", "--install", "demo", str(chart), *shared, "--timeout", _TIMEOUT]
    helm += ["--kubeconfig", str(theirs.plane.kubeconfig)]
    flags = [str(chart), *shared, "--release-name", "demo", "--project", namespace, "--offline"]
    flags += ["--context", "test", "--kubeconfig", str(ours.plane.kubeconfig)]
    gitops = [sys.executable, "-m", "gitops"]
    defaults = yaml.safe_load(file.read_bytes()) if (file := chart / "values.yaml").exists() else {}
    for step, edits in (("install", {}), ("upgrade", dict(_edits(defaults)))):
        values.write_text(json.dumps(edits))
        with ThreadPoolExecutor() as pool:
            helm_error, error = pool.map(_run, (helm, [*gitops, "apply", *flags, "--timeout", _TIMEOUT]))
        if helm_error:
            return step != "install", [] if step != "install" else [helm_error[:200]]
        if error := error or _run([*gitops, "diff", *flags, "--refresh"]):
            return True, [f"{step}: {error}"]
        if found := [f"{step}: {text}" for text in differences(theirs.snapshot(), ours.snapshot())]:
            return True, found
    return True, []


def _edits(values: Any) -> Iterator[tuple[str, Any]]:
    for key, value in values.items() if isinstance(values, dict) else ():
        if edit := _EDITS.get(key) if value == {} else dict(_edits(value)):
            yield key, edit


def _run(command: list[str]) -> str:
    """The end of the output if the command fails."""
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    return " ".join((done.stdout + done.stderr).split())[-700:] if done.returncode else ""


main()
