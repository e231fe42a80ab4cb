import json

from tests.support import objects as o
from tests.support.fleet import PROD, kubeconfig
from tests.support.watching import Watching

CM = "ConfigMap"
A, B = o.cluster("a", {"tier": "prod", "ring": "canary"}), o.cluster("b")


def push(space, clusters, *objects, **spec):
    space.write("clusters.yaml", *clusters)
    space.write("apps/web/a.yaml", *(objects or [o.numbered(1)]))
    return space.committed(o.app("web", clusters=PROD, **spec))


def value(fleet, cluster):
    return fleet.on(cluster).get("a", {}).get("data", {}).get("v")


def test_clusters_come_change_their_names_and_go(fleet):
    push(fleet, [A])
    with Watching(fleet) as watch:
        watch.until(lambda: value(fleet, "a") == "1")
        push(fleet, [A, B], o.numbered(2))
        watch.until(lambda: value(fleet, "a") == value(fleet, "b") == "2")
        push(fleet, [A, o.cluster("renamed", context="b")], o.numbered(2))
        watch.hears("status", app="web", cluster="renamed", phase="Ready")
        assert not watch.said("change", action="delete")
        push(fleet, [A], o.numbered(2))
        watch.hears("change", action="delete", id=f"{fleet.id(CM, 'a')}@renamed")
        watch.until(lambda: not fleet.on("b"))
    fleet.assert_in_sync()


def test_drift_is_repaired_beside_a_dead_cluster_which_its_group_names(real):
    real.write("clusters.yaml", A, o.cluster("dead"))
    real.write("platform/apps.yaml", o.app("web", clusters=PROD))
    real.write("apps/web/a.yaml", o.numbered(1))
    real.committed(o.app("platform", {"path": "platform"}))
    with Watching(real) as watch:
        watch.hears("status", cluster="a", phase="Ready")
        real.kubes["a"].delete(real.id(CM, "a"))
        watch.hears("drift", id=f"{real.id(CM, 'a')}@a", repaired=True)
        assert "web@dead" in watch.hears("status", app="platform", phase="Error")["message"]
        real.point(dead=real.kubes["b"].plane)
        real.write("clusters.yaml", A, B)
        real.commit()
        watch.hears("status", app="platform", phase="Ready")


def test_a_changed_kubeconfig_secret_gives_a_new_client(real):
    def access(token):
        config = kubeconfig({"x": real.kubes["a"].plane})
        config["users"][0]["user"]["token"] = token
        return {"kubeconfig": json.dumps(config)}

    real.kube.create(o.secret("access", access("wrong"), namespace=real.name))
    push(real, [o.cluster("a", secretRef="access")])
    with Watching(real, "--interval", "1h") as watch:
        assert "401" in watch.hears("error", cluster="a")["message"]
        real.kube.patch(real.id("Secret", "access"), {"stringData": access(real.kubes["a"].plane.token)})
        watch.until(lambda: value(real, "a") == "1")


def test_a_rollout_goes_on_when_the_canary_is_healthy_even_on_another_shard(real):
    steps = [{"matchLabels": {"ring": "canary"}}]
    push(real, [A, B], o.numbered(1), o.deployment("web"), rollout=steps)
    with Watching(real, "--shard", "0/2") as first, Watching(real, "--shard", "gitops-1/2") as second:
        second.until(lambda: any("stopped at a" in event["message"] for event in second.said("status", cluster="b")))
        first.until(lambda: real.kubes["a"].get(real.id("Deployment.apps", "web")))
        assert not real.on("b")
        real.kubes["a"].patch(
            real.id("Deployment.apps", "web"), {"status": {"observedGeneration": 1}}, subresource="status"
        )
        second.hears("status", cluster="b", phase="Ready")
        assert {event["cluster"] for event in first.said("change")} == {"a"}
        assert {event["cluster"] for event in second.said("change")} == {"b"}


def test_changing_the_number_of_shards_deletes_nothing(real):
    push(real, [A, B])
    with Watching(real, "--shard", "0/1") as whole:
        whole.until(lambda: value(real, "a") and value(real, "b"))
    with Watching(real, "--shard", "1/3") as part:
        push(real, [A, B], o.numbered(2))
        part.until(lambda: value(real, "b") == "2")
        assert value(real, "a") == "1" and not part.said("change", action="delete")


def test_a_watcher_lets_go_of_a_forgotten_cluster_and_of_its_group(real):
    real.write("own.yaml", o.config_map("own"))
    real.write("clusters.yaml", B)
    real.write("platform/apps.yaml", o.app("web", clusters=PROD), o.config_map("shared"))
    real.write("apps/web/a.yaml", o.numbered(1))
    real.committed(o.app("platform", {"path": "platform"}))
    real.apply()
    real.point(b="https://127.0.0.1:1")
    for name in ("clusters.yaml", "app.yaml", "platform/apps.yaml", "apps/web/a.yaml"):
        real.remove(name)
    real.commit()
    with Watching(real, "--interval", "0.3s") as watch:
        watch.hears("status", app="web", cluster="b", phase="Deleting")
        assert "shared" in real.names(CM)
        real.forget("b")
        watch.until(lambda: real.names(CM) == {"own"} and not real.record("", "app-platform"))


def test_owners_add_packages_at_once_and_git_wins(real):
    real.write("clusters.yaml", A)
    real.write("platform/apps.yaml", o.catalog(), o.app("dns", {"package": {"catalog": "main", "name": "dns"}}))
    holds = {"dns": "dns", "logs": "logs", "greedy": "dns"}
    real.write(
        "catalog/catalog.yaml",
        {"packages": {name: {"versions": {"1.0.0": {"source": {"path": name}}}} for name in holds}},
    )
    for name, held in holds.items():
        real.write(f"catalog/{name}/a.yaml", o.config_map(held, {"from": name}))
    real.committed(o.app("platform", {"path": "platform"}, clusters=PROD, extraPackagesFrom="extras"))
    kube, id = real.kubes["a"], real.id(CM, "extras")
    with Watching(real, "--interval", "1h") as watch:
        watch.hears("status", app="dns", phase="Ready")
        kube.create(o.config_map("extras", {"packages.yaml": "[logs, dns, greedy, nosuch]"}, namespace=real.name))
        watch.hears("status", app="logs", phase="Ready")
        assert "dns, greedy, logs" in watch.hears("status", app="nosuch", phase="Error")["message"].replace(
            "dns, logs, greedy", "dns, greedy, logs"
        )
        assert watch.hears("status", app="greedy", phase="Error") and real.on("a")["dns"]["data"] == {"from": "dns"}
        kube.patch(id, {"data": {"packages.yaml": "- {name: logs, source: {path: x}}"}})
        watch.hears("status", app="Extras/platform", phase="Error")
        assert "logs" in real.on("a")
        kube.delete(id)
        watch.until(lambda: set(real.on("a")) == {"dns"})


def test_an_app_that_moves_is_deleted_only_once_it_has_arrived(fleet):
    elsewhere = o.cluster("b", {"tier": "test"})
    push(fleet, [A, elsewhere])
    with Watching(fleet) as watch:
        watch.hears("status", cluster="a", phase="Ready")
        moved = [o.cluster("a", {"tier": "test"}), B]
        push(fleet, moved, values={"size": "${cluster.values.size}"})
        watch.hears("change", reason="StillNeeded")
        assert fleet.on("a")
        push(fleet, moved)
        watch.until(lambda: fleet.on("b") and not fleet.on("a"))
