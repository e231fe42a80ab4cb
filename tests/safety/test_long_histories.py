"""Seeded histories of commits, drift, kills and cache faults, under a real watcher and across a fleet."""

import random

import pytest

from tests.support import effort
from tests.support import objects as o
from tests.support.crashes import failing
from tests.support.faults import CACHE_FAULTS
from tests.support.fleet import Fleet
from tests.support.watching import LEASE_DURATION, Watching

CANARY = "canary-4711"
# A killed watcher's Lease expires sooner than usual.
QUICK = {LEASE_DURATION: 3}


def edit(rng, wanted):
    """Adds, changes or removes one object. The first is never removed, as an empty source holds its deletes."""
    name = rng.choice("abcde")
    if name in wanted and name != "a" and rng.random() < 0.4:
        del wanted[name]
    else:
        wanted[name] = rng.randrange(1000)


def manifests(wanted):
    return [
        o.secret("login", {"password": f"{CANARY}-{wanted['a']}"}),
        *(o.numbered(n, name) for name, n in wanted.items()),
    ]


def values(found):
    return {name: int(live["data"]["v"]) for name, live in found.items() if "v" in live["data"]}


@pytest.mark.parametrize("seed", range(1, 1 + effort.times(1)))
def test_a_watcher_converges_after_any_history(cluster, tmp_path, seed):
    rng, wanted, uids, shown = random.Random(seed), {"a": 0}, {}, []
    cluster.kube.create(o.config_map("stranger", namespace=cluster.name))
    cluster.committed(*manifests(wanted))

    def live():
        return {found["metadata"]["name"]: found for found in cluster.kube.list("ConfigMap", cluster.name)}

    for _ in range(3):
        with Watching(cluster, "--interval", "0.2s", source=cluster.path.as_uri(), replacing=QUICK) as watch:
            for _ in range(4):
                watch.until(lambda: values(live()) == wanted)
                found = {name: manifest["metadata"]["uid"] for name, manifest in live().items()}
                assert "stranger" in found and uids.items() <= found.items()
                rng.choice(list(CACHE_FAULTS.values()))(tmp_path / "cache")
                cluster.kube.delete(cluster.id("ConfigMap", drifted := rng.choice(sorted(wanted))))
                if rng.random() < 0.3:
                    cluster.committed("kind: [")
                edit(rng, wanted)
                cluster.committed(*manifests(wanted))
                uids = {name: uid for name, uid in found.items() if name in wanted and name != drifted}
            if rng.random() < 0.5:
                watch.until(lambda: values(live()) == wanted)
            watch.process.kill()
            watch.process.wait()
        shown += [watch.events, watch.errors]
    with Watching(cluster, source=cluster.path.as_uri(), replacing=QUICK) as watch:
        watch.applies(cluster.git("rev-parse", "HEAD"))
    shown.append(cluster.run("destroy", code=0, source=cluster.path.as_uri()))
    assert cluster.names("ConfigMap") == {"stranger"} and not cluster.names("Secret")
    assert CANARY not in str(shown)


@pytest.mark.parametrize("seed", range(4))
def test_a_fleet_converges_after_any_history(state, tmp_path, seed):
    fleet, rng, wanted, uids, shown = Fleet(state, {}), random.Random(seed), {"a": 0}, {}, []
    tiers = {"eu": "prod", "us": "prod", "lab": "test"}
    for _ in range(12):
        edit(rng, wanted)
        tiers[rng.choice(["us", "lab"])] = rng.choice(["prod", "test"])
        placed = [name for name, tier in tiers.items() if tier == "prod"]
        uids = {key: uid for key, uid in uids.items() if key[0] in placed and key[1] in wanted}
        state.write("apps/web/all.yaml", *manifests(wanted))
        clusters = (o.cluster(name, {"tier": tier}) for name, tier in tiers.items())
        state.committed(*clusters, o.app("web", clusters={"matchLabels": {"tier": "prod"}}))
        rng.choice(list(CACHE_FAULTS.values()))(tmp_path / "cache")
        with failing(rng.randrange(1, 45), rng.random() < 0.5, rng.random() < 0.5):
            shown.append(state.apply("--allow-delete", source=state.path.as_uri(), code=None))
        assert all(fleet.on(cluster)[name]["metadata"]["uid"] == uid for (cluster, name), uid in uids.items())
        if rng.random() < 0.5:
            shown.append(state.apply("--allow-delete", source=state.path.as_uri()))
            assert {name: values(fleet.on(name)) for name in tiers} == {n: wanted if n in placed else {} for n in tiers}
            uids = {(c, name): live["metadata"]["uid"] for c in placed for name, live in fleet.on(c).items()}
    shown.append(state.run("destroy", "--allow-delete", code=0, source=state.path.as_uri()))
    assert not any(fleet.on(name, kind) for name in tiers for kind in ("ConfigMap", "Secret"))
    assert CANARY not in str(shown) + state.state.read_text()
