"""What newcomers get wrong, and the next step that each error shows."""

import pytest

from tests.support import objects as o
from tests.support.workspace import run


def test_a_command_from_above_a_clusters_project_does_not_fall_back_to_a_state_file(folder):
    folder.write("repo/a.yaml", o.config_map("a"))
    folder.write("repo/gitops.yaml", {"project": "shop", "context": "prod"})
    assert "repo/gitops.yaml is for the context prod" in run("pause", "cm/a", folder.path, code=2).err
    assert not (folder.path / ".gitops").exists()
    run("diff", folder.path, "--state", folder.path / "state.json", code=1)


@pytest.mark.parametrize(
    ("settings", "hint"),
    [
        ({"ignore": [{"id": "deploy/web", "paths": ["spec.replicas"]}]}, "Deployment.apps/shop/web"),
        ({"ignore": [{"id": "Deployment/shop/*", "paths": ["spec.replicas"]}]}, "Deployment.apps/shop/*"),
        ({"allowDelete": ["namespace/old"]}, "Namespace/old"),
    ],
)
def test_an_id_that_could_match_nothing_is_refused(state, settings, hint):
    state.configure(**settings)
    assert state.diff(code=2).err.endswith(f"such as {hint}\n")


def test_apply_warns_of_what_its_deletes_break(both):
    reader = o.deployment("web", container=o.reads("settings"))
    both.set(reader, o.config_map("settings"))
    both.apply()
    both.set(reader)
    assert [warning["id"] for warning in both.apply().warnings("DanglingReference")] == [
        both.id("Deployment.apps", "web")
    ]


def test_the_servers_complaints_about_types_and_fields_are_put_plainly(cluster):
    cluster.set(o.config_map("a", {"port": 8080}), o.deployment("web", {"replcas": 2}))
    for ran in (cluster.diff("--create-namespace", code=2), cluster.apply(code=1)):
        assert "data.port must be a string. Put it in quotes." in ran.err and "Did you mean replicas?" in ran.err


def test_init_offers_apps_in_a_project_that_has_its_settings(folder):
    folder.configure(project="shop")
    folder.write("base/a.yaml", o.config_map("a"))
    folder.kustomization("base", resources=["a.yaml"])
    for name in ("dev", "prod"):
        folder.kustomization(name, resources=["../base"])
    assert "apps.yaml" in run("init", folder.path, code=0).out
    assert "exists already" in run("init", folder.path, code=2).err


def test_init_tells_how_to_keep_what_was_tried_under_the_folders_name(folder):
    folder.set(o.config_map("a"))
    run("apply", folder.path, code=0)
    assert "--adopt" in run("init", folder.path, "--project", "shop", code=0).out


def test_each_mistake_is_answered_with_the_next_step(folder, monkeypatch):
    monkeypatch.chdir(folder.path)
    monkeypatch.setenv("KUBECONFIG", "nowhere")
    assert "no manifests" in run("diff", code=0).err and "no manifests" in run("status", code=0).out
    for flag in ("--dry-run", "--dry-run=server"):
        assert "run: gitops diff" in run("apply", flag, code=2).err
    assert "deploy/web?" in run("why", "deploy", "web", code=2).err
    assert "Set KUBECONFIG" in run("diff", "--context", "prod", "--project", "shop", code=2).err
    folder.committed(o.config_map("a"))
    assert "It has main." in run("diff", "--base", "master", code=2).err
