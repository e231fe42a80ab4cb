"""The API's actions, results and reasons are enums, and still behave as the plain strings of the first release."""

import json

import pytest

from gitops.core.reasons import HoldReason, OutcomeReason, WarningReason
from gitops.reconcile.changes import ResultName, Verb


@pytest.mark.parametrize("enum", [Verb, ResultName, HoldReason, OutcomeReason, WarningReason])
def test_a_member_prints_and_serialises_as_its_value(enum):
    members, values = {member: [member] for member in enum}, {member.value: [member.value] for member in enum}
    assert repr(members) == repr(values)
    assert json.dumps(members) == json.dumps(values)
