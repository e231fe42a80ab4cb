import base64
import shutil
import subprocess
import sys
import time

import pytest

from gitops.assets import webhooks
from tests.support import objects as o
from tests.support.workspace import ROOT, run


def shouted(posted):
    texts = {
        file["path"]: base64.b64decode(file["content"]) for file in posted["files"] if file["path"].endswith(".md")
    }
    return 200, {
        "files": [{"path": path, "content": base64.b64encode(text.upper()).decode()} for path, text in texts.items()]
    }


def hook(hooks, kind, **settings):
    return {"type": kind, "url": f"{hooks.url}/{kind}", **settings}


def test_they_run_by_stage_in_batches_and_only_when_something_has_changed(site, hooks, monkeypatch):
    monkeypatch.setattr(webhooks, "BATCH_FILES", 1)
    hooks.answers["mutate"] = shouted
    declared = [hook(hooks, "metadata"), hook(hooks, "validate", parameters={"strict": True}), hook(hooks, "mutate")]
    site.set(o.asset("docs", site.bucket(), webhooks=declared))
    site.diff()
    assert not hooks.calls
    site.apply()
    assert [name for name, _ in hooks.calls] == ["mutate"] * 2 + ["validate"] * 2 + ["metadata"] * 2
    sent = {"path": "guide/start.md", "content": base64.b64encode(b"# START").decode()}
    assert hooks.calls[2][1] == {"asset": "docs", "parameters": {"strict": True}, "files": [sent]}

    hooks.calls.clear()
    assert site.apply().actions == {} and not hooks.calls
    site.put("docs/guide/start.md", b"defaced")
    site.apply()
    assert site.fetch("docs/guide/start.md")[0] == b"# START" and len(hooks.calls) == 3
    site.set(o.asset("docs", site.bucket()))
    site.apply()
    assert site.fetch("docs/guide/start.md")[0] == b"# Start"


@pytest.mark.parametrize(
    ("kind", "answer", "reason", "words"),
    [
        ("validate", (422, {"message": "a broken link"}), "ValidationFailed", "refused it: a broken link"),
        ("validate", (500, b"boom"), "ValidationFailed", "status 500: boom"),
        ("validate", (200, b"<html>"), "ValidationFailed", "makes no sense"),
        ("validate", "slow", "ValidationFailed", "did not answer within 0.3s"),
        ("mutate", "down", "MutationFailed", "cannot be reached"),
        ("mutate", (200, {"files": [{"path": "index.html", "content": "*"}]}), "MutationFailed", "makes no sense"),
        ("mutate", (200, {"files": [{"path": "../x", "content": ""}]}), "MutationFailed", "../x, which is outside"),
        ("metadata", (200, {"metadata": {"/etc/x": {}}}), "MetadataFailed", "which is outside"),
        ("metadata", (200, {"metadata": []}), "MetadataFailed", "makes no sense"),
    ],
)
def test_a_failed_webhook_leaves_the_published_files_as_they_were(site, hooks, kind, answer, reason, words):
    site.set(o.asset("docs", site.bucket()))
    site.apply()
    hooks.answers[kind] = lambda _: time.sleep(1) or (200, {}) if answer == "slow" else answer
    settings = {"slow": {"timeout": "0.3s"}, "down": {"url": "http://127.0.0.1:1/?token=s3cret"}}.get(str(answer), {})
    site.set(o.asset("docs", site.bucket(), webhooks=[hook(hooks, kind, **settings)]))
    site.write("docs/index.html", "new")
    site.remove("docs/guide/start.md")
    ran = site.apply(code=1)
    assert ran.json["errors"][0]["reason"] == reason and words in ran.err and "s3cret" not in ran.out + ran.err
    assert site.fetch("docs/index.html")[0] == b"<h1>Home</h1>" and len(site.stored()) == 2


def test_the_example(tmp_path):
    repo = shutil.copytree(ROOT / "examples/assets", tmp_path / "assets", ignore=shutil.ignore_patterns(".gitops"))
    with subprocess.Popen([sys.executable, repo / "webhook.py", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            url, declared = server.stdout.readline().split()[-1], repo / "docs.yaml"
            declared.write_text(declared.read_text().replace("http://127.0.0.1:8099", url))
            run("apply", repo, code=0)
            (repo / "docs/draft.md").write_text("No title")
            assert "draft.md has no title" in run("apply", repo, code=1).err
        finally:
            server.kill()
