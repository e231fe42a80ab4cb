"""python -m benchmarks [--objects N]"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.timing import Cost, cost_of, gitops, kubectl, quiet_plane
from benchmarks.workload import write_workload


def compare(work: str, ours: Cost, theirs: Cost) -> None:
    print(
        f"{work}: {theirs.seconds / ours.seconds:.1f} times as fast as kubectl "
        f"({ours.seconds:.2f} s and {ours.megabytes:.0f} MB, "
        f"against {theirs.seconds:.1f} s and {theirs.megabytes:.0f} MB)",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("--objects", type=int, default=10_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        write_workload(repository := scratch / "repo", arguments.objects)
        costs = {}
        for tool in (kubectl, gitops):
            with quiet_plane(scratch / tool.__name__) as plane:
                costs |= {(tool, verb): cost_of(tool(verb, repository, plane)) for verb in ("apply", "diff")}
        compare("First apply", costs[gitops, "apply"], costs[kubectl, "apply"])
        compare("Diff with no changes", costs[gitops, "diff"], costs[kubectl, "diff"])


main()
