"""The stable reasons of warnings, gravest first. docs/pull-requests.md explains each."""

WARNINGS = (
    "BaseNotLoaded",
    "NotExpanded",
    "SettingsChanged",
    "InvalidField",
    "UndefinedVariable",
    "ApiVersionRemoved",
    "DanglingReference",
    "NoCluster",
    "DeleteHeld",
    "Unguarded",
    "CascadingDelete",
    "Reinstall",
    "NeedsReplace",
    "RightsGained",
    "OlderCommit",
    "Paused",
    "Pinned",
    "ApiGroupUnavailable",
    "Suspended",
    "Unreferenced",
    "Unchecked",
    "PluginNotRun",
    "AssumedClusters",
    "HookNotRun",
    "WillNotRestart",
    "Drift",
    "WillRestart",
    "PackageChanged",
    "Rollout",
    "ExtraIgnored",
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
# These describe an ordinary change, so a comment gives them after the risks and the images.
ROUTINE = frozenset(
    {"Unchecked", "PluginNotRun", "AssumedClusters", "WillRestart", "RandomValue", "AssumedCapabilities"}
)
# With one of these, a plan without changes does not show that nothing changes.
INCOMPLETE = frozenset({"BaseNotLoaded", "NotExpanded"})

# Reasons of holds that are no fault: the change is for another run, or for later.
NOT_CHOSEN, PAUSED, ROLLOUT, STILL_NEEDED = "NotChosen", "Paused", "Rollout", "StillNeeded"
