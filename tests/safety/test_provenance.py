"""The wrong cluster, and the wrong commit."""

import pytest

from tests.support import objects as o
from tests.support.workspace import Folder, run


def test_a_context_that_leads_elsewhere_is_refused(cluster, members):
    other = members["a"]
    cluster.set(o.config_map("a"))
    run("init", cluster.path, *cluster.flags, code=0)
    cluster.apply()
    cluster.kubeconfig = other.plane.kubeconfig
    assert cluster.apply("--create-namespace", code=2).json["errors"][0]["reason"] == "WrongCluster"
    assert other.get(f"Namespace/{cluster.name}") is None

    # An inventory that was copied from another cluster, as by a restore, is refused too.
    cluster.remove("gitops.yaml")
    record = cluster.get(f"ConfigMap/gitops-system/gitops.{cluster.name}")
    other.apply(o.namespace("gitops-system"), "a-restore")
    other.create(record | {"metadata": {key: record["metadata"][key] for key in ("name", "namespace", "labels")}})
    assert cluster.apply("--create-namespace", code=2).json["errors"][0]["reason"] == "WrongCluster"
    cluster.apply("--create-namespace", "--adopt")
    cluster.assert_in_sync()


def test_an_ancestor_of_the_recorded_commit_needs_consent(both):
    both.set(o.config_map("a"))
    old = both.commit()
    both.set(o.config_map("a"), o.config_map("b"))
    both.commit()
    both.apply()
    assert both.diff("--ref", old).warnings("OlderCommit")
    assert "--allow-older" in both.apply("--ref", old, code=2).err and both.live("ConfigMap", "b")
    both.apply("--ref", old, "--allow-older")
    assert both.names("ConfigMap") == {"a"}


@pytest.mark.parametrize("depth", [[], ["--depth=1"]])
def test_a_stale_clone_that_has_never_seen_the_recorded_commit_cannot_undo_it(either, tmp_path, depth):
    either.set(o.config_map("a"))
    either.commit()
    either.git("clone", "-q", f"file://{either.path}", tmp_path / "laptop")
    either.set(o.config_map("a"), o.config_map("b"))
    either.commit()
    either.git("clone", "-q", *depth, f"file://{either.path}", tmp_path / "ci")
    either.apply(source=tmp_path / "ci")
    Folder(tmp_path / "laptop").set(o.config_map("a", {"edited": "1"}))
    assert either.apply(source=tmp_path / "laptop", code=2).json["errors"][0]["reason"] == "OlderCommit"


def test_a_newer_commit_that_changed_no_object_is_not_undone_either(either):
    either.set(o.config_map("a"))
    old = either.commit()
    either.apply()
    either.set(o.config_map("a", {"new": "1"}))
    either.commit()
    either.apply()
    either.write("README.md", "Words\n")
    either.commit()
    either.apply()
    either.apply("--ref", old, code=2)
