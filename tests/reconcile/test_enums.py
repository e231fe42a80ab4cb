"""The API's actions, results and reasons are enums, and still behave as the plain strings of the first release."""

import json

import pytest
import yaml

import gitops
from gitops.core.reasons import HoldReason, OutcomeReason, WarningReason
from gitops.events import Finished
from gitops.reconcile.changes import ResultName, Verb
from tests.support import objects as o
from tests.support.workspace import Folder

DUMPERS = [getattr(yaml, name) for name in ("SafeDumper", "CSafeDumper", "Dumper") if hasattr(yaml, name)]


@pytest.mark.parametrize("enum", [Verb, ResultName, HoldReason, OutcomeReason, WarningReason])
def test_a_member_prints_and_serialises_as_its_value(enum):
    members, values = {member: [member] for member in enum}, {member.value: [member.value] for member in enum}
    assert repr(members) == repr(values)
    assert json.dumps(members) == json.dumps(values)
    assert [yaml.dump(members, Dumper=dumper) for dumper in DUMPERS] == [yaml.safe_dump(values)] * len(DUMPERS)


def test_what_the_api_returns_can_be_dumped_as_yaml(tmp_path):
    folder, events = Folder(tmp_path / "repo"), []
    folder.write("all.yaml", o.claim("data"), o.numbered(1))
    gitops.apply(folder.path, listener=events.append)
    folder.write("all.yaml", o.numbered(1))
    plan = gitops.plan(folder.path)
    [change], [outcome] = plan.changes, gitops.apply(folder.path).outcomes.values()
    finished = next(event for event in events if isinstance(event, Finished))
    values = [change.verb, change.hold.reason, outcome.result, outcome.reason, finished.action, finished.result]
    assert yaml.safe_load(yaml.safe_dump(values)) == ["delete", "GuardedKind", "held", "GuardedKind", "create", "done"]
    assert "DeleteHeld" in yaml.safe_load(yaml.safe_dump([warning.reason for warning in plan.warnings]))
    assert yaml.safe_load(yaml.safe_dump(plan.summary)) == plan.summary
