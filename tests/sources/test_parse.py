import json
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gitops.model import same
from gitops.report.values import as_yaml
from gitops.sources.parse import parse
from tests.support.programs import program

TABLE = json.loads(Path(__file__).with_name("yaml_as_kubectl_reads_it.json").read_text())
HEAD = "apiVersion: example.com/v1\nkind: Probe\nmetadata: {name: probe}\n"


def read(text):
    documents, errors = parse(text if isinstance(text, bytes) else text.encode())
    assert not errors, errors
    assert not any(parsed.json_errors for parsed in documents)
    return [parsed.value for parsed in documents]


def assert_read_as_kubectl_does(body):
    command = [program("kubectl"), "annotate", "--local", "-o", "json", "-f", "-", "unused-"]
    theirs = subprocess.run(command, input=(HEAD + body).encode(), capture_output=True)
    documents, errors = parse((HEAD + body).encode())
    if theirs.returncode:
        assert errors or documents[0].json_errors, theirs.stderr
    else:
        # Both go through JSON text, in which a whole float beyond 64 bits is spelt as an integer.
        expected = json.loads(theirs.stdout, parse_int=lambda t: int(t) if -(2**63) <= int(t) < 2**63 else float(t))
        assert not errors and same(documents[0].value["value"], expected["value"])


@pytest.mark.parametrize("text", TABLE)
def test_the_table_of_scalars(text):
    assert same(read(f"value: {text}\n"), [{"value": TABLE[text]}])


PIECES = [*"0123456789", *"+-._eExXoObB:", "00", "0x", "0o", "0b", "1e", "9" * 9, "F", "~", "y", "N", "on", "null"]
WORDS = ["yes", "NO", "oN", "True", "tRUE", "Null", "=", "<<", "2024-01-01", "1:30", "0b-1", "+.5", "1e400", "-0.0"]
scalars = st.sampled_from(WORDS) | st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join)
usable = scalars.filter(lambda text: text not in ("-", ":") and not text.endswith(":"))


@settings(max_examples=25)
@given(st.lists(usable, min_size=150, max_size=150))
def test_scalars_are_read_as_kubectl_reads_them(texts):
    assert_read_as_kubectl_does("value:\n" + "".join(f"- {text}\n" for text in texts))


@settings(max_examples=15)
@given(st.lists(usable.filter(lambda text: text.lower() not in ("~", "null", "<<")), min_size=40, max_size=40))
def test_keys_are_read_as_kubectl_reads_them(texts):
    assert_read_as_kubectl_does("value:\n" + "".join(f"- {text}: x\n" for text in texts))


@pytest.mark.parametrize(
    "body",
    [
        "value: {a: 1, <<: {a: 2}}",
        "value: {<<: [{a: 2}, {a: 3, b: 4}], b: 5}",
        'value: {"<<": {a: 1}}',
        "value: {<<: 1}",
        "value: [&a 1, &a 2, *a]",
        "value: &a [*a]",
        "value: *nowhere",
        "value: {1.5: a, 1e3: b, 0.1234567891: c, 1e21: d, 100000000.0: e, 0.00001: f, 123456.0: g, .inf: h}",
        "value: {~: a}",
        "value: {[a]: b}",
        "value: .inf",
        "value: [!foo 1, !!str 1, ! 1, !!float 1, !!int '3', !!set {a}, !!timestamp 2020-01-01, !!binary w6k=]",
        "value: !!int x",
        "value: [18446744073709551615, 99999999999999999999, 123456789012345678.0, -9223372036854775808]",
        "value: |\n  no newline at the end",
        "value: |+\r\n  a\r\n\r\n",
        "value: >-\n  folded\n  text\n\n  more",
        'value: "it\\\'s \\u00e9 \\x41"',
        "value: 'a\n\n  b'",
        "value:\t1 # comment",
    ],
)
def test_odd_yaml_is_read_as_kubectl_reads_it(body):
    assert_read_as_kubectl_does(body)


values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**62), 2**62) | scalars | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(scalars | st.text(max_size=5), inner, max_size=3),
    max_leaves=10,
)


@settings(max_examples=200)
@given(values)
def test_what_render_prints_reads_back_the_same(value):
    assert same(read(as_yaml({"value": value})), [{"value": value}])


@settings(max_examples=100)
@given(values, st.sampled_from([None, 2, "\t"]))
def test_json_reads_back_the_same(value, indent):
    assert same(read(json.dumps({"value": value}, indent=indent)), [{"value": value}])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(encoding, newline):
    text = "# head\n---\na: |\n  é\n  b\n--- # between\nb: 1\n...\n".replace("\n", newline)
    assert read(text.encode(encoding)) == [{"a": "é\nb\n"}, {"b": 1}]


def test_files_joined_with_their_byte_order_marks():
    assert read("\ufeffa: 1\n---\n\ufeffb: 2\n\ufeff---\nc: 3\n") == [{"a": 1}, {"b": 2}, {"c": 3}]


def test_several_json_values_in_a_row_know_their_lines():
    documents, _ = parse(b'{"a": 1.0}\n\n{"b": "\\ud83d\\ude00"}{"c": 1}')
    assert [(document.line, document.value) for document in documents] == [
        (1, {"a": 1}),
        (3, {"b": "😀"}),
        (3, {"c": 1}),
    ]


def test_a_template_that_is_read_as_a_map_is_explained():
    [(line, message)] = parse(b"a: 1\nimage: {{ .Values.image }}\n")[0][0].json_errors
    assert line == 2 and "begins with {{ needs quotes" in message


def test_each_broken_document_is_reported_and_the_others_are_read():
    documents, errors = parse(b"a: [\n---\nb: 1\n---\nc:\n\td: 1\n")
    assert [parsed.value for parsed in documents] == [{"b": 1}]
    assert [error.line for error in errors] == [1, 6]
    assert "not tabs" in str(errors[1])


@pytest.mark.parametrize(
    ("data", "line", "cause"),
    [
        (b"a: 1\nb: caf\xe9\n", 2, "not valid UTF-8"),
        (b"a: 1\nb: \x01\n", 2, "control characters"),
        (b'{\n "a": 1\n "b": 2\n}', 3, "invalid JSON"),
        (b"a: 1\n<<<<<<< HEAD\nb: 1\n=======\n", 3, "merge conflict"),
        (b"a: 1\nb: *hunter2\n", 2, "needs quotes"),
        (b"a: 1\nb: *.hunter2.com\n", 2, "needs quotes"),
    ],
)
def test_errors_give_line_and_cause_and_never_the_text(data, line, cause):
    (error,) = parse(data)[1]
    assert error.line == line and cause in str(error) and "hunter2" not in str(error)
