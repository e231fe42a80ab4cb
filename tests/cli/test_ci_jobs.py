"""Runs the shell steps of the Action, the GitLab job and the pre-commit hook, on checkouts as each host makes them."""

import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest
import yaml

from tests.support import objects as o
from tests.support.forge import TOKEN, Forge
from tests.support.programs import program
from tests.support.workspace import ROOT, Folder, run

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
JOB = yaml.safe_load((ROOT / "examples/ci/gitlab.yml").read_text())["gitops-diff"]
WEB = o.deployment("web", container=o.reads("a"))


@pytest.fixture
def upstream(folder):
    """A change that removes a ConfigMap in use. Others merge before its merge commit is made, and after."""
    folder.committed(WEB, o.config_map("a"))
    folder.git("checkout", "-qb", "change")
    folder.write("click.py", "raise SystemExit('the pull request ran')")
    folder.committed(WEB)
    folder.git("checkout", "-q", "main")
    folder.write("earlier.yaml", o.config_map("someone-elses-earlier"))
    folder.commit()
    folder.git("checkout", "-qb", "merge")
    folder.git("merge", "-qm", "Merge", "change")
    folder.git("checkout", "-q", "main")
    folder.write("later.yaml", o.config_map("someone-elses-later"))
    folder.commit()
    return folder


def shallow_checkout(upstream, branch, path):
    checkout = Folder(path)
    checkout.git("init", "-q")
    checkout.git("remote", "add", "origin", f"file://{upstream.path}")
    checkout.git("fetch", "-q", "--depth=1", "origin", f"+{upstream.git('rev-parse', branch)}:refs/remotes/pull/12")
    checkout.git("checkout", "-q", "refs/remotes/pull/12")
    return checkout


def shell(script, checkout, variables):
    return subprocess.run(["bash", "-e", "-c", script], cwd=checkout.path, env=os.environ | variables).returncode


def assert_shows_only_the_change(forge, summary):
    (comment,) = forge.comments
    assert "DanglingReference" in comment["body"] and "someone-elses" not in comment["body"]
    assert summary.read_text().strip() in comment["body"]


@pytest.mark.parametrize("event", ["pull_request", "merge_group", "push"])
def test_the_action_posts_the_diff_and_then_fails_on_its_gate(upstream, tmp_path, event):
    checkout = shallow_checkout(upstream, "merge", tmp_path / "checkout")
    # The step named Install needs a package index. This environment stands in for the one that it makes.
    (tmp_path / "gitops").mkdir()
    (tmp_path / "gitops/run").symlink_to(Path(sys.executable).with_name("gitops"))
    summary, output = tmp_path / "summary", tmp_path / "output"
    runner = {"RUNNER_TEMP": tmp_path, "GITHUB_STEP_SUMMARY": summary, "GITHUB_OUTPUT": output}
    before = upstream.git("rev-parse", "merge^1")
    given = {
        "pull_request": {"github.base_ref": "main"},
        "merge_group": {"github.event.merge_group.base_sha": before},
        "push": {"github.event.before": before},
    }
    context = defaultdict(str, {"github.token": TOKEN, "runner.temp": str(tmp_path), **given[event]})

    def expand(text):
        return re.sub(r"\$\{\{ (\S+) \}\}", lambda found: context[found[1]], text)

    context |= {f"inputs.{name}": expand(given["default"]) for name, given in ACTION["inputs"].items()}
    context["inputs.fail-on"], codes = "DanglingReference", []
    with Forge("github", tmp_path) as forge:
        for step in (step for step in ACTION["runs"]["steps"] if "run" in step and step["name"] != "Install"):
            context["steps.diff.outputs.code"] = output.read_text().strip().partition("=")[2] if output.exists() else ""
            variables = {name: expand(text) for name, text in step["env"].items()}
            codes.append(shell(step["run"], checkout, runner | forge.environment | variables))
    assert codes == [0, 0, 0, 1]
    assert_shows_only_the_change(forge, summary)


@pytest.mark.parametrize("branch", ["change", "merge"])
def test_the_gitlab_job_posts_the_diff_and_then_fails_on_its_gate(upstream, tmp_path, branch):
    upstream.git("checkout", "-q", branch)
    upstream.write(".gitops-cache/gitops/renders/planted", "text")
    upstream.commit()
    checkout = shallow_checkout(upstream, branch, tmp_path / "checkout")
    variables = JOB["variables"] | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "CI_MERGE_REQUEST_DIFF_BASE_SHA": upstream.git("merge-base", "main", "change"),
        "CI_MERGE_REQUEST_TARGET_BRANCH_SHA": upstream.git("rev-parse", "main~1") if branch == "merge" else "",
    }
    with Forge("gitlab", tmp_path) as forge:
        script = "\n".join([*JOB["before_script"][1:], *JOB["script"]])
        assert shell(script, checkout, variables | forge.environment) == 1
    assert_shows_only_the_change(forge, checkout.path / JOB["artifacts"]["paths"][0])
    assert not list(checkout.path.rglob("planted"))


def test_the_pre_commit_hook_fails_only_on_a_broken_change(folder, monkeypatch):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    arguments = [*shlex.split(hook["entry"])[1:], *hook["args"]]
    folder.git("init", "-q")
    monkeypatch.chdir(folder.path)
    folder.set(WEB, o.config_map("a"))
    folder.git("add", "-A")
    assert "ConfigMap/default/a" in run(*arguments, code=0).out
    folder.commit()
    folder.set(WEB)
    folder.git("add", "-A")
    folder.write("untracked.yaml", o.config_map("a"))
    assert "still refers" in run(*arguments, code=1).out


def test_actionlint_accepts_the_action_and_its_example(folder):
    example = (ROOT / "examples/ci/github.yml").read_text()
    folder.write("action.yml", (ROOT / "action.yml").read_text())
    folder.write(".github/workflows/example.yml", re.sub(r"uses: OWNER\S+", "uses: ./", example))
    # It looks into the steps of a workflow, and only at the metadata of an action.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    folder.write(".github/workflows/steps.yml", {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"diff": job}})
    folder.commit()
    done = subprocess.run([program("actionlint")], cwd=folder.path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
