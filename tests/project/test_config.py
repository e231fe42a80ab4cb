import pytest

from tests.support import objects as o
from tests.support.workspace import run


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("project: shop\nnamspace: shop\n", 2, "Did you mean namespace?"),
        ("project: Shop\n", 1, "lower-case"),
        ("context: 12\n", 1, "Put it in quotes"),
        ("context: a\nstate: b\n", 2, "not both"),
        ("exclude: docs\n", 1, "list"),
        ("ignore:\n  - id: '*'\n    path: [a]\n", 3, "Did you mean paths?"),
        ("ignore:\n  - {id: '*', paths: [/spec/replicas]}\n", 2, "spec.replicas"),
        ("notify: [{url: x, format: irc}]\n", 1, "json or slack"),
        ("- project\n", 1, "mapping"),
        ("project: a\nproject: b\n", 2, "twice"),
        ("project: [\n", 1, "invalid YAML"),
    ],
)
def test_a_mistake_is_named_with_its_line(folder, text, line, message):
    folder.write("gitops.yaml", text)
    error = run("diff", folder.path, code=2).err
    assert f"gitops.yaml:{line}: " in error and message in error


def test_the_nearest_file_applies_paths_start_at_its_folder_and_flags_win(folder):
    folder.configure(namespace="shop", state="var/state.json", exclude=["apps/web/draft.yaml"])
    folder.write("apps/web/a.yaml", o.config_map("a"))
    folder.write("apps/web/draft.yaml", "kind: [")
    for arguments in ([folder.path / "apps/web"], [folder.path, "--path", "apps/web"]):
        (change,) = run("diff", *arguments, "-o", "json", code=1).json["changes"]
        assert (change["id"], change["source"]) == ("ConfigMap/shop/a", "apps/web/a.yaml:1")
    assert "No cluster" not in run("apply", folder.path, code=0).err and (folder.path / "var/state.json").exists()
    assert "ConfigMap/other/a" in run("diff", folder.path, "-n", "other", code=1).out


def test_nothing_above_the_git_top_level_is_read(folder):
    (folder.path.parent / "gitops.yaml").write_text("broken: [")
    folder.set(o.config_map("a"))
    folder.commit()
    assert "ConfigMap/default/a" in run("diff", folder.path, code=1).out


def test_init_remembers_its_flags_and_overwrites_nothing(cluster, monkeypatch):
    cluster.set(o.config_map("a"))
    run("init", cluster.path, *cluster.flags, code=0)
    text = (cluster.path / "gitops.yaml").read_text()
    assert "exists already" in run("init", cluster.path, code=2).err
    assert (cluster.path / "gitops.yaml").read_text() == text
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))
    run("apply", cluster.path, code=0)
    assert cluster.live("ConfigMap", "a")


def test_a_cluster_needs_a_project_and_is_never_the_default(cluster, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))
    cluster.set(o.config_map("a", namespace=cluster.name))
    assert "--project" in run("apply", cluster.path, "--cluster", code=2).err
    assert "No cluster was changed" in run("apply", cluster.path, code=0).err.splitlines()[-1]
    assert cluster.names("ConfigMap") == set()
