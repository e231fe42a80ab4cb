import shutil
import signal
import subprocess

from tests.support.workspace import COMMAND, ROOT, run


def test_the_example_applies_and_a_moved_channel_shows_once(tmp_path):
    repo = shutil.copytree(ROOT / "examples/fleet", tmp_path / "fleet", ignore=shutil.ignore_patterns(".gitops"))
    assert run("apply", repo, "-o", "json", code=0).json["summary"]["create"] == 12
    run("diff", repo, code=0)
    listing = repo / "catalog/catalog.yaml"
    listing.write_text(listing.read_text().replace("stable: 1.0.0", "stable: 1.1.0"))
    text = run("diff", repo, code=1).out
    assert text.count("data.cache") == 1 and "the same on prod-eu, prod-us" in text


def test_the_sharded_watcher_fits_the_schema(state):
    warnings = state.diff(source=ROOT / "examples/shards.yaml").json["warnings"]
    assert "InvalidField" not in {warning["reason"] for warning in warnings}


def test_the_rollout_example_soaks_and_waits_for_approval(tmp_path):
    repo = shutil.copytree(ROOT / "examples/rollout", tmp_path / "rollout", ignore=shutil.ignore_patterns(".gitops"))
    first = run("apply", repo, "-o", "json", code=1)
    assert first.holds == {"Deployment.apps/shop/web@prod": "Approval"} and "soaks until" in first.err
    assert "+ Deployment.apps/shop/web" in run("status", repo, code=1).out
    run("approve", "web@prod", repo, code=0)
    run("apply", repo, code=0)
    run("status", repo, code=0)


def test_history_says_that_a_soak_was_interrupted(tmp_path):
    repo = shutil.copytree(ROOT / "examples/rollout", tmp_path / "rollout", ignore=shutil.ignore_patterns(".gitops"))
    for file in repo.glob("*.yaml"):
        file.write_text(file.read_text().replace("soak: 2s", "soak: 1h"))
    with subprocess.Popen([*COMMAND, "apply", repo], stderr=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        assert any(b"soaks until" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert run("history", repo, "-o", "json", code=0).json["runs"][0]["result"] == "interrupted"
