"""Ten times the objects on both targets, and repositories of awkward shapes."""

import json
import statistics
from collections.abc import Callable, Iterable
from pathlib import Path

import yaml

from benchmarks.timing import Cost, cost_of, gitops, local, quiet_plane, told
from benchmarks.workload import write_workload
from tests.support import objects as o
from tests.support.control_plane import ControlPlane
from tests.support.kube import Kube
from tests.support.proxy import Proxy


def growth(scratch: Path, objects: int, targets: Iterable[str]) -> None:
    sizes = objects, 10 * objects
    for size in sizes:
        write_workload(scratch / str(size), size)
    for target in targets:
        measure, (few_objects, many_objects) = _on_cluster if target == "cluster" else _on_state, map(str, sizes)
        # The short run is the noisier, so it is made before the long one and twice after it.
        first = measure(scratch / few_objects, scratch / "first", False)
        large = measure(scratch / many_objects, scratch / "large", True)
        small = [first, *(measure(scratch / few_objects, scratch / f"again-{n}", False) for n in range(2))]
        for work, many, *few in zip(("first apply", "diff with no changes"), large, *small, strict=True):
            time = many.seconds / statistics.median(cost.seconds for cost in few)
            memory = many.megabytes / statistics.median(cost.megabytes for cost in few)
            ratios = f"{time:.1f} times the time and {memory:.1f} times the memory"
            against = f"{told([many])}, against {', '.join(f'{cost.seconds:.1f}' for cost in few)} s"
            print(f"{sizes[1]:,} objects, {target}, {work}: {ratios} of {sizes[0]:,}. {against}", flush=True)


def awkward(scratch: Path, more: Iterable[Path]) -> None:
    chain = (
        o.config_map(f"link-{n}", notes={"gitops/depends-on": f"ConfigMap/link-{n - 1}"} if n else None)
        for n in range(5000)
    )
    _write(scratch / "One file of 10,000 documents/all.yaml", (o.config_map(f"one-{n}") for n in range(10_000)))
    _write(scratch / "A chain of 5,000/all.yaml", chain)
    _write(scratch / "1,000 Apps/all.yaml", (o.app(f"app-{n}") for n in range(1000)))
    for n in range(1000):
        _write(scratch / f"1,000 Apps/apps/app-{n}/all.yaml", [o.config_map(f"app-{n}")])
    for number, repository in enumerate([*sorted(scratch.iterdir()), *more]):
        with quiet_plane(scratch / f"plane-{number}") as plane:
            first, again = _both(lambda verb, repository=repository, plane=plane: gitops(verb, repository, plane))
        print(f"{repository.name}: first apply {told([first])}, diff with no changes {told([again])}", flush=True)


def _on_state(repository: Path, place: Path, _: bool) -> list[Cost]:
    return _both(lambda verb: local(verb, repository, "--state", place.with_suffix(".json")))


def _on_cluster(repository: Path, place: Path, is_large: bool) -> list[Cost]:
    with quiet_plane(place.with_suffix(".plane")) as plane:
        costs = _both(lambda verb: gitops(verb, repository, plane))
        sizes = [len(json.dumps(config_map)) for config_map in Kube(plane).list("ConfigMap", "gitops-system")]
        print(
            f"Its record: {len(sizes)} ConfigMaps of up to {max(sizes):,} bytes."
            f" Its diff: {_requests(repository, plane, 'bench')} requests"
        )
        if is_large:
            _write(
                (few := repository.with_name("few")) / "all.yaml",
                (o.config_map(f"few-{n}", namespace=f"team-{n:03}") for n in range(10)),
            )
            first, again = _both(lambda verb: gitops(verb, few, plane, project="few"))
            print(
                f"Ten objects among those: first apply {told([first])}, diff {told([again])},"
                f" {_requests(few, plane, 'few')} requests"
            )
    return costs


def _requests(repository: Path, plane: ControlPlane, project: str) -> int:
    with Proxy(plane) as proxy:
        cost_of(gitops("diff", repository, plane, proxy.kubeconfig, project))
        return len(proxy.requests)


def _both(command: Callable[[str], list[str]]) -> list[Cost]:
    return [cost_of(command(verb)) for verb in ("apply", "diff")]


def _write(file: Path, manifests: Iterable[dict]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(yaml.dump_all(manifests, Dumper=yaml.CSafeDumper))
