"""The same Apps with and without an account and limits each.

python -m benchmarks.tenants [--tenants 50] [--rounds 3]
"""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.timing import Cost, compare, cost_of, gitops, quiet_plane
from tests.support import objects as o
from tests.support import programs
from tests.support.tenants import rights
from tests.support.workspace import Folder

WORK = ("First apply", "Diff with no changes", "Apply of one edit in each")


def write_repository(repo: Folder, tenants: int, is_limited: bool, image: str = "app:1") -> None:
    for name in (f"team-{number}" for number in range(tenants)):
        limits = {"serviceAccount": f"{name}/deployer", "allow": {"namespaces": [name]}} if is_limited else {}
        app = o.app(name, {"path": f"teams/{name}"}, namespace=name, **limits)
        repo.write(f"platform/{name}.yaml", o.namespace(name), *rights(name), app)
        workloads = [o.deployment("web", container={"image": image}), o.deployment("worker"), o.service("web")]
        settings = [o.config_map(f"settings-{number}") for number in range(6)]
        repo.write(f"teams/{name}/all.yaml", *workloads, *settings, o.secret("login", {"password": "example"}))


def one_round(top: Path, tenants: int, is_limited: bool) -> list[Cost]:
    write_repository(repo := Folder(top / "repo"), tenants, is_limited)
    with quiet_plane(top / "plane") as plane:
        costs = [cost_of(gitops(verb, repo.path, plane)) for verb in ("apply", "diff")]
        write_repository(repo, tenants, is_limited, "app:2")
        return [*costs, cost_of(gitops("apply", repo.path, plane))]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tenants")
    parser.add_argument("--tenants", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    os.environ["PATH"] = f"{programs.folder()}{os.pathsep}{os.environ['PATH']}"
    rounds: dict[bool, list[list[Cost]]] = {True: [], False: []}
    for is_limited in (True, False) * given.rounds:
        with tempfile.TemporaryDirectory() as scratch:
            rounds[is_limited].append(one_round(Path(scratch), given.tenants, is_limited))
    for index, work in enumerate(WORK):
        ours, plain = ([costs[index] for costs in rounds[side]] for side in (True, False))
        compare(work, ours, plain, "without tenants", as_slowness=True)


if __name__ == "__main__":
    main()
