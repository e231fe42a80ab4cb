"""Deletes that are held, and the consent that lets each go."""

import shutil

import pytest

from tests.support import objects as o
from tests.support.kube import eventually

CM, PVC = "ConfigMap", "PersistentVolumeClaim"
KEEP = {"gitops/prune": "keep"}


def many(count):
    return [o.config_map(f"c{n}") for n in range(count)]


@pytest.mark.parametrize("text", ["", "# all commented out\n", "---\n---\n"])
def test_a_source_that_renders_nothing_deletes_nothing(both, text):
    both.set(o.config_map("a"))
    both.apply()
    both.set(text)
    ran = both.apply(code=1)
    assert ran.holds == {both.id(CM, "a"): "EmptySource"} and both.names(CM) == {"a"}
    assert "--allow-delete" in ran.change(both.id(CM, "a"))["held"]["remedy"]
    both.apply("--allow-delete")
    assert both.names(CM) == set()


def test_guarded_kinds_are_held_and_all_else_goes_on(both):
    spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadOnlyMany"], "hostPath": {"path": "/data"}}
    volume = o.manifest("v1", "PersistentVolume", both.name, spec=spec)
    both.set(o.namespace(f"{both.name}-x"), o.crd(both.group), o.claim("data"), volume, *many(2))
    both.apply()
    both.set(o.config_map("c0", {"new": "1"}))
    ran = both.apply(code=1)
    assert list(ran.holds.values()) == ["GuardedKind"] * 4 and all(both.get(id) for id in ran.holds)
    assert both.names(CM) == {"c0"} and both.live(CM, "c0")["data"] == {"new": "1"}
    both.configure(allowDelete=[f"{PVC}/*", f"PersistentVolume/{both.name}"])
    assert len(both.apply(code=1).holds) == 2 and both.live(PVC, "data") is None


@pytest.mark.parametrize(("total", "left", "is_held"), [(12, 1, True), (11, 1, False), (22, 11, False), (21, 10, True)])
def test_more_than_ten_and_more_than_half_is_a_mass_delete(both, total, left, is_held):
    both.set(*many(total))
    both.apply()
    both.set(*many(left))
    ran = both.apply(code=int(is_held))
    assert set(ran.holds.values()) == ({"MassDelete"} if is_held else set())
    assert len(both.names(CM)) == (total if is_held else left)


def test_new_objects_do_not_lift_a_mass_delete_hold(both):
    both.set(*many(12))
    both.apply()
    both.set(*(o.config_map(f"new{n}") for n in range(30)))
    for _ in range(2):
        assert list(both.apply(code=1).holds.values()) == ["MassDelete"] * 12


@pytest.mark.parametrize("in_git", [False, True])
@pytest.mark.parametrize("subpath", ["web", "web/a.yaml"])
def test_a_run_on_a_subfolder_of_the_source_deletes_nothing_of_the_rest(both, subpath, in_git):
    both.write("web/a.yaml", o.config_map("a"))
    both.write("db/b.yaml", o.config_map("b"))
    if in_git:
        both.commit()
    both.apply()
    both.write("web/a.yaml", o.config_map("a", {"new": "1"}))
    for _ in range(2):
        assert both.apply(source=both.path / subpath, code=1).holds == {both.id(CM, "b"): "OtherSource"}
    both.assert_in_sync()
    both.remove("db/b.yaml")
    assert both.apply().actions == {both.id(CM, "b"): "delete"}


def test_another_clone_is_the_same_source_and_another_repository_is_not(both, tmp_path, folder):
    both.set(*many(3))
    both.commit()
    both.apply()
    folder.set(*many(1))
    folder.commit("Another history")
    assert set(both.diff(source=folder.path).holds.values()) == {"OtherSource"}
    both.set(*many(2))
    both.commit()
    shutil.copytree(both.path, tmp_path / "clone")
    assert both.apply(source=tmp_path / "clone").actions == {both.id(CM, "c2"): "delete"}


def test_a_folder_that_moved_whole_prunes_again(both):
    both.write("old/app.yaml", *many(2))
    both.apply(source=both.path / "old")
    (both.path / "old").rename(both.path / "new")
    both.apply(source=both.path / "new")
    both.write("new/app.yaml", *many(1))
    assert both.apply(source=both.path / "new").actions == {both.id(CM, "c1"): "delete"}


def test_another_default_namespace_deletes_nothing(both):
    both.set(o.config_map("a"))
    both.apply()
    ran = both.apply("-n", f"{both.name}-typo", "--create-namespace", code=1)
    assert ran.holds == {both.id(CM, "a"): "OtherNamespace"}


def test_a_file_that_stops_reading_as_manifests_deletes_nothing(both):
    both.write("a.yaml", o.config_map("a"))
    both.write("b.yaml", o.config_map("b"))
    both.apply()
    both.write("b.yaml", "some: settings\n")
    assert both.apply(code=1).holds == {both.id(CM, "b"): "FileSkipped"}


def test_a_namespace_with_wanted_objects_stays_even_with_consent(both):
    space = f"{both.name}-x"
    both.set(o.namespace(space), o.config_map("a", namespace=space))
    both.apply()
    both.set(o.config_map("a", namespace=space))
    ran = both.apply("--allow-delete", code=1)
    assert ran.holds == {f"Namespace/{space}": "CascadeToWanted"}
    assert f"ConfigMap/{space}/a" in ran.change(f"Namespace/{space}")["cascade"]


def test_a_crd_with_wanted_objects_stays_even_with_consent(both):
    both.set(o.crd(both.group), o.widget(both.group, "a"))
    both.apply()
    both.set(o.widget(both.group, "a"))
    assert list(both.apply("--allow-delete", code=1).holds.values()) == ["CascadeToWanted"]


@pytest.mark.parametrize(
    ("child", "reason"),
    [
        (lambda owner: o.config_map("child", owner=owner, notes=KEEP), "CascadeToKept"),
        (lambda owner: o.claim("child", owner=owner), "CascadeToHeld"),
    ],
)
def test_an_owner_stays_while_its_cascade_reaches_what_must_stay(both, child, reason):
    owner = o.config_map("owner")
    both.set(owner, child(owner), o.secret("stays", {}))
    both.apply()
    both.set(o.secret("stays", {}))
    for _ in range(2):
        assert both.apply(code=1).holds[both.id(CM, "owner")] == reason


def test_an_owner_of_an_unmanaged_volume_needs_consent(cluster):
    cluster.set(*many(2))
    cluster.apply()
    claim = o.claim("data", namespace=cluster.name, owner=o.config_map("c1"))
    claim["metadata"]["ownerReferences"][0]["uid"] = cluster.uid(CM, "c1")
    cluster.kube.create(claim)
    cluster.set(*many(1))
    assert cluster.apply(code=1).holds == {cluster.id(CM, "c1"): "CascadeToGuarded"}
    assert f"it takes with it: {cluster.id(PVC, 'data')}" in cluster.diff("--allow-delete", output="text").out


def test_a_namespace_that_holds_another_projects_objects_stays_even_with_consent(both):
    space, other = f"{both.name}-shared", both.beside("other")
    both.set(o.namespace(space), o.config_map("a"))
    both.apply()
    other.set(o.config_map("theirs", namespace=space))
    other.apply()
    both.set(o.config_map("a"))
    both.configure(allowDelete=["*"])
    held = both.apply("--allow-delete", code=1).change(f"Namespace/{space}")["held"]
    assert held["reason"] == "UsedByOtherProject" and other.name in held["message"] and "theirs" in held["message"]
    other.run("destroy", code=0)
    assert both.apply().actions == {f"Namespace/{space}": "delete"}


def test_a_kept_object_is_orphaned_and_can_come_back(both):
    both.set(o.config_map("a"), o.claim("data", notes=KEEP))
    both.apply()
    uid = both.uid(PVC, "data")
    both.set(o.config_map("a"))
    assert both.apply("--allow-delete").actions == {both.id(PVC, "data"): "release"}
    assert "gitops/owner" not in both.live(PVC, "data")["metadata"]["annotations"]
    both.assert_in_sync()
    both.set(o.config_map("a"), o.claim("data"))
    assert both.apply().change(both.id(PVC, "data"))["adopted"] and both.uid(PVC, "data") == uid


def test_keep_is_read_from_the_live_object(cluster):
    cluster.set(*many(2))
    cluster.apply()
    cluster.kube.kubectl("-n", cluster.name, "annotate", "configmap/c1", "gitops/prune=keep")
    cluster.set(*many(1))
    assert cluster.apply().actions == {cluster.id(CM, "c1"): "release"} and cluster.live(CM, "c1")


def test_create_only_never_overwrites(both):
    notes = {"gitops/create-only": "true"}
    both.set(o.config_map("a", {"x": "1"}, notes=notes))
    both.apply()
    both.set(o.config_map("a", {"x": "2"}, notes=notes))
    both.assert_in_sync()
    assert both.apply().actions == {} and both.live(CM, "a")["data"] == {"x": "1"}


def test_a_create_only_object_that_was_there_first_is_never_ours_to_delete(cluster):
    cluster.kube.create(o.config_map("a", {"theirs": "1"}, namespace=cluster.name))
    cluster.set(o.config_map("a", notes={"gitops/create-only": "true"}), o.config_map("b"))
    cluster.apply()
    cluster.run("destroy", code=0)
    assert cluster.live(CM, "a")["data"] == {"theirs": "1"}


def test_a_child_with_a_copy_of_our_annotations_is_never_pruned(cluster):
    cluster.set(*many(2))
    cluster.apply()
    notes = cluster.live(CM, "c1")["metadata"]["annotations"]
    cluster.kube.create(o.config_map("child", namespace=cluster.name, notes=notes))
    cluster.kube.create(o.secret("c1", {}, namespace=cluster.name, notes=notes))
    cluster.run("destroy", code=0)
    assert cluster.names(CM) == {"child"} and cluster.live("Secret", "c1")


@pytest.mark.parametrize("copies_mark", [False, True])
def test_an_object_that_someone_recreated_under_our_name_stays(cluster, copies_mark):
    cluster.set(*many(2))
    cluster.apply()
    notes = cluster.live(CM, "c1")["metadata"]["annotations"] if copies_mark else None
    cluster.kube.delete(cluster.id(CM, "c1"))
    cluster.kube.create(o.config_map("c1", namespace=cluster.name, notes=notes))
    uid = cluster.live(CM, "c1")["metadata"]["uid"]
    cluster.set(*many(1))
    ran = cluster.apply(code=int(copies_mark))
    assert cluster.live(CM, "c1")["metadata"]["uid"] == uid
    assert ran.holds == ({cluster.id(CM, "c1"): "Recreated"} if copies_mark else {})
    assert len(ran.warnings("NotOurs")) == (0 if copies_mark else 1)


@pytest.mark.parametrize("meddling", ["recreate", "keep", "adopt"])
def test_an_object_that_is_claimed_between_plan_and_delete_stays(cluster, proxy, meddling):
    id = cluster.id(CM, "c1")

    def meddle(request):
        if request.method == "DELETE" and request.path.endswith("/c1"):
            proxy.rule = lambda _: None
            if meddling == "recreate":
                cluster.kube.delete(id)
                cluster.kube.create(o.config_map("c1", namespace=cluster.name))
            else:
                notes = KEEP if meddling == "keep" else {"gitops/owner": f"other:{id}"}
                cluster.kube.patch(id, {"metadata": {"annotations": notes}})

    cluster.set(*many(2))
    cluster.apply()
    cluster.set(*many(1))
    proxy.rule = meddle
    cluster.apply(code=None)
    cluster.apply()
    assert cluster.live(CM, "c1")


def test_a_stuck_finalizer_times_out_by_name_and_its_operator_stays(cluster):
    widget = o.widget(cluster.group, "a")
    widget_id = cluster.id(f"Widget.{cluster.group}", "a")
    cluster.set(o.deployment("operator"), o.crd(cluster.group), widget, o.config_map("stays"))
    cluster.apply()
    cluster.kube.patch(widget_id, {"metadata": {"finalizers": ["example.com/clean-up"]}})
    cluster.set(o.config_map("stays"))
    for _ in range(2):
        ran = cluster.apply("--allow-delete", "--timeout", "0.5s", code=1)
        assert "example.com/clean-up" in ran.err and sorted(ran.results.values()) == ["failed", "skipped", "skipped"]
        assert cluster.live("Deployment.apps", "operator")
    assert cluster.get(widget_id)["metadata"]["finalizers"] == ["example.com/clean-up"]
    cluster.kube.patch(widget_id, {"metadata": {"finalizers": None}})
    assert list(cluster.apply("--allow-delete").results.values()) == ["done", "done"]


def test_a_pruned_job_takes_its_pods(cluster):
    cluster.set(o.job("once"), o.config_map("stays"))
    cluster.apply()
    (pod,) = eventually(lambda: cluster.names("Pod"))
    cluster.set(o.config_map("stays"))
    assert cluster.apply().change(cluster.id("Job.batch", "once"))["cascade"] == [cluster.id("Pod", pod)]
    assert eventually(lambda: not cluster.names("Pod"))


def test_what_a_controller_would_delete_with_it_is_a_cascade_too(cluster):
    spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/absent"}}
    spec |= {"persistentVolumeReclaimPolicy": "Delete", "claimRef": {"namespace": cluster.name, "name": "data"}}
    account = {"kubernetes.io/service-account.name": "robot"}
    followers = [
        o.manifest("v1", "PersistentVolume", cluster.name, spec=spec),
        o.secret("token", {}, notes=account, type="kubernetes.io/service-account-token"),
        o.manifest("v1", "Endpoints", "db"),
    ]
    cluster.set(
        o.claim("data"), o.manifest("v1", "ServiceAccount", "robot"), o.service("db", {"selector": {}}), *followers
    )
    cluster.apply()
    cluster.set(*followers)
    assert list(cluster.diff("--allow-delete").holds.values()) == ["CascadeToWanted"] * 3


def test_a_namespace_that_holds_another_projects_inventory_stays(cluster):
    space, other = f"{cluster.name}-records", cluster.beside("other")
    cluster.set(o.namespace(space), o.config_map("a"))
    cluster.apply()
    other.set(o.config_map("theirs", namespace=cluster.name))
    other.apply("--record-namespace", space)
    cluster.set(o.config_map("a"))
    assert list(cluster.apply("--allow-delete", code=1).holds.values()) == ["UsedByOtherProject"]


@pytest.mark.parametrize(
    "slip",
    [
        lambda text: text.replace("---\n", ""),
        lambda text: text.replace("apps/v1", "apps.k8s.io/v1"),
        lambda text: text.replace("apps/v1", "extensions/v1beta1"),
        lambda text: text.replace("stringData:\n  key: s3cret", "  stringData:\n    key: s3cret"),
    ],
)
def test_an_editing_mistake_is_an_error(both, slip):
    path = both.set(o.deployment("web"), o.secret("db", {"key": "s3cret"}))
    both.apply()
    path.write_text(slip(path.read_text()))
    ran = both.apply(code=2)
    assert ran.json["errors"][0]["source"].startswith("app.yaml:") and "s3cret" not in ran.out


@pytest.mark.parametrize("ttl", [0, 1])
def test_a_failed_job_that_its_ttl_removed_is_not_done(cluster, ttl):
    job = o.job("migrate", {"activeDeadlineSeconds": 1, "ttlSecondsAfterFinished": ttl})
    cluster.set(job, o.config_map("app", notes={"gitops/depends-on": "Job.batch/migrate"}))
    assert cluster.apply(code=1).results[cluster.id(CM, "app")] == "skipped"
    eventually(lambda: not cluster.live("Job.batch", "migrate"))
    assert cluster.diff().actions[cluster.id("Job.batch", "migrate")] == "create"
