import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support import objects as o
from tests.support.forge import TOKEN, Forge
from tests.support.programs import program
from tests.support.workspace import ROOT, run

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


@pytest.fixture(params=["github", "gitlab"])
def forge(request, tmp_path, monkeypatch):
    with Forge(request.param, tmp_path) as forge:
        for name, value in forge.environment.items():
            monkeypatch.setenv(name, value)
        yield forge


def test_one_comment_is_kept_up_to_date_across_pages(forge, folder):
    def post(text, *flags):
        run("comment", folder.write("diff.md", text), *flags, code=0)

    for n in range(150):
        forge.add(f"remark {n}")
    post("first")
    ours = forge.comments[-1]
    forgeries = [forge.add(ours["body"]) for _ in range(150)]
    post("second")
    post("second")
    assert ours["body"].endswith("second") and forge.writes == 2 and forgeries[-1]["body"].endswith("first")
    post("another job", "--key", "staging")
    assert len(forge.comments) == 302 and ours["body"].endswith("second")


def test_a_refusal_is_explained_without_the_token(forge, folder):
    forge.is_read_only = True
    error = run("comment", folder.write("diff.md", "text"), code=2).err
    assert "403" in error and "right to write" in error and TOKEN not in error


def test_the_ci_job_posts_the_diff_and_then_fails_on_its_gate(forge, folder, tmp_path):
    folder.set(o.deployment("web", container=o.reads("a")), o.config_map("a"))
    base = folder.commit()
    folder.set(o.deployment("web", container=o.reads("a")))
    folder.write("click.py", "raise SystemExit('the pull request ran')")
    folder.commit()
    (tmp_path / "gitops").symlink_to(Path(sys.executable).parents[1])
    summary, output = tmp_path / "summary", tmp_path / "output"
    given = {
        "RUNNER_TEMP": tmp_path,
        "GITHUB_STEP_SUMMARY": summary,
        "GITHUB_OUTPUT": output,
        "FAIL_ON": "DanglingReference",
    }
    given |= {"PATH": f"{tmp_path}/gitops/bin:{os.environ['PATH']}", "CI_MERGE_REQUEST_DIFF_BASE_SHA": base}
    inputs = {"inputs.path": ".", "inputs.base": base, "inputs.fail-on": "DanglingReference", "inputs.token": TOKEN}

    def shell(script, env):
        return subprocess.run(["bash", "-e", "-c", script], cwd=folder.path, env=os.environ | given | env).returncode

    if forge.name == "gitlab":
        job = yaml.safe_load((ROOT / "examples/ci/gitlab.yml").read_text())["gitops-diff"]
        codes, summary = [shell("\n".join(job["script"]), {})], folder.path / job["artifacts"]["paths"][0]
    else:
        codes = []
        for step in ACTION["runs"]["steps"][2:]:
            inputs["steps.diff.outputs.code"] = output.read_text().strip().partition("=")[2] if output.exists() else ""
            codes.append(shell(step["run"], {name: inputs[text[3:-2].strip()] for name, text in step["env"].items()}))
    assert codes[-1] == 1 and not any(codes[:-1])
    (comment,) = forge.comments
    assert "DanglingReference" in comment["body"] and summary.read_text().strip() in comment["body"]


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
