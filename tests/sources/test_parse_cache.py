import base64
import json

import pytest
import yaml

from gitops import Options, load
from gitops.sources import manifests, parse_cache
from gitops.sources.parse import parse
from tests.support import objects as o

SECRET = o.secret("login", {"password": "hunter2\n\n"})
LISTED = {"apiVersion": "v1", "kind": "List", "items": [o.secret("listed", {"a": "hunter2"}), o.config_map("last")]}


@pytest.fixture
def large(folder):
    folder.write("many.yaml", *(o.config_map(f"n{n}", {"n": "1e3"}) for n in range(250)), SECRET, o.service("web"))
    folder.write("more.yaml", *(o.deployment(f"n{n}", {"replicas": 2**40, "x": [0.5, None]}) for n in range(250)))
    return folder


def loaded(folder):
    return load(folder.path, Options())


def cached(tmp_path):
    return b"".join(file.read_bytes() for file in (tmp_path / "cache/gitops/parsed").iterdir())


@pytest.mark.parametrize(
    "text",
    [
        yaml.safe_dump(LISTED),
        json.dumps(LISTED),
        json.dumps(LISTED["items"], indent=1),
        yaml.safe_dump_all(LISTED["items"]).replace("\n", "\r\n"),
        yaml.safe_dump_all(LISTED["items"]).replace("\n", "\r"),
        "# \u2028\nstringData: {a: hunter2}\napiVersion: v1\nkind: Secret\nmetadata: {name: odd}\n",
    ],
)
def test_a_second_run_reads_the_same_and_no_secret_is_kept(large, tmp_path, text):
    large.write("odd.yaml", text.encode())
    assert loaded(large) == loaded(large)
    assert b"n249" in (kept := cached(tmp_path)) and b"hunter2" not in kept
    assert base64.b64encode(b"hunter") not in kept


def test_only_secrets_and_what_has_changed_are_parsed_again(large, monkeypatch):
    loaded(large)
    parsed = []
    for module in (parse_cache, manifests):
        monkeypatch.setattr(module, "parse", lambda data, **options: parsed.append(data) or parse(data, **options))
    large.write("new.yaml", o.config_map("new"))
    assert len(loaded(large)) == 503 and [len(data) < 200 for data in parsed] == [True, True]
    (file := large.path / "many.yaml").write_text(file.read_text().replace("1e3", "2e3"))
    assert "1e3" not in str(loaded(large))


def test_a_damaged_cache_is_not_used(large, tmp_path):
    first = loaded(large)
    for file in (tmp_path / "cache/gitops/parsed").iterdir():
        file.write_bytes(file.read_bytes()[:5000])
    assert loaded(large) == first
