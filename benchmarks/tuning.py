"""What each optimisation gains: the same command with it and without it, in turns."""

import sys
from pathlib import Path

from benchmarks.timing import Cost, compare, cost_of, gitops, local, quiet_plane
from benchmarks.workload import write_workload

_SAMPLES = 11
# The code that switches each one off, by the work that it is for.
_FOR_APPLY = {
    "the raw pool": "from gitops.targets.cluster import client; client.open_raw_pool = lambda *_: None",
}
_FOR_COLD_DIFF = {
    "the parallel parser": "from gitops.sources import parallel; parallel.spare_cores = lambda: 0",
}
_FOR_WARM_DIFF = {
    "the garbage collector's settings": "import gc; gc.set_threshold = gc.disable = lambda *_: None",
    "the exit without cleanup": "cli._exit_quickly = lambda _: None",
    "the parse cache": "from gitops.project import project; project.ParseCache = lambda _: None",
}


def gains(scratch: Path, objects: int, rounds: int) -> None:
    write_workload(repository := scratch / "repo", objects)
    applies: dict[str, list[Cost]] = {name: [] for name in ("", *_FOR_APPLY)}
    for number in range(rounds):
        for name, costs in applies.items():
            with quiet_plane(scratch / f"plane-{number}-{bool(name)}") as plane:
                costs.append(cost_of(_after(_FOR_APPLY.get(name, ""), gitops("apply", repository, plane))))
    for name in _FOR_APPLY:
        compare("First apply", applies[""], applies[name], f"without {name}")

    cost_of(local("apply", repository), cache=(cache := scratch / "cache"))
    _compare_diffs("an empty cache", repository, _FOR_COLD_DIFF, None)
    _compare_diffs("a warm cache", repository, _FOR_WARM_DIFF, cache)


def _compare_diffs(title: str, repository: Path, switches: dict[str, str], cache: Path | None) -> None:
    diffs: dict[str, list[Cost]] = {name: [] for name in ("", *switches)}
    for _ in range(_SAMPLES):
        for name, costs in diffs.items():
            costs.append(cost_of(_after(switches.get(name, ""), local("diff", repository)), cache=cache))
    for name in switches:
        compare(f"Diff with no changes on a state file, {title}", diffs[""], diffs[name], f"without {name}")


def _after(code: str, command: list[str]) -> list[str]:
    program = f"import gitops.cli.main as cli\n{code}\ncli.main()"
    return [sys.executable, "-c", program, *command[len(local()) :]]
