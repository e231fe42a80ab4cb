"""The stable reasons of warnings and of holds."""

from enum import StrEnum

# Gravest first. docs/pull-requests.md explains each.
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


class HoldReason(StrEnum):
    """Why a change does not run. docs/safety.md explains each."""

    API_VERSION_REMOVED = "ApiVersionRemoved"
    UNREADABLE = "Unreadable"
    MANAGED_BY_ACTIVE_CONTROLLER = "ManagedByActiveController"
    OWNED_BY_OTHER_PROJECT = "OwnedByOtherProject"
    MANAGED_BY_OTHER_TOOL = "ManagedByOtherTool"
    REPLACE_NOT_ALLOWED = "ReplaceNotAllowed"
    GUARDED_KIND = "GuardedKind"
    OTHER_NAMESPACE = "OtherNamespace"
    OTHER_SOURCE = "OtherSource"
    EMPTY_SOURCE = "EmptySource"
    FILE_SKIPPED = "FileSkipped"
    ABSORBED = "Absorbed"
    RECREATED = "Recreated"
    MAY_HAVE_MOVED = "MayHaveMoved"
    MASS_DELETE = "MassDelete"
    USED_BY_OTHER_PROJECT = "UsedByOtherProject"
    CASCADE_UNKNOWN = "CascadeUnknown"
    HOLDS_RECORD = "HoldsRecord"
    CASCADE_TO_WANTED = "CascadeToWanted"
    CASCADE_TO_KEPT = "CascadeToKept"
    CASCADE_TO_HELD = "CascadeToHeld"
    CASCADE_TO_GUARDED = "CascadeToGuarded"
    RELEASE_RENAMED = "ReleaseRenamed"
    BLOCKED = "Blocked"
    # These are no fault: the change is for another run, or for later.
    NOT_CHOSEN = "NotChosen"
    PAUSED = "Paused"
    ROLLOUT = "Rollout"
    STILL_NEEDED = "StillNeeded"
