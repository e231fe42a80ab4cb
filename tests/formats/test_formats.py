"""What an earlier release stored still opens, whole. The samples beside this file are never rewritten."""

import json
import shutil
import threading
from contextlib import closing
from pathlib import Path

import pytest

from gitops.assets.publication import load_publications
from gitops.inventory.cluster_records import CLUSTER_RECORDS
from gitops.inventory.overrides import load_overrides
from gitops.targets.cluster.kubeconfig import find_access
from gitops.targets.cluster.target import ClusterTarget
from tests.support import objects as o
from tests.support import releases as r
from tests.support.workspace import Folder, Workspace, run

WEB = "ConfigMap/default/web"


@pytest.fixture(params=["1"])
def sample(request, tmp_path):
    return Folder(shutil.copytree(Path(__file__).parent / request.param, tmp_path / "sample"))


def test_a_state_file(sample):
    flags = [sample.path / "repo", "--state", sample.path / "state.json", "-o", "json"]
    assert run("diff", *flags, "--refresh", code=0).json["summary"]["unchanged"] == 2
    sample.write("repo/apps/web/web.yaml", o.config_map("new"))
    assert run("apply", *flags, code=0).actions[WEB] == "delete"


def test_a_saved_plan(sample):
    """It was made after this very edit."""
    path = sample.path / "repo/apps/web/web.yaml"
    path.write_text(path.read_text().replace("light", "dark"))
    flags = [sample.path / "repo", "--state", sample.path / "state.json", "-o", "json"]
    assert run("apply", *flags, "--plan", sample.path / "plan.json", code=0).results[WEB] == "done"


def test_records_in_a_cluster(sample, kube):
    kube.create(o.namespace("formats"))
    for record in json.loads((sample.path / "records.json").read_text()):
        kube.create(record)
    kube.create(o.config_map("web", namespace="default", notes={"gitops/owner": f"sample:{WEB}"}))
    flags = [sample.path / "repo", "--kubeconfig", kube.plane.kubeconfig, "--record-namespace", "formats", "-o", "json"]
    assert "another cluster" in run("destroy", *flags, code=2).err
    assert run("destroy", *flags, "--adopt", "--allow-delete", code=0).actions == {WEB: "delete"}


def test_seats_publications_and_pauses(sample):
    flags = [sample.path / "fleet/repo", "--state", sample.path / "fleet/state.json", "-o", "json"]
    assert "a hotfix" in run("diff", *flags, code=0).warnings("Paused")[0]["message"]
    run("resume", "web", *flags, code=0)
    gone = run("destroy", *flags, "--allow-delete", "--yes", code=0).actions
    assert gone == {f"{WEB}@eu": "delete", "Asset.gitops/docs": "delete"}


def test_seats_publications_and_pauses_in_a_cluster(sample, kube):
    kube.create(o.namespace("notes"))
    for note in json.loads((sample.path / "fleet/notes.json").read_text()):
        kube.create(note)
    access = find_access(None, str(kube.plane.kubeconfig))
    with closing(ClusterTarget(access, "notes", 1, 10, threading.Event())) as target:
        [seat] = map(CLUSTER_RECORDS.decode, target.load_notes("sample", "cluster"))
        assert [str(app_ref.key) for app_ref in seat.app_refs] == ["web@eu"] and list(seat.addresses) == ["eu"]
        assert list(load_publications(target, "sample")["docs"].files) == ["index.txt"]
        assert [(pause.app, pause.reason) for pause in load_overrides(target, "sample").pauses] == [("web", "a hotfix")]


def test_a_stored_release_is_used_as_it_is_and_keeps_its_password_in_an_upgrade(kube, tmp_path):
    sample = Path(__file__).parent / "1/release"
    space = Workspace(tmp_path / "repo", "format-1", kube)
    kube.create(o.namespace(space.name))
    kube.create(json.loads((sample / "secret.json").read_text()))
    space.apply("--release-name", "db", source=sample / "chart")
    assert r.history(space, "db") == [(1, "deployed")]
    space.apply("--release-name", "db", "--values", space.write("new.yaml", {"host": "new"}), source=sample / "chart")
    assert r.secret_data(space, "login")["url"] == "db://shop:AQ1uBjKx7RW7vpDytT4u@new"
