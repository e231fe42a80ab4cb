"""python -m benchmarks.fleet: 20 Apps on 25 and on 100 clusters, with the state file standing in for them."""

import json
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import cost_of
from benchmarks.workload import SERVICE
from tests.support.programs import program

APPS, REGIONS = 20, 4


def write_fleet(root: Path, clusters: int) -> None:
    """Half of the Apps are charts, with values that differ by region. The other half are plain manifests."""
    declared = []
    for number in range(clusters):
        spec = {"context": f"c{number}", "values": {"region": f"r{number % REGIONS}"}}
        declared.append({"kind": "Cluster", "metadata": {"name": f"c{number}"}, "spec": spec})
    for number in range(APPS):
        name = f"app{number}"
        spec, text = {"source": {"path": name}, "clusters": {}}, SERVICE.format(team="shop", name=name)
        (root / name / "templates").mkdir(parents=True)
        if number % 2:
            (root / name / "Chart.yaml").write_text(f"apiVersion: v2\nname: {name}\nversion: 1.0.0\n")
            spec["values"], text = {"region": "${cluster.values.region}"}, text.replace("info", "{{ .Values.region }}")
        (root / name / "templates/all.yaml").write_text(text)
        declared.append({"kind": "App", "metadata": {"name": name}, "spec": spec})
    (root / "fleet.yaml").write_text(
        "\n---\n".join(json.dumps({"apiVersion": "gitops/v1", **manifest}) for manifest in declared)
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch, seconds = Path(name), {}
        (shim := scratch / "helm").write_text(
            f'#!/bin/sh\necho >> "{scratch}/renders"\nexec "{program("helm")}" "$@"\n'
        )
        shim.chmod(0o755)
        os.environ["PATH"] = f"{scratch}{os.pathsep}{os.environ['PATH']}"
        for clusters in (25, 100):
            write_fleet(root := scratch / str(clusters), clusters)
            for verb in ("apply", "diff"):
                (scratch / "renders").write_text("")
                cost = cost_of([sys.executable, "-m", "gitops", verb, str(root)])
                seconds[verb, clusters], renders = cost.seconds, len((scratch / "renders").read_text())
                print(
                    f"{verb}, {clusters * APPS} instances: {cost.seconds:.1f} s, {cost.megabytes:.0f} MB, "
                    f"{renders} runs of Helm for {APPS // 2 * REGIONS} distinct inputs"
                )
        for verb in ("apply", "diff"):
            print(f"{verb}: 4 times the instances take {seconds[verb, 100] / seconds[verb, 25]:.1f} times as long")


if __name__ == "__main__":
    main()
