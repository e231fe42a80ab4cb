import sys
import time

import pytest
import yaml

from gitops.sources import parallel
from gitops.sources.manifests import read_manifests
from tests.support import objects as o

FILES = [
    *((f"{n}.yaml", yaml.dump_all([o.numbered(n), o.secret("db", {"key": "é" * n})]).encode()) for n in range(40)),
    ("broken.yaml", b"a: ["),
    ("twice.yaml", b"apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {a: '1', a: '2'}"),
    ("other.json", b'{"name": "no manifest"}'),
    ("numbers.yaml", b"apiVersion: a.example/v1\nkind: A\nmetadata: {name: a}\nspec: [1, 1.5, 1e30, true, null]"),
]


@pytest.fixture
def parsed_here(monkeypatch):
    """Two workers, beside a parent so slow that they get to work."""
    names = []

    def slowly(name, data):
        names.append(name)
        time.sleep(0.2 if int(name[:-5] if name[0].isdigit() else 99) < 25 else 0)
        return read_manifests(name, data)

    monkeypatch.setattr(parallel, "BYTES_PER_WORKER", 1)
    monkeypatch.setattr(parallel, "spare_cores", lambda: 2)
    monkeypatch.setattr(parallel, "read_manifests", slowly)
    return names


def test_workers_give_just_what_the_parent_would_and_load_nothing_from_its_folder(parsed_here, tmp_path, monkeypatch):
    (tmp_path / "yaml.py").write_text("open('loaded', 'w')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(filter(None, sys.path)))
    assert repr(list(parallel.read_all(FILES))) == repr([read_manifests(*file) for file in FILES])
    assert "numbers.yaml" not in parsed_here and {"broken.yaml", "twice.yaml", "other.json"} < set(parsed_here)
    assert not (tmp_path / "loaded").exists()


@pytest.mark.parametrize("python", ["/nowhere/python", "/bin/false"])
def test_workers_that_fail_lose_nothing(parsed_here, monkeypatch, python):
    monkeypatch.setattr(sys, "executable", python)
    assert list(parallel.read_all(FILES[30:])) == [read_manifests(*file) for file in FILES[30:]]
