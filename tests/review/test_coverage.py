"""Every changed file gets a status, and only the change can fail a review."""

import random
import re
import shutil

import pytest

from tests.support import compat as f
from tests.support import objects as o
from tests.support.workspace import ROOT, Folder, run

A, REMOTE = "ConfigMap/shop/a", "http://127.0.0.1:1/crds.yaml"
VALUE = re.compile(r"(?<=: )[\w./-]+(?=[,}\n])")


@pytest.mark.parametrize("name", ["flux", "argocd", "fleet", "repo"])
def test_an_edit_to_any_value_of_an_example_is_shown_or_its_file_is_named(tmp_path, name):
    folder, chooser = Folder(shutil.copytree(ROOT / "examples" / name, tmp_path / name)), random.Random(16)
    f.propose(folder)
    for file in sorted(folder.path.rglob("*.yaml")):
        text, path = file.read_text(), file.relative_to(folder.path).as_posix()
        values = list(VALUE.finditer(text))
        for value in chooser.sample(values, min(2, len(values))):
            file.write_text(f"{text[: value.end()]}1{text[value.end() :]}")
            ran = f.review(folder, "--offline", code=None)
            if ran.code == 2:
                assert ran.json["errors"], (path, value[0])
            elif not ran.json["changes"]:
                (entry,) = ran.json["files"]
                assert entry["path"] == path and (entry["status"] == "rendered" or entry["message"]), (path, value[0])
                assert path in f.review(folder, "--offline", output="text", code=None).out, (path, value[0])
        file.write_text(text)


@pytest.fixture
def repo(folder):
    f.bootstrap(folder)
    folder.write("clusters/prod/a.yaml", f.kustomization("a", "./apps/a", targetNamespace="shop"))
    folder.write("apps/a/a.yaml", o.numbered(1))
    return folder


def test_each_changed_file_has_a_status(repo):
    repo.write("apps/a/old.yaml", o.config_map("old"))
    f.propose(repo)
    repo.remove("apps/a/old.yaml")
    harmless = ["README.md", ".github/workflows/ci.yaml", "terraform/main.tf", "mkdocs.yml"]
    input_like = ["helmfile.yaml", "values/prod.yaml", "apps/settings.yaml", "other/main.jsonnet"]
    for name in (*harmless, *input_like):
        repo.write(name, "a: 1\n")
    ran = f.review(repo)
    expected = dict.fromkeys(harmless, "no-effect") | dict.fromkeys(input_like, "not-read")
    assert f.statuses(ran) == expected | {"apps/a/old.yaml": "rendered"}
    for output in ("text", "markdown"):
        shown = f.review(repo, output=output).out.partition("Not read")[2]
        assert all(name in shown for name in input_like) and "README" not in shown


def test_a_layout_that_is_not_understood_is_never_no_changes(folder):
    folder.write("helmfile.yaml", {"releases": [{"name": "web", "values": ["web/values.yaml"]}]})
    folder.write("web/values.yaml", {"size": 1})
    f.propose(folder)
    folder.write("web/values.yaml", {"size": 2})
    assert f.statuses(f.review(folder, "--fail-on", "NotExpanded")) == {"web/values.yaml": "not-read"}


def test_an_exclusion_silences_a_file_only_once_it_is_in_the_base(repo):
    f.propose(repo)
    repo.configure(exclude=["apps/notes.yaml"])
    repo.write("apps/notes.yaml", {"a": 1})
    assert f.statuses(f.review(repo))["apps/notes.yaml"] == "not-read"
    repo.commit()
    repo.write("apps/notes.yaml", {"a": 2})
    assert f.statuses(run("diff", repo.path, "--base", "HEAD", "-o", "json", code=0)) == {
        "apps/notes.yaml": "no-effect"
    }


def test_only_the_files_of_an_unavailable_chart_are_not_read(repo):
    def write(number):
        repo.write("apps/a/a.yaml", o.numbered(number))
        repo.write("apps/a/patch.yaml", f.release("web", values={"n": number}))

    repo.write("apps/a/web.yaml", f.release("web"))
    repo.write("clusters/prod/charts.yaml", f.source("HelmRepository", "charts", "http://127.0.0.1:1"))
    repo.kustomization("apps/a", resources=["a.yaml", "web.yaml"], patches=[{"path": "patch.yaml"}])
    write(1)
    f.propose(repo)
    write(2)
    ran = f.review(repo, "--offline")
    assert f.statuses(ran) == {"apps/a/a.yaml": "rendered", "apps/a/patch.yaml": "not-read"}
    assert "--offline" in ran.json["files"][1]["message"]


def test_what_is_broken_elsewhere_is_one_unchecked_line(repo):
    f.bootstrap(repo, "spare")
    repo.kustomization("clusters/spare", resources=["flux-system/gotk-sync.yaml", "absent.yaml"])
    repo.write("clusters/prod/crds.yaml", f.kustomization("crds", "./crds"), f.kustomization("lost", "./nowhere"))
    repo.kustomization("crds", resources=[REMOTE])
    repo.write(
        "argo/set.yaml", f.application_set([{"scmProvider": {}}], f.application("{{name}}", {"path": "{{path}}"}))
    )
    repo.chart("needy", {"a.yaml": f.application('{{ required "a name is needed" .Values.name }}', {"path": "x"})})
    repo.write("loose/template.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Values.name }}\n")
    f.propose(repo)
    repo.write("apps/a/a.yaml", o.numbered(2))
    ran = f.review(repo, "--offline", "--fail-on", "NotExpanded", code=0)
    (warning,) = ran.json["warnings"]
    assert ran.actions == {A: "update"} and warning["reason"] == "Unchecked" and warning["message"].startswith("4 ")


def test_an_unchanged_chart_or_template_does_not_fail_a_review_of_plain_manifests(folder):
    folder.chart("needy", {"a.yaml": '{{ required "a name is needed" .Values.name }}'})
    folder.write("template.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Values.name }}\n")
    folder.write("talos.yaml", o.manifest("v1alpha1", "HostnameConfig", "node"))
    folder.kustomization("both", resources=[])
    folder.chart("both", {})
    folder.set(o.numbered(1))
    f.propose(folder)
    folder.set(o.numbered(2))
    ran = f.review(folder, "--fail-on", "NotExpanded", code=0)
    assert ran.actions == {"ConfigMap/default/a": "update"} and ran.warnings("Unchecked")[0]["message"].startswith("4 ")


def test_a_changed_template_of_another_tool_is_named_and_is_an_error_only_in_a_project(folder):
    folder.set(o.numbered(1))
    f.propose(folder)
    folder.write("roles/pool.yaml", "apiVersion: v1\nkind: ConfigMap\ndata:\n{% for a in b %}\n")
    assert f.statuses(f.review(folder)) == {"roles/pool.yaml": "not-read"}
    folder.configure(project="shop")
    assert f.review(folder, code=2).json["errors"][0]["source"].startswith("roles/pool.yaml")


def test_one_cause_is_given_once_with_a_count(repo):
    def write(number):
        releases = (f.release(f"r{n}", f"chart{n}", values={"n": number}) for n in range(9))
        repo.write("clusters/prod/all.yaml", f.source("HelmRepository", "charts", "http://127.0.0.1:1"), *releases)

    write(1)
    f.propose(repo)
    write(2)
    (warning,) = f.review(repo, "--offline").warnings("NotExpanded")
    assert "8 more" in warning["message"] and "chart1" in warning["message"]


def test_an_overlay_with_an_unreachable_remote_shows_its_own_objects(repo):
    repo.kustomization("apps/a", resources=["a.yaml", REMOTE])
    f.propose(repo)
    repo.write("apps/a/a.yaml", o.numbered(2))
    assert f.review(repo, "--fail-on", "NotExpanded", code=0).actions == {A: "update"}
    repo.kustomization("apps/a", resources=["a.yaml", REMOTE], commonAnnotations={"a": "b"})
    assert f.statuses(f.review(repo)) == {"apps/a/a.yaml": "rendered", "apps/a/kustomization.yaml": "not-read"}


def test_a_remote_that_is_unavailable_at_one_commit_deletes_nothing(repo, web):
    web.files["/v1.yaml"] = repo.write("../v1.yaml", o.claim("data")).read_bytes()
    repo.kustomization("apps/a", resources=["a.yaml", f"{web.url}/v1.yaml"])
    f.propose(repo)
    repo.kustomization("apps/a", resources=["a.yaml", f"{web.url}/v2.yaml"])
    repo.write("apps/a/a.yaml", o.numbered(2))
    ran = f.review(repo)
    assert ran.actions == {A: "update"} and "v2.yaml" in f.not_expanded(ran)["a"]


def test_a_change_that_repairs_the_base_passes_the_gate(repo):
    repo.kustomization("apps/a", resources=["a.yaml", "absent.yaml"])
    f.propose(repo)
    repo.kustomization("apps/a", resources=["a.yaml"])
    ran = f.review(repo, "--fail-on", "NotExpanded", code=0)
    assert ran.actions == {A: "create"} and "absent.yaml" in ran.warnings("BaseNotLoaded")[0]["message"]


@pytest.mark.parametrize("file", ["apps/a/a.yaml", "clusters/prod/a.yaml"])
def test_a_change_that_breaks_a_file_deletes_nothing_and_names_it(repo, file):
    f.propose(repo)
    repo.write(file, "apiVersion: v1\nkind: ConfigMap\nmetadata: [\n")
    ran = f.review(repo, "--fail-on", "NotExpanded")
    assert ran.actions == {} and f.statuses(ran) == {file: "not-read"}


def test_a_new_undefined_variable_is_named_at_its_file(repo):
    post = {"substitute": {"REGION": "eu"}}
    repo.write("clusters/prod/a.yaml", f.kustomization("a", "./apps/a", targetNamespace="shop", postBuild=post))
    repo.write("apps/a/a.yaml", o.config_map("a", {"old": "x${OLD}", "host": "x${REGION}"}))
    f.propose(repo)
    repo.write("apps/a/a.yaml", o.config_map("a", {"old": "x${OLD}", "host": "x${REGOIN}${SAFE:=1}"}))
    (warning,) = f.review(repo).warnings("UndefinedVariable")
    assert "REGOIN" in warning["message"] and warning["source"] == "apps/a/a.yaml:1"


def test_an_unavailable_source_does_not_hide_the_others_of_its_application(folder):
    chart = {"repoURL": "http://127.0.0.1:1", "chart": "web", "helm": {"valuesObject": {"settings": "a"}}}
    folder.write("app.yaml", f.application("web", chart, {"path": "files"}))
    folder.write("files/a.yaml", o.numbered(1))
    f.propose(folder)
    folder.write("files/a.yaml", o.numbered(2))
    assert f.review(folder, "--offline", "--fail-on", "NotExpanded", code=0).actions == {A: "update"}


@pytest.mark.parametrize("file", ["tenants/a/config.json", "base/a.yaml", "settings/web.txt"])
def test_whatever_an_unexpandable_set_may_read_is_not_read(folder, file):
    files = {"git": {"repoURL": f.HERE, "files": [{"path": "tenants/*/config.json"}]}}
    template = f.application("{{name}}", {"path": "prod", "helm": {"valueFiles": ["$own/settings/web.txt"]}})
    folder.write("set.yaml", f.application_set([{"matrix": {"generators": [{"scmProvider": {}}, files]}}], template))
    folder.kustomization("prod", resources=["../base/a.yaml"])
    folder.write("base/a.yaml", o.numbered(1))
    f.propose(folder)
    folder.write(file, o.numbered(2))
    assert f.statuses(f.review(folder, "--fail-on", "NotExpanded")) == {file: "not-read"}


def test_a_file_that_a_plugins_settings_name_is_not_read(folder):
    plugin = {"name": "helm", "env": [{"name": "ARGS", "value": "-f ../prod.txt"}]}
    folder.write("app.yaml", f.application("web", {"path": "web", "plugin": plugin}))
    folder.chart("web", {"all.yaml": f.SHOWN})
    folder.write("prod.txt", "size: 1")
    f.propose(folder)
    folder.write("prod.txt", "size: 2")
    assert f.statuses(f.review(folder)) == {"prod.txt": "not-read"}


def test_a_submodule_that_is_not_checked_out_matters_only_if_it_moves(repo):
    def point_at(digit):
        repo.git("update-index", "--add", "--cacheinfo", f"160000,{digit * 40},vendor")
        repo.git("commit", "-qm", "Move the submodule")

    repo.write("argo/app.yaml", f.application("vendored", {"path": "vendor/web"}))
    repo.write(".gitmodules", '[submodule "vendor"]\npath = vendor\nurl = http://127.0.0.1:1/vendor\n')
    repo.commit()
    (repo.path / "vendor").mkdir()
    point_at("1")
    repo.git("checkout", "-qb", "change")
    repo.write("apps/a/a.yaml", o.numbered(2))
    assert f.review(repo, "--offline", "--fail-on", "NotExpanded", code=0).actions == {A: "update"}
    point_at("2")
    assert f.statuses(f.review(repo, "--offline", "--ref", "HEAD")) == {"vendor": "not-read"}


def test_new_line_endings_are_a_change_only_once_they_are_committed(repo):
    repo.kustomization("apps/a", configMapGenerator=[{"name": "a", "files": ["a.conf"]}])
    repo.write("apps/a/a.conf", b"a\nb\n")
    f.propose(repo)
    repo.write("apps/a/a.conf", b"a\r\nb\r\n")
    assert f.statuses(f.review(repo, code=0)) == {}
    repo.commit()
    assert f.statuses(f.review(repo)) == {"apps/a/a.conf": "rendered"}


def test_a_repair_that_also_removes_a_file_names_it(repo):
    repo.write("apps/a/data.yaml", o.claim("data"))
    repo.kustomization("apps/a", resources=["a.yaml", "absent.yaml", "data.yaml"])
    f.propose(repo)
    repo.kustomization("apps/a", resources=["a.yaml"])
    repo.remove("apps/a/data.yaml")
    assert f.statuses(f.review(repo, "--fail-on", "NotExpanded"))["apps/a/data.yaml"] == "not-read"


def test_a_secret_in_a_url_that_cannot_be_fetched_stays_hidden(repo):
    post = {"substituteFrom": [{"kind": "Secret", "name": "vars"}]}
    secret = o.secret("vars", {"KEY": "hunter2"}, namespace="flux-system")
    repo.write("clusters/prod/a.yaml", secret, f.kustomization("a", "./apps/a", postBuild=post))
    f.propose(repo)
    repo.write("apps/a/web.yaml", f.source("HelmRepository", "charts", "http://127.0.0.1:1/${KEY}"), f.release("web"))
    ran = f.review(repo, "--offline")
    assert "hunter2" not in ran.out and "(hidden)" in f.not_expanded(ran)["web"]
