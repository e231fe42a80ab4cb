"""python -m benchmarks [--objects N] [--commits N]"""

import argparse
import tempfile
from pathlib import Path

from benchmarks import watch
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
    parser.add_argument("--commits", type=int, default=2000, help="over which memory is measured")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        write_workload(repository := scratch / "repo", arguments.objects)
        with quiet_plane(scratch / "theirs") as plane:
            theirs = [cost_of(kubectl(verb, repository, plane)) for verb in ("apply", "diff")]
        with quiet_plane(scratch / "ours") as plane:
            compare("First apply", cost_of(gitops("apply", repository, plane)), theirs[0])
            compare("Diff with no changes", cost_of(gitops("diff", repository, plane)), theirs[1])
            watch.measure(repository, plane, theirs[0].seconds, arguments.commits)


main()
