"""A guard needs evidence to let a delete pass. What it cannot read, or can only guess, holds the delete."""

import pytest

from tests.support import objects as o
from tests.support.kube import eventually
from tests.support.proxy import Fault
from tests.support.watching import Watching
from tests.support.workspace import Folder

CM, PVC = "ConfigMap", "PersistentVolumeClaim"
PASSWORD = '{apiVersion: v1, kind: Secret, metadata: {name: password}, stringData: {p: "{{ randAlphaNum 20 }}"}}'
TEMPLATES = {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": o.claim("data")["spec"]}]}


@pytest.mark.parametrize("suffix", ["100000{}", "bcdfghkm{}"])
@pytest.mark.parametrize("renderer", ["none", "kustomize", "helm"])
def test_names_that_only_look_hashed_are_exempt_from_no_guard(state, renderer, suffix):
    def write(numbers):
        secrets = [o.secret(f"tenant-{suffix.format(f'{a}{b}')}", {"k": "v"}) for a, b in numbers]
        if renderer == "helm":
            state.chart("web", {})
        if renderer == "kustomize":
            state.kustomization("web", resources=["templates/all.yaml"])
        state.write("web/templates/all.yaml", *secrets)

    write(pairs := [(a, b) for a in "2456" for b in "24567"])
    state.apply()
    write(pairs[:1])
    assert set(state.diff("--fail-on", "delete").holds.values()) == {"MassDelete"}
    write(pairs[1:])
    state.diff("--fail-on", "delete", code=1)


@pytest.mark.parametrize("renderer", ["kustomize", "helm"])
def test_a_generators_new_hash_is_one_edit(state, renderer):
    def write(value):
        if renderer == "kustomize":
            state.kustomization("web", configMapGenerator=[{"name": "settings", "literals": [f"k={value}"]}])
        else:
            name = "settings-{{ .Values.k | sha256sum | trunc 10 }}"
            state.chart("web", {"a.yaml": o.templated(name, k=".Values.k")}, {"k": value})

    write("old")
    state.apply()
    write("new")
    changes = state.diff("--fail-on", "delete", code=0).json["changes"]
    assert len(changes) == 2 and all(change["counterpart"] for change in changes)


@pytest.mark.parametrize(
    "fault", [Fault(500), Fault(403), Fault(200, body={"error": "log in"})], ids=["500", "403", "200"]
)
def test_no_failed_read_lets_a_further_object_be_deleted(cluster, gateway, impatient, fault):
    parents = [o.config_map("parent"), o.config_map("shared")]
    cluster.set(*parents, o.claim("data"), o.config_map("plain"), o.config_map("stays"))
    cluster.apply()
    for parent, notes in (("parent", {"gitops/prune": "keep"}), ("shared", {"gitops/owner": "x:Secret/{}/shared"})):
        child = o.secret(
            parent, {}, namespace=cluster.name, notes={k: v.format(cluster.name) for k, v in notes.items()}
        )
        owner = {"apiVersion": "v1", "kind": CM, "name": parent, "uid": cluster.uid(CM, parent)}
        child["metadata"]["ownerReferences"] = [owner]
        cluster.kube.create(child)
    spec = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": "/data"},
        "persistentVolumeReclaimPolicy": "Delete",
        "claimRef": {"namespace": cluster.name, "name": "data"},
    }
    cluster.kube.create(o.manifest("v1", "PersistentVolume", cluster.name, notes={"gitops/prune": "keep"}, spec=spec))
    cluster.set(o.config_map("stays"))

    def deleted():
        ran = cluster.diff("--allow-delete", code=None)
        return {id for id, action in (ran.actions if "changes" in ran.json else {}).items() if action == "delete"}

    gateway.requests.clear()
    assert deleted() == {cluster.id(CM, "plain")}
    reads = {request.path for request in gateway.requests if request.method == "GET"}
    # Other tests leave CRDs behind. Their lists are no different from those of the built-in kinds.
    reads = sorted(path for path in reads if "example.com" not in path)
    assert any("persistentvolumes" in path for path in reads) and any("secrets" in path for path in reads)
    for path in reads if fault.status == 500 else [path for path in reads if "/api/v1" in path]:
        spoilt = gateway.spoil(lambda request, path=path: request.path == path, fault, times=1000)
        assert deleted() <= {cluster.id(CM, "plain")} and spoilt, path


def test_a_dead_api_group_holds_a_namespace_but_not_other_deletes(breakable):
    space, team = breakable, f"{breakable.name}-team"
    space.set(o.config_map("stays"), o.namespace(team), o.config_map("old"))
    space.apply()
    service = {"namespace": "default", "name": "absent"}
    spec = {"group": space.group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    spec |= {"insecureSkipTLSVerify": True, "service": service}
    space.kube.create(o.manifest("apiregistration.k8s.io/v1", "APIService", f"v1.{space.group}", spec=spec))
    space.set(o.config_map("stays"))
    eventually(lambda: space.diff().warnings("ApiGroupUnavailable"))
    assert space.apply("--allow-delete", code=1).holds == {f"Namespace/{team}": "CascadeUnknown"}
    assert space.names(CM) == {"stays"}


def database(cluster, *manifests):
    cluster.chart("db", {"password.yaml": PASSWORD})
    cluster.write("db/templates/rest.yaml", *manifests)
    cluster.set(o.app("db", {"path": "db"}), o.config_map("stays"))
    cluster.apply()
    cluster.set(o.config_map("stays"))
    cluster.configure(exclude=["db"])


MADE_BY = {
    "the chart, to be kept": ([o.claim("data", notes={"helm.sh/resource-policy": "keep"})], None, {}),
    "a StatefulSet": ([o.stateful_set("db", TEMPLATES)], "data-db-0", {}),
    "hand": (
        [o.deployment("db", pod={"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "mine"}}]})],
        "mine",
        {},
    ),
    "an operator": ([], "pg-1", {"app.kubernetes.io/instance": "db"}),
}


@pytest.mark.parametrize("maker", MADE_BY)
def test_a_generated_password_stays_as_long_as_a_claim_of_its_release(cluster, maker):
    manifests, name, labels = MADE_BY[maker]
    if name:
        claim = o.claim(name, namespace=cluster.name)
        cluster.kube.create(claim | {"metadata": claim["metadata"] | {"labels": labels}})
    database(cluster, *manifests)
    # The second run no longer has the workload that linked the claim to the release.
    for _ in range(2):
        assert cluster.apply(code=1).holds == {cluster.id("Secret", "password"): "GuardedKind"}
    cluster.kube.delete(cluster.id(PVC, name or "data"))
    eventually(lambda: not cluster.names(PVC))
    cluster.apply()
    assert not cluster.names("Secret")


def test_an_unrelated_claim_does_not_hold_a_generated_password(cluster):
    cluster.kube.create(o.claim("data-other-0", namespace=cluster.name))
    database(cluster, o.stateful_set("db", TEMPLATES))
    cluster.apply()
    assert not cluster.names("Secret")


@pytest.mark.parametrize("in_group", [False, True])
def test_a_selector_that_matches_no_cluster_deletes_nothing_without_consent(state, in_group):
    def write(tier):
        clusters = {"matchLabels": {"tier": tier}}
        app = o.app("group", {"path": "group"}, clusters=clusters) if in_group else o.app("web", clusters=clusters)
        state.set(o.cluster("eu"), o.cluster("us"), app)

    state.write("apps/web/a.yaml", o.numbered(1))
    if in_group:
        state.write("group/app.yaml", o.app("web"))
    write("prod")
    state.apply()
    write("prdo")
    assert state.apply(code=1).holds == {f"{state.id(CM, 'a')}@{name}": "NoCluster" for name in ("eu", "us")}
    assert set(state.apply("--allow-delete").actions.values()) == {"delete"}


@pytest.mark.parametrize("has_own_commit", [False, True])
def test_a_watcher_on_a_stale_clone_deletes_nothing_until_it_has_caught_up(state, tmp_path, has_own_commit):
    state.committed(o.numbered(1))
    state.git("clone", "-q", ".", (stale := Folder(tmp_path / "stale")).path)
    state.write("new.yaml", o.config_map("new"))
    state.commit()
    state.apply()
    if has_own_commit:
        stale.committed(o.numbered(2))
    for _ in range(2):  # The first watcher must not record its commit as the newest.
        with Watching(state, source=stale.path) as watch:
            watch.hears("change", id=state.id(CM, "new"), reason="OlderCommit")
    with Watching(state, source=stale.path) as watch:
        watch.hears("status", reason="OlderCommit")
        stale.git("pull", "-q", "--no-rebase", "--no-edit")
        watch.applies(stale.git("rev-parse", "HEAD"))
        assert state.names(CM) == {"a", "new"}
        stale.git("reset", "-q", "--hard", "origin/main~1")
        watch.until(lambda: state.names(CM) == {"a"})


def test_a_generated_password_stays_for_the_claim_of_a_stateful_set_that_left_earlier(cluster):
    cluster.kube.create(o.claim("data-db-0", namespace=cluster.name))
    cluster.chart("db", {"password.yaml": PASSWORD, "set.yaml": o.stateful_set("db", TEMPLATES)})
    cluster.set(o.app("db", {"path": "db"}), o.config_map("stays"))
    cluster.apply()
    cluster.remove("db/templates/set.yaml")
    assert list(cluster.apply().actions.values()) == ["delete"]
    cluster.write(
        "db/templates/password.yaml", PASSWORD.replace("{name: password}", "{name: password, labels: {a: b}}")
    )
    cluster.apply()
    cluster.set(o.config_map("stays"))
    cluster.configure(exclude=["db"])
    assert cluster.apply(code=1).holds == {cluster.id("Secret", "password"): "GuardedKind"}


def test_a_selector_typo_inside_a_group_deletes_nothing_but_a_narrower_selector_does(state):
    def select(tier):
        state.write("group/app.yaml", o.app("web", clusters={"matchLabels": {"tier": tier} if tier else {}}))

    state.set(o.cluster("eu"), o.cluster("us", {"tier": "test"}), o.app("group", {"path": "group"}, clusters={}))
    state.write("apps/web/a.yaml", o.numbered(1))
    select(None)
    state.apply()
    select("prdo")
    assert state.apply(code=1).holds == {f"{state.id(CM, 'a')}@{name}": "NoCluster" for name in ("eu", "us")}
    select("prod")
    assert state.apply().actions == {f"{state.id(CM, 'a')}@us": "delete"}
