import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import effort, objects
from tests.support.edits import places
from tests.support.workspace import ROOT, run

HEAD = "apiVersion: example.com/v1\nkind: Probe\nmetadata: {name: probe}\n"


def doubling(levels, leaf="x"):
    return f"a0: &a0 [{leaf}]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, levels))


CASES = {
    "flow nesting": (HEAD + "spec: " + "[" * 100_000 + "]" * 100_000, "200 levels"),
    "block nesting": (HEAD + "spec:\n" + "- " * 300 + "x", "200 levels"),
    "json nesting": ('{"a":' * 100_000 + "1" + "}" * 100_000, "200 levels"),
    "shallower json": ('{"a":' * 201 + "1" + "}" * 201, "200 levels"),
    "nesting by alias": (
        HEAD + "a0: &a0 []\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 300)),
        "200 levels",
    ),
    "alias bomb": (HEAD + doubling(60), "5 million nodes"),
    "text bomb": (HEAD + doubling(12, "x" * 100_000), "64 MiB"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_file_beyond_a_limit_is_refused_by_name(folder, case):
    text, limit = CASES[case]
    folder.write("big.yaml", text)
    ran = run("apply", folder.path, code=2)
    assert "big.yaml:" in ran.err and limit in ran.err


@pytest.mark.parametrize("from_commit", [False, True])
def test_a_file_over_64_mib_is_refused(folder, from_commit):
    with folder.write("big.yaml", "").open("wb") as stream:
        stream.truncate(64 * 2**20 + 1)
    folder.write("later.yaml", "a: [")
    ran = run("diff", folder.path, *(["--ref", folder.commit()] if from_commit else []), code=2)
    assert "big.yaml: the file is larger than the limit of 64 MiB" in ran.err and "later.yaml:1" in ran.err


def test_the_deepest_allowed_document_goes_through_every_stage(state):
    for leaf in "ab":
        state.set(HEAD + "spec: " + "{a: " * 199 + leaf + "}" * 199)
        assert len(state.apply().actions) == 1
    state.assert_in_sync()
    assert run("render", state.path, code=0).out.count("a:") >= 199


SAMPLES = [path.read_bytes() for path in sorted((ROOT / "examples/repo").glob("*/*.yaml"))]
NOISE = [
    b"",
    b"\n",
    b"---\n",
    b": ",
    b"- ",
    b"[",
    b"{",
    b"}",
    b"&a ",
    b"*a",
    b"<<: ",
    b"!!int ",
    b"!%ff ",
    b"\t",
    b"\xff",
    b'"',
    b"|",
    b"? ",
    b"~",
    b"1",
    b"\x00",
    b"[]",
    b"{}",
    b"\\ud800",
    b"%YAML 9.9\n",
]


def assert_objects_or_located_errors(folder):
    ran = run("diff", folder.path, "-o", "json")
    errors = ran.json["errors"]
    assert ran.code == (2 if errors else 1 if ran.json["changes"] else 0)
    assert [error for error in errors if not re.fullmatch(r"app\.yaml:[1-9]\d*", error["source"])] == []
    assert all(error["reason"] and error["message"] for error in errors)
    assert all(change["action"] == "create" for change in ran.json.get("changes", ()))


@settings(max_examples=300)
@given(
    st.sampled_from(SAMPLES),
    st.lists(st.tuples(st.integers(0, 999), st.integers(0, 12), st.sampled_from(NOISE)), max_size=4),
)
def test_damaged_text_gives_objects_or_a_located_error(folder, data, edits):
    for position, length, noise in edits:
        position %= len(data) or 1
        data = data[:position] + noise + data[position + length :]
    folder.write("app.yaml", data)
    assert_objects_or_located_errors(folder)


def replaced(value, steps, new):
    if not steps:
        return new
    copy = value.copy()
    copy[steps[0]] = replaced(value[steps[0]], steps[1:], new)
    return copy


SHAPES = [
    objects.deployment("web", container=objects.reads("web"), notes={"gitops/depends-on": "Namespace/x"}),
    objects.stateful_set("db", {"volumeClaimTemplates": [objects.claim("data")]}),
    objects.secret("db", {"a": "b"}, owner=objects.namespace("x")),
    objects.crd("example.com"),
    objects.service("web"),
    objects.autoscaler("web"),
    objects.job("once"),
    objects.namespace("x"),
]


WRONG = [None, 1, True, "x", "", [], [1], [{}], {}, {"a": [None]}]


@pytest.mark.parametrize("good", SHAPES, ids=lambda shape: shape["kind"])
def test_any_value_in_any_field_gives_objects_or_a_located_error(state, good):
    """Each field gets a text, which is wrong for any collection, and a sample of the other values."""
    extra, rng = [] if good["kind"] == "Namespace" else [objects.namespace("x")], random.Random(0)
    state.set(good, *extra)
    state.apply()
    applied, others = state.state.read_bytes(), [wrong for wrong in WRONG if wrong != "x"]
    for place in places(good):
        for wrong in ("x", *rng.sample(others, min(effort.times(2), len(others)))):
            state.state.write_bytes(applied)
            state.set(replaced(good, place, wrong), *extra)
            state.diff(code=None, output="markdown")
            ran = state.apply(code=None)
            assert ran.code != 2 or all(error["source"].startswith("app.yaml:") for error in ran.json["errors"])
            state.set(good, *extra)
            assert state.diff(code=None).code in (0, 1), (place, wrong)


@pytest.mark.parametrize("where", ["utf-16", "transformer"])
def test_aliases_are_limited_wherever_kustomize_would_expand_them(folder, where):
    bomb = HEAD + doubling(60)
    if where == "utf-16":
        folder.kustomization("", resources=["a.yaml"])
        folder.write("a.yaml", bomb.encode("utf-16"))
    else:
        folder.kustomization("", transformers=["a.yaml"])
        folder.write("a.yaml", objects.manifest("builtin", "PatchTransformer", "a", patch=bomb))
    assert "5 million nodes" in run("diff", folder.path, code=2).err
