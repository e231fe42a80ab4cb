"""How often the local prediction equals the server's dry run: python -m benchmarks.prediction MANIFESTS"""

import argparse
import tempfile
from pathlib import Path

from tests.support.control_plane import ControlPlane
from tests.support.edits import compare_predictions
from tests.support.kube import Kube


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.prediction")
    parser.add_argument("manifests", type=Path)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ControlPlane(Path(scratch, "plane"), audit=False) as plane:
        rounds = range(arguments.seed, arguments.seed + arguments.rounds)
        accepted, misses = compare_predictions(Kube(plane), arguments.manifests, Path(scratch, "repo"), rounds)
    print(*misses, sep="\n")
    print(f"The prediction equals the dry run for {accepted - len(misses)} of {accepted} edits that the server accepts")


main()
