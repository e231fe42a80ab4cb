"""A rollout that an earlier release left in any state goes on. Each sample is a state file of the same two commits."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest

from gitops.reconcile.inventory import decode_inventory
from gitops.rollout.progress import State
from tests.support import objects as o
from tests.support.workspace import Folder, run

SAMPLES = Path(__file__).parent / "1/rollouts"


def commit(repo, n):
    repo.configure(project="sample", onFailure="rollback")
    repo.write("apps/web/web.yaml", o.numbered(n))
    return repo.committed(o.app("web"))


def is_within(stored, read):
    if isinstance(stored, dict):
        return all(is_within(value, read[key]) for key, value in stored.items())
    return stored == read


@pytest.mark.parametrize("state", State)
def test_it_goes_on_from(state, tmp_path, monkeypatch):
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_DATE", "2026-01-01T00:00:00Z")
    repo, file = Folder(tmp_path / "repo"), shutil.copy(SAMPLES / f"{state}.json", tmp_path / "state.json")
    first, second = commit(repo, 1), commit(repo, 2)
    (stored,) = (record for record in json.loads(file.read_text())["records"] if record["app"])
    progress = decode_inventory(json.dumps(stored).encode(), "web").progress
    assert progress.state == state and is_within(stored["progress"], json.loads(msgspec.json.encode(progress)))

    flags, has_failed = (repo.path, "--state", file, "-o", "json"), state in (State.ROLLING_BACK, State.ROLLED_BACK)
    run("apply", *flags, "--wait", code=int(has_failed))
    (row,) = run("status", *flags, code=int(has_failed)).json["apps"]
    (live,) = json.loads(file.read_text())["objects"]
    expected = ("RolledBack", first, "1") if has_failed else (None, second, "2")
    assert (row["reason"], row["revision"], live["data"]["v"]) == expected
