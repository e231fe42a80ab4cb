import os
import subprocess
import sys
import time

import pytest

from gitops.sources import eviction
from gitops.sources.cache import cache_folder, cache_top, read_entry, write_entry
from tests.support.workspace import run

SIZE = 100 * 1024


def add(name, age, section="renders"):
    write_entry(path := cache_folder(section) / name, os.urandom(SIZE - 4))
    os.utime(path, (time.time() - age,) * 2)
    return path


def names():
    return {path.name for entry in eviction.entries() for path in entry.paths}


def test_what_was_used_longest_ago_goes_first(monkeypatch):
    oldest = add("read-again", 400)
    add("old", 300, "packs"), add("old.json", 300, "packs"), add("newer", 200), add("newest", 100)
    read_entry(oldest)
    monkeypatch.setenv("GITOPS_CACHE_LIMIT", "450k")
    shown = run("cache", "trim", "-o", "json", code=0).json
    assert names() == {"read-again", "newer", "newest"}
    assert (shown["bytes"], shown["limit"]) == (3 * SIZE, 450 * 1024)
    assert shown["sections"] == [{"name": "renders", "entries": 3, "bytes": 3 * SIZE}]


def test_clearing_spares_what_a_running_process_has_used():
    add("unused", 100), add("used", 100)
    script = (
        "from gitops.sources.cache import *; read_entry(cache_folder('renders') / 'used'); print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        reader.stdout.readline()
        assert "running process" in run("cache", "clear", code=0).err and names() == {"used"}
        reader.kill()
    assert "holds 0.0 MiB" in run("cache", "clear", code=0).out and not names()


def test_a_run_trims_the_cache_by_itself(state, monkeypatch):
    add("stale", 100)
    monkeypatch.setenv("GITOPS_CACHE_LIMIT", "50K")
    state.chart("web", {"a.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}"})
    state.apply()
    assert len(names()) == 1 and "stale" not in names()


def test_a_link_in_the_cache_is_not_followed(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "file").write_text("text")
    (cache_folder("git") / "link").symlink_to(outside)
    (cache_top() / "section").symlink_to(outside)
    run("cache", "clear", code=0)
    assert (outside / "file").exists() and not (cache_top() / "git/link").is_symlink()


@pytest.mark.parametrize(("text", "size"), [("0", 0), ("500M", 500 << 20), (" 2 GiB", 2 << 30), ("1gb", 1 << 30)])
def test_sizes(monkeypatch, text, size):
    monkeypatch.setenv("GITOPS_CACHE_LIMIT", text)
    assert eviction.size_limit() == size


def test_a_bad_limit_is_an_error_before_any_change(state, monkeypatch):
    monkeypatch.setenv("GITOPS_CACHE_LIMIT", "plenty")
    state.set({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}})
    assert "GITOPS_CACHE_LIMIT must be a size" in state.apply(code=2).err and not state.names("ConfigMap")
