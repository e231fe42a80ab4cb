import json

import pytest

import gitops
from gitops.sources.parse import parse
from tests.support import objects
from tests.support.workspace import public_data


def test_every_case_agrees_with_argo_cd():
    folder = public_data("health")
    expected = json.loads((folder / "expected.json").read_text())
    found = {name: gitops.health(parse((folder / name).read_bytes())[0][0].value).status for name in expected}
    assert found == expected and len(found) == 35


def conditions(**states):
    return {"conditions": [{"type": name, "status": status} for name, status in states.items()]}


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        (None, "Healthy"),
        ("nonsense", "Progressing"),
        (conditions(Ready="True"), "Healthy"),
        (conditions(Available="True"), "Healthy"),
        (conditions(Ready="False"), "Degraded"),
        (conditions(Ready="Unknown"), "Progressing"),
        (conditions(Ready="True", Stalled="True"), "Degraded"),
        (conditions(Stalled="True", Reconciling="True"), "Progressing"),
        (conditions(Ready="True") | {"observedGeneration": 1}, "Progressing"),
        (conditions(Ready="True") | {"observedGeneration": 2}, "Healthy"),
    ],
)
def test_other_kinds_are_judged_by_their_conditions(status, expected):
    widget = objects.widget("example.com", "a") | {"metadata": {"generation": 2}, "status": status}
    assert gitops.health(widget).status == expected
