"""Beside kubectl and the bare loop. Each first apply gets a new control plane, and the tools take turns."""

import shutil
import sys
from pathlib import Path

from benchmarks import watch
from benchmarks.latency import far_away
from benchmarks.timing import Cost, compare, cost_of, gitops, kubectl, local, quiet_plane
from benchmarks.workload import git, write_workload

_BARE = [sys.executable, str(Path(__file__).with_name("bare.py"))]
_SAMPLES = 5


def on_a_cluster(scratch: Path, objects: int, rounds: int, commits: int) -> None:
    write_workload(repository := scratch / "repo", objects)
    ours, theirs, bare, their_diffs, cold, warm = (list[Cost]() for _ in range(6))
    for number in range(rounds):
        with quiet_plane(scratch / f"kubectl-{number}") as plane:
            theirs.append(cost_of(kubectl("apply", repository, plane)))
            their_diffs.append(cost_of(kubectl("diff", repository, plane)))
        with quiet_plane(scratch / f"bare-{number}") as plane:
            bare.append(cost_of([*_BARE, str(repository), str(plane.kubeconfig)]))
        with quiet_plane(scratch / f"gitops-{number}") as plane:
            ours.append(cost_of(gitops("apply", repository, plane), cache=(cache := scratch / f"cache-{number}")))
            cold += [cost_of(gitops("diff", repository, plane)) for _ in range(3)]
            warm += [cost_of(gitops("diff", repository, plane), cache=cache) for _ in range(3)]
            if number == rounds - 1:
                compare("First apply", ours, theirs, "kubectl")
                compare("First apply", ours, bare, "the bare loop", as_slowness=True)
                compare("Diff with no changes, empty cache", cold, their_diffs, "kubectl")
                compare("Diff with no changes, warm cache", warm, their_diffs, "kubectl")
                watch.measure(repository, plane, theirs, commits)


def from_afar(scratch: Path, rounds: int) -> None:
    write_workload(repository := scratch / "repo", 1000)
    costs: dict[object, list[Cost]] = {kubectl: [], gitops: []}
    for number in range(rounds):
        for tool in (kubectl, gitops):
            with quiet_plane(scratch / f"{tool.__name__}-{number}") as plane, far_away(plane, 0.02) as kubeconfig:
                costs[tool].append(cost_of(tool("apply", repository, plane, kubeconfig)))
    compare("First apply of 1,000 objects, 20 ms away", costs[gitops], costs[kubectl], "kubectl")


def with_no_cluster(scratch: Path, objects: int) -> None:
    write_workload(repository := scratch / "repo", objects)
    git(repository, "checkout", "-qb", "change")
    file = next(repository.glob("*/svc-*.yaml"))
    file.write_text(file.read_text().replace(":1.0.0", ":1.0.1"))
    git(repository, "commit", "-qam", "Change one file")
    review = local("diff", repository, "--base", "main")
    ours, theirs = zip(
        *((cost_of(review, 1), cost_of([*_BARE, str(repository)])) for _ in range(_SAMPLES)), strict=True
    )
    compare("diff --base with one file changed", ours, theirs, "one libyaml parse", as_slowness=True)

    example = shutil.copytree(
        Path(__file__).parents[1] / "examples/repo", scratch / "example", ignore=shutil.ignore_patterns(".gitops")
    )
    cost_of(local("apply", example))
    pairs = (
        (cost_of(local("diff", example)), cost_of([sys.executable, "-c", "import yaml"])) for _ in range(4 * _SAMPLES)
    )
    ours, theirs = zip(*pairs, strict=True)
    compare("Diff of examples/repo", ours, theirs, "import yaml", as_slowness=True)
