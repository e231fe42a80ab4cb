"""The stable reasons of warnings, gravest first. docs/pull-requests.md explains each."""

WARNINGS = (
    "BaseNotLoaded",
    "NotExpanded",
    "SettingsChanged",
    "InvalidField",
    "ApiVersionRemoved",
    "DanglingReference",
    "DeleteHeld",
    "CascadingDelete",
    "NeedsReplace",
    "RightsGained",
    "OlderCommit",
    "ApiGroupUnavailable",
    "Unchecked",
    "HookNotRun",
    "WillNotRestart",
    "Drift",
    "WillRestart",
    "StillInUse",
    "RandomValue",
    "AssumedCapabilities",
    "UnusedValues",
    "Autoscaled",
    "NotOurs",
    "NotPruned",
    "DuplicateKey",
    "ServerWarning",
)
# With one of these, a plan without changes does not show that nothing changes.
INCOMPLETE = frozenset({"BaseNotLoaded", "NotExpanded"})
