import pytest

from gitops.sources.manifests import read_manifests
from tests.support import objects as o
from tests.support.workspace import run

HEAD = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: a\n"
NBSP = "\u00a0"


def only_problem(text):
    (problem,) = read_manifests("a.yaml", text.encode()).problems
    return problem.location.line, problem.message


@pytest.mark.parametrize("value", ["!Passw0rd", "!!Passw0rd", "!Pass!w0rd", "!Pass%w0rd", "!Pass{w0rd", "!Pass # old"])
def test_an_unquoted_value_with_an_exclamation_mark(value):
    line, message = only_problem(f"{HEAD}stringData:\n  password: {value}\n  user: me\n")
    assert line == 6 and "in quotes" in message and "Pass" not in message


@pytest.mark.parametrize("value", ["'!Passw0rd'", "!!str", "Pass!", f"{NBSP}x", f"|\n    {NBSP}a: b\n    ```"])
def test_what_only_looks_like_a_typo(value):
    assert not read_manifests("a.yaml", f"{HEAD}stringData:\n  password: {value}\n".encode()).problems


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (HEAD.replace("  ", NBSP * 2), 4, "non-breaking space"),
        (f"{HEAD}stringData:\n{NBSP} a: b\n{NBSP} c: d\n", 6, "non-breaking space"),
        (f"{HEAD}stringData:\n  a: b\n  {NBSP}c: d\n", 7, "non-breaking space"),
        (f"{HEAD}  finalizers:\n{NBSP} - a\n\ntype: Opaque\n", 6, "non-breaking space"),
        (f"{HEAD}  finalizers:\n   {NBSP}- a\n", 6, "non-breaking space"),
        (f"{HEAD}type:{NBSP}Opaque\n", 5, "non-breaking space"),
        (f"```yaml\n{HEAD}```\n", 1, "Markdown code fence"),
        (f"~~~yaml\n{HEAD}", 1, "Markdown code fence"),
        (f"{HEAD}```\n", 5, "Markdown code fence"),
        ('```json\n{"apiVersion": "v1"}\n```\n', 1, "Markdown code fence"),
        ('{"apiVersion": "v1"}\n```\n', 2, "Markdown code fence"),
    ],
)
def test_a_paste_is_explained(text, line, cause):
    found, message = only_problem(text)
    assert found == line and cause in message


@pytest.mark.parametrize("typo", ["password: !Passw0rd", f"{NBSP} password: Passw0rd", "```"])
@pytest.mark.parametrize("file", ["secret.yaml", "kustomization.yaml", "web/values.yaml", "web/values-prod.yaml"])
def test_the_inputs_of_helm_and_kustomize_are_checked(folder, file, typo):
    if file.startswith("web/"):
        folder.chart("web", {"a.yaml": o.config_map("a")})
        folder.write("web/values-prod.yaml", {})
        folder.set(o.app("web", {"path": "web"}, valuesFrom=[{"file": "web/values-prod.yaml"}]))
    else:
        folder.kustomization("", resources=["secret.yaml"])
    folder.write(file, f"{HEAD}{typo}\n")
    error = run("render", folder.path, code=2).err
    assert f"{file}:5: " in error and "Passw0rd" not in error


def test_a_generators_file_may_use_tags(folder):
    folder.kustomization("", configMapGenerator=[{"name": "a", "files": ["stack.yaml"]}])
    folder.write("stack.yaml", "zones: !GetAZs\n")
    assert "!GetAZs" in run("render", folder.path, code=0).out
