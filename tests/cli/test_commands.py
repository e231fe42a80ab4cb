import json
import os
import pty
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest
import yaml

import gitops
from gitops.cli.main import gitops as command_group
from tests.support import objects as o
from tests.support.workspace import COMMAND, ROOT, Folder, run


@pytest.fixture
def example(tmp_path):
    return Folder(shutil.copytree(ROOT / "examples/repo", tmp_path / "shop", ignore=shutil.ignore_patterns(".gitops")))


def test_the_example_needs_no_outside_program_and_its_state_is_private(example):
    bare = subprocess.run([*COMMAND, "apply", example.path], env={"PATH": ""}, capture_output=True, text=True)
    assert bare.returncode == 0 and "10 created" in bare.stdout and "\x1b" not in bare.stdout + bare.stderr
    assert bare.stderr.startswith("Source: ") and "Target: state file" in bare.stderr
    assert (example.path / ".gitops/state.json").stat().st_mode & 0o777 == 0o600
    assert run("diff", example.path, code=0).out.endswith("No changes, 10 unchanged\n")
    example.commit()
    assert ".gitops" not in example.git("ls-files")


def test_render_is_in_apply_order_with_secrets_masked(example):
    rendered = run("render", example.path, "-o", "json", code=0).json
    assert list(yaml.safe_load_all(run("render", example.path, code=0).out)) == rendered
    order = [f"{manifest['kind']}/{manifest['metadata']['name']}" for manifest in rendered]
    chain = ["Namespace/shop", "PriceList/europe", "ConfigMap/tax-rates", "Deployment/catalog"]
    assert [name for name in order if name in chain] == chain
    assert set(rendered[order.index("Secret/database")]["data"].values()) == {"(hidden)"}


def test_json_has_the_documented_shape(state):
    state.set(o.deployment("web", {"replicas": 2}), o.config_map("same"))
    state.apply()
    state.set(o.deployment("web", {"replicas": 3}), o.config_map("same"))
    document = state.diff("--exit-zero", code=0).json
    assert document["summary"] == {
        "create": 0,
        "update": 1,
        "replace": 0,
        "delete": 0,
        "run": 0,
        "hold": 0,
        "unchanged": 1,
    }
    assert document["warnings"] == []
    assert (
        document["changes"][0].items()
        >= {
            "action": "update",
            "id": state.id("Deployment.apps", "web"),
            "source": "app.yaml:1",
            "app": None,
            "cluster": None,
            "fields": [{"path": "spec.replicas", "old": 2, "new": 3}],
        }.items()
    )


@pytest.mark.parametrize("name", command_group.commands)
def test_every_command_has_help_with_examples(name):
    assert "Examples:" in run(name, "--help", code=0).out


def test_version_and_completion():
    assert run("--version", code=0).out == f"gitops {gitops.__version__}\n"
    script = run("completion", "bash", code=0).out
    ask = 'COMP_WORDS=(gitops apply --allow-d); COMP_CWORD=2; _gitops_completion gitops; echo "${COMPREPLY[@]}"'
    path = {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", f"{script}\n{ask}"], env=path, capture_output=True, text=True)
    assert done.stdout.split() == ["--allow-delete"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["--timeout", "soon"],
        ["--jobs", "0"],
        ["--state", "a", "--cluster"],
        ["--ref", "main"],
        ["--path", "absent"],
        ["--path", ".."],
    ],
)
def test_bad_usage_exits_2_and_writes_nothing(example, arguments):
    assert run("apply", example.path, *arguments, code=2).err and not (example.path / ".gitops").exists()


def on_a_terminal(*arguments, **variables):
    ours, theirs = pty.openpty()
    output = b""
    environment = {"TERM": "xterm", "XDG_CACHE_HOME": os.environ["XDG_CACHE_HOME"], **variables}
    with subprocess.Popen([*COMMAND, *arguments], stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        with suppress(OSError):
            while chunk := os.read(ours, 65536):
                output += chunk
    os.close(ours)
    return output


def test_a_terminal_gets_colour_and_a_bar(example):
    output = on_a_terminal("apply", example.path)
    assert b"\x1b[32m+ Namespace/shop" in output and b"10/10" in output and b"[1/10]" not in output


def test_text_from_a_manifest_cannot_drive_a_terminal_or_a_ci_runner(state):
    state.set(o.config_map("a"))
    state.apply()
    state.set(o.config_map("a", {"key": "\x1b]0;title\x07\n::error::boom\n##[group]x\n\u202eevil\n"}))
    for output in ("text", "json"):
        text = state.diff(output=output).out
        assert "boom" in text and not {"\x1b", "\x07", "\u202e"} & set(text) and "##[" not in text
        assert not any(line.lstrip().startswith("::") for line in text.splitlines())


def test_the_python_api(example):
    options = gitops.Options(state=example.path.parent / "state.json")
    assert str(gitops.load(example.path)[0].location).endswith(".yaml:1")
    assert gitops.plan(example.path, options).summary["create"] == 10
    assert gitops.apply(example.path, options).converged and not gitops.plan(example.path, options).changes
    assert not gitops.destroy(example.path, options).converged
    example.write("bad.yaml", "a: [")
    with pytest.raises(gitops.InputError) as raised:
        gitops.plan(example.path, options)
    assert raised.value.problems[0].location == ("bad.yaml", 1)


def test_a_thread_that_is_still_reading_at_the_end_prints_no_traceback():
    script = """
import threading, time
from concurrent.futures import ThreadPoolExecutor
from gitops.cli.main import main

def look():
    pool = ThreadPoolExecutor(1)
    while True:
        pool.submit(time.sleep, 0.2)
        time.sleep(0.05)

threading.Thread(target=look, daemon=True).start()
main()
"""
    done = subprocess.run([sys.executable, "-c", script, "--version"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_slow_review_shows_progress_on_a_terminal_and_then_erases_it(folder, tmp_path):
    slow = Folder(tmp_path / "bin").write(
        "kustomize", f'#!/usr/bin/env bash\nsleep 2.5\nexec {shutil.which("kustomize")} "$@"\n'
    )
    slow.chmod(0o755)
    folder.commit()
    folder.kustomization("", resources=["app.yaml"])
    folder.set(o.config_map("a"))
    output = on_a_terminal("diff", folder.path, "--base", "main", PATH=f"{slow.parent}:{os.environ['PATH']}")
    progress, _, report = output.rpartition(b"\r\x1b[K")
    assert b"Reviewing: " in progress and b"ConfigMap/default/a" in report and b"Reviewing" not in report


@pytest.mark.parametrize("options", [gitops.Options(), gitops.Options(base="main")], ids=["target", "base"])
def test_the_api_does_not_hide_a_broken_app(folder, options):
    folder.write("apps/a/all.yaml", o.config_map("a"))
    folder.write("apps/b/all.yaml", o.config_map("b"))
    folder.committed(o.app("a"), o.app("b"))
    assert [resource.app for resource in gitops.load(folder.path)] == ["a", "b"]
    folder.write("apps/a/all.yaml", "kind: [")
    folder.write("apps/b/all.yaml", o.config_map("b", {"key": "new"}))
    with pytest.raises(gitops.IncompletePlan, match=r"apps/a/all\.yaml") as raised:
        gitops.plan(folder.path, options)
    assert [change.app for change in raised.value.plan.changes] == ["b"]


@pytest.mark.parametrize("options", [gitops.Options(), gitops.Options(base="main")], ids=["target", "base"])
@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("apps/chart/templates/a.yaml", '{{ required "oops is needed" .Values.absent }}'),
        ("apps/chart/templates/new.yaml", '{{ fail "oops" }}'),
        ("apps/overlay/kustomization.yaml", "resources: [a.yaml]\noops: 1"),
    ],
    ids=["chart", "new template", "kustomization"],
)
def test_the_api_does_not_hide_a_renderer_that_fails(folder, options, file, text):
    folder.chart("apps/chart", {"a.yaml": json.dumps(o.config_map("a"))})
    folder.write("apps/overlay/a.yaml", o.config_map("b"))
    folder.kustomization("apps/overlay", resources=["a.yaml"])
    folder.committed(o.app("chart"), o.app("overlay"))
    folder.write(file, text)
    with pytest.raises(gitops.IncompletePlan, match="oops"):
        gitops.plan(folder.path, options)


def test_the_api_does_not_leave_out_an_app_that_needs_a_cluster(folder):
    folder.chart("apps/chart", {"a.yaml": json.dumps(o.config_map("a"))})
    folder.write("apps/plain/all.yaml", o.config_map("b"))
    folder.committed(o.app("plain"))
    folder.set(o.app("chart", valuesFrom=[{"secretRef": "live"}]), o.app("plain"))
    with pytest.raises(gitops.IncompleteLoad, match="live") as raised:
        gitops.load(folder.path)
    [resource] = raised.value.resources
    assert isinstance(resource, gitops.Resource) and (resource.app, resource.id.name) == ("plain", "b")
    assert gitops.Resource(*resource).app == ""
    with pytest.raises(gitops.IncompletePlan) as raised:
        gitops.plan(folder.path, gitops.Options(base="main"))
    assert sum("live" in problem.message for problem in raised.value.problems) == 1


def test_an_interrupt_that_lands_in_a_finalizer_prints_no_traceback():
    script = """
import gitops.cli.main as cli

class Finalized:
    def __del__(self):
        raise self.error

def command(prog_name):
    Finalized().error = KeyboardInterrupt
    Finalized().error = LookupError

cli.gitops = command
cli.main()
"""
    errors = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "LookupError" in errors and "KeyboardInterrupt" not in errors
