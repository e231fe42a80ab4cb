"""What both targets do alike."""

import base64

import pytest

from tests.support import objects as o
from tests.support.kube import eventually

DEPLOYMENT, CONFIG_MAP = "Deployment.apps", "ConfigMap"


def test_create_update_and_prune(both):
    both.set(o.config_map("a"), o.config_map("b"), o.deployment("web"))
    assert both.diff().json["summary"] == {
        "create": 3,
        "update": 0,
        "replace": 0,
        "delete": 0,
        "run": 0,
        "hold": 0,
        "unchanged": 0,
    }
    assert both.names(CONFIG_MAP) == set()
    both.apply()
    both.assert_in_sync()
    both.set(o.config_map("a"), o.deployment("web", container={"image": "app:2"}))
    planned = both.diff()
    assert planned.actions == {both.id(DEPLOYMENT, "web"): "update", both.id(CONFIG_MAP, "b"): "delete"}
    assert planned.fields(both.id(DEPLOYMENT, "web")) == {
        "spec.template.spec.containers[app].image": ("app:1", "app:2")
    }
    assert both.apply().actions == planned.actions
    assert both.names(CONFIG_MAP) == {"a"}
    both.assert_in_sync()


def test_a_field_that_leaves_git_goes(both):
    both.set(o.config_map("a", {"x": "1", "z": "2"}))
    both.apply()
    both.set(o.config_map("a", {"x": "1"}))
    assert both.apply().fields(both.id(CONFIG_MAP, "a")) == {"data.z": ("2", None)}
    assert both.live(CONFIG_MAP, "a")["data"] == {"x": "1"}


def test_a_moved_file_changes_nothing(both):
    both.set(o.config_map("a"))
    both.apply()
    both.remove("app.yaml")
    both.write("elsewhere/a.yml", o.config_map("a"))
    both.assert_in_sync()


@pytest.mark.parametrize("typo", ["app/v1", "apps/v2", "v1", "apps", "apps/V1", "apps.v1"])
def test_a_misspelt_api_version_is_an_error_and_prunes_nothing(both, typo):
    both.set(o.deployment("web"), o.config_map("a"))
    both.apply()
    both.set("# web\n", o.deployment("web") | {"apiVersion": typo})
    (error,) = both.apply("--allow-delete", code=2).json["errors"]
    assert error["source"] == "app.yaml:3"
    assert both.live(DEPLOYMENT, "web") and both.live(CONFIG_MAP, "a")


def test_a_misspelt_custom_type_is_an_error_and_prunes_nothing(both):
    if both.kube:
        both.kube.create(o.crd(both.group))
        both.kube.path(both.id(f"Widget.{both.group}", "a"))
    both.set(o.widget(both.group, "a"))
    both.apply()
    for typo in ({"apiVersion": f"{both.group.replace('example', 'exmaple')}/v1"}, {"kind": "Widgt"}):
        both.set(o.widget(both.group, "a") | typo)
        assert both.apply(code=2).json["errors"][0]["reason"] == "UnknownKind"
    assert both.live(f"Widget.{both.group}", "a")


def test_a_custom_object_before_its_namespace_and_its_crd_works_every_time(both):
    for attempt in range(4):
        group, space = f"g{attempt}.{both.group}", f"{both.name}-{attempt}"
        both.write(f"{attempt}.yaml", o.widget(group, "a", namespace=space), o.namespace(space), o.crd(group))
        assert list(both.apply().results.values()) == ["done"] * 3
    both.assert_in_sync()


def test_a_crd_and_its_objects_change_together(both):
    def schema(*names):
        return {"type": "object", "properties": {name: {"type": "integer"} for name in names}}

    both.set(o.crd(both.group, spec=schema("size")), o.widget(both.group, "a"))
    both.apply()
    wider = o.crd(both.group, spec=schema("size", "weight"), versions=("v1", "v2"))
    both.set(wider, o.widget(both.group, "a", {"size": 1, "weight": 2}, version="v2"))
    assert both.diff().fields(both.id(f"Widget.{both.group}", "a"))["spec.weight"] == (None, 2)
    both.apply()
    both.assert_in_sync()


def test_another_spelling_of_a_quantity_is_no_change_except_as_text(both):
    def version(cpu, memory):
        container = {"resources": {"requests": {"cpu": cpu, "memory": memory}}}
        claims = [
            {
                "metadata": {"name": "data"},
                "spec": o.claim("x", {"resources": {"requests": {"storage": memory}}})["spec"],
            }
        ]
        return o.stateful_set("db", {"volumeClaimTemplates": claims}, container=container)

    both.set(version("2000m", "2048Mi"), o.config_map("a", {"cpu": "2000m"}))
    both.apply()
    both.assert_in_sync()
    both.set(version(2, "2Gi"), o.config_map("a", {"cpu": "2"}))
    assert both.apply().actions == {both.id(CONFIG_MAP, "a"): "update"}


def test_a_new_api_version_keeps_the_object(both):
    kind = "HorizontalPodAutoscaler.autoscaling"
    both.set(o.autoscaler("web", "v1"))
    both.apply()
    uid = both.uid(kind, "web")
    both.set(o.autoscaler("web", "v2"))
    assert set(both.apply().actions.values()) <= {"update"}
    assert both.uid(kind, "web") == uid
    both.assert_in_sync()


def test_an_owner_reference_gets_its_uid_and_follows_a_new_owner(both):
    owner = o.config_map("owner")
    both.set(o.config_map("child", owner=owner), owner)
    both.apply()
    assert both.live(CONFIG_MAP, "child")["metadata"]["ownerReferences"][0]["uid"] == both.uid(CONFIG_MAP, "owner")
    both.assert_in_sync()
    successor = o.config_map("successor")
    both.set(o.config_map("child", owner=successor), successor)
    both.apply()
    assert both.live(CONFIG_MAP, "child")["metadata"]["ownerReferences"][0]["uid"] == both.uid(CONFIG_MAP, "successor")
    assert both.names(CONFIG_MAP) == {"child", "successor"}


def test_deletes_run_in_reverse_by_the_recorded_edges(both):
    first = o.config_map("first")
    second = o.deployment("second", container=o.reads("first"))
    third = o.config_map("third", notes={"gitops/depends-on": "Deployment.apps/second"})
    both.set(first, second, third, o.secret("stays", {}))
    both.apply()
    both.set(o.secret("stays", {}))
    done = [line.rpartition("/")[2] for line in both.apply().err.splitlines() if "] deleted" in line]
    assert done == ["third", "second", "first"]


def test_no_prune_keeps_the_entry_for_later(both):
    both.set(o.config_map("a"), o.config_map("b"))
    both.apply()
    both.set(o.config_map("a", {"new": "1"}))
    assert both.apply("--no-prune").warnings("NotPruned") and both.names(CONFIG_MAP) == {"a", "b"}
    assert both.apply().actions == {both.id(CONFIG_MAP, "b"): "delete"}


def test_destroy_needs_no_manifests_and_spares_other_projects(both):
    other = both.beside("other")
    other.set(o.config_map("theirs", namespace=both.name))
    other.apply()
    both.set(*(o.config_map(f"c{n}") for n in range(12)), o.claim("data"))
    both.apply()
    both.set("broken: [")
    assert both.run("destroy", code=1).holds == {both.id("PersistentVolumeClaim", "data"): "GuardedKind"}
    assert both.names(CONFIG_MAP) == {"theirs"}
    both.run("destroy", "--allow-delete", code=0)
    assert both.run("destroy", code=0).actions == {}
    assert not both.kube or both.get(f"ConfigMap/gitops-system/gitops.{both.name}") is None


def test_a_renamed_secret_key_goes_and_no_value_is_shown_or_stored(both, tmp_path):
    copy = {"example.com/backup": "was first-s3cret"}
    both.set(o.secret("db", {"old": "first-s3cret", "same": "third-s3cret"}, notes=copy))
    shown = [both.diff(), both.apply(), both.run("render"), both.run("render", output="text")]
    both.set(o.secret("db", {"new": "second-s3cret", "same": "fourth-s3cret"}))
    shown += [text := both.diff(output="text"), both.diff(), both.apply()]
    assert all(line in text.out for line in ("data.old: removed", "data.new: added", "data.same: changed"))
    assert both.live("Secret", "db")["data"].keys() == {"new", "same"}
    everything = "".join(ran.out + ran.err for ran in shown) + (both.state.read_text() if both.state else "")
    for value in ("first", "second", "third", "fourth"):
        assert "s3cret" not in everything and base64.b64encode(f"{value}-s3cret".encode()).decode() not in everything
    both.assert_in_sync()


def test_an_owners_deletion_takes_the_children_that_no_project_has(both):
    owner = o.config_map("owner")
    both.set(owner, o.config_map("stays"))
    both.apply()
    other = both.beside("other")
    other.set(o.config_map("child", namespace=both.name, owner=owner, notes={"gitops/prune": "keep"}))
    other.apply()
    other.run("destroy", code=0)
    both.set(o.config_map("stays"))
    both.configure(allowDelete=[both.id(CONFIG_MAP, "child")])
    assert both.apply().change(both.id(CONFIG_MAP, "owner"))["cascade"] == [both.id(CONFIG_MAP, "child")]
    assert eventually(lambda: both.names(CONFIG_MAP) == {"stays"})
