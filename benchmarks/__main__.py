"""python -m benchmarks [PART...]. See docs/performance.md."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import rivals, shapes, tuning

PARTS = {
    "local": lambda scratch, given: rivals.with_no_cluster(scratch, given.objects),
    "cluster": lambda scratch, given: rivals.on_a_cluster(scratch, given.objects, given.rounds, given.commits),
    "latency": lambda scratch, given: rivals.from_afar(scratch, given.rounds),
    "shapes": lambda scratch, given: shapes.awkward(scratch, given.also),
    "tuning": lambda scratch, given: tuning.gains(scratch, given.objects, given.rounds),
    "large-state": lambda scratch, given: shapes.growth(scratch, given.objects, ["state"]),
    "large-cluster": lambda scratch, given: shapes.growth(scratch, given.objects, ["cluster"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--objects", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=2, help="of each first apply")
    parser.add_argument("--commits", type=int, default=0, help="over which to measure a watcher's memory")
    parser.add_argument(
        "--also", type=Path, action="append", default=[], help="a folder of manifests, as one more shape"
    )
    given = parser.parse_args()
    if unknown := set(given.parts) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)}")
    for part in given.parts or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[part](Path(scratch), given)


main()
