"""Ciphertext that cannot be decrypted, and bytes that are not text, are refused and never deployed."""

import pytest

from tests.support import objects as o

LOST = "holds SOPS ciphertext, and lacks the sops section"


def without_section(path):
    lines = path.read_text().partition("\nsops:")[0].splitlines()
    path.write_text("".join(f"{line}\n" for line in lines if not line.startswith("sops_")))


@pytest.mark.parametrize("where", ["values", "chart file", "generator", "manifest"])
def test_ciphertext_without_its_sops_section_is_refused(state, seal, where):
    if where == "values":
        file = seal(state.write(".secrets/a.yaml", {"token": "quince"}))
        state.chart("web", {"a.yaml": o.templated("a", token=".Values.token | b64enc")})
        state.set(o.app("web", {"path": "web"}, valuesFrom=[{"file": ".secrets/a.yaml"}]))
    elif where == "chart file":
        state.chart("web", {"a.yaml": o.templated("a", token='.Files.Get "a.env" | b64enc')})
        file = seal(state.write("web/a.env", "TOKEN=quince\n"))
    elif where == "generator":
        file = seal(state.write("a.env", "TOKEN=quince\n"))
        state.kustomization("", secretGenerator=[{"name": "a", "envs": ["a.env"]}])
    else:
        file = seal(state.set(o.config_map("a")), "--encrypted-regex", "^data$")
    state.diff()
    without_section(file)
    (error,) = state.diff(code=2).json["errors"]
    assert LOST in error["message"] and file.name in str(error)


def test_a_whole_encrypted_file_may_be_deployed_as_text(state, seal):
    text = seal(state.write(".secrets/a.yaml", {"token": "quince"})).read_text()
    state.set(o.config_map("a", {"a.yaml": text}))
    state.apply()
    assert state.live("ConfigMap", "a")["data"] == {"a.yaml": text}


@pytest.mark.parametrize("reference", [{}, {"key": "token", "targetPath": "token"}])
def test_a_secrets_bytes_that_are_not_text_are_refused_by_their_key(state, reference):
    state.chart("web", {"a.yaml": o.templated("a", token=".Values.token")})
    secret = o.manifest("v1", "Secret", "given", data={"token": "cOT/eA=="})
    state.set(secret, o.app("web", {"path": "web"}, valuesFrom=[{"secretRef": "given", **reference}]))
    assert "the key token of Secret given is not valid UTF-8" in state.diff(code=2).out


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("a: 1\n".encode("utf-16-le"), "has no byte order mark"),
        ("a: 1\n".encode("utf-16-be"), "has no byte order mark"),
        (b"{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {a: !!binary cOT/eA==}}", "is not UTF-8"),
        (b'{"a": "\\ud800"}', "half of a surrogate pair"),
    ],
)
def test_no_encoding_is_guessed_and_no_character_replaced(state, data, cause):
    state.set(data)
    assert cause in state.diff(code=2).out


def test_a_whole_encrypted_file_in_a_secret_is_not_taken_for_values(state, seal):
    text = seal(state.write(".secrets/a.yaml", {"token": "quince"})).read_text()
    state.chart("web", {"a.yaml": o.templated("a", token=".Values.token | b64enc")})
    state.set(
        o.secret("given", {"values.yaml": text}), o.app("web", {"path": "web"}, valuesFrom=[{"secretRef": "given"}])
    )
    assert "the values in Secret given are SOPS ciphertext" in state.diff(code=2).out


@pytest.mark.parametrize("file", [".secrets/a.yaml", "web/values.yaml"])
def test_binary_values_that_helm_would_change_are_refused(state, file):
    state.chart("web", {"a.yaml": o.templated("a", token=".Values.token | b64enc")})
    state.write(".secrets/a.yaml", "{}")
    state.write(file, "token: !!binary cOT/eA==\n")
    state.set(o.app("web", {"path": "web"}, valuesFrom=[{"file": ".secrets/a.yaml"}]))
    assert f"{file}:1: this !!binary value is not UTF-8" in state.diff(code=2).out
