"""What each optimisation gains: the same command with it and without it, in turns."""

import sys
from pathlib import Path

from benchmarks.timing import Cost, compare, cost_of, gitops, local, quiet_plane
from benchmarks.workload import write_workload

_SAMPLES = 7
# The code that switches each one off.
_WITHOUT = {
    "the garbage collector's settings": "import gc; gc.set_threshold = gc.disable = lambda *_: None",
    "the exit without cleanup": "cli._exit_quickly = lambda _: None",
    "the write pool": "from gitops.targets.cluster import client; client.open_write_pool = lambda *_: None",
}


def gains(scratch: Path, objects: int, rounds: int) -> None:
    write_workload(repository := scratch / "repo", objects)
    *for_diffs, for_writes = _WITHOUT
    applies: dict[str, list[Cost]] = {"": [], for_writes: []}
    for number in range(rounds):
        for name, costs in applies.items():
            with quiet_plane(scratch / f"plane-{number}-{bool(name)}") as plane:
                costs.append(cost_of(_without(name, gitops("apply", repository, plane))))
    compare("First apply", applies[""], applies[for_writes], f"without {for_writes}")

    cost_of(local("apply", repository), cache=(cache := scratch / "cache"))
    diffs: dict[str, list[Cost]] = {name: [] for name in ("", *for_diffs)}
    for _ in range(_SAMPLES):
        for name, costs in diffs.items():
            costs.append(cost_of(_without(name, local("diff", repository)), cache=cache))
    for name in for_diffs:
        compare("Diff with no changes on a state file", diffs[""], diffs[name], f"without {name}")


def _without(name: str, command: list[str]) -> list[str]:
    program = f"import gitops.cli.main as cli\n{_WITHOUT.get(name, '')}\ncli.main()"
    return [sys.executable, "-c", program, *command[len(local()) :]]
