"""The reasons of warnings, holds and outcomes. Scripts rely on their values."""

from __future__ import annotations

from gitops.core.enums import PlainStrEnum


class WarningReason(PlainStrEnum):
    """The most serious comes first. docs/pull-requests.md explains each."""

    RENDER_FAILED = "RenderFailed"
    REFUSED = "Refused"
    NOT_ALLOWED = "NotAllowed"
    BASE_NOT_LOADED = "BaseNotLoaded"
    NOT_EXPANDED = "NotExpanded"
    SETTINGS_CHANGED = "SettingsChanged"
    VALUE_DROPPED = "ValueDropped"
    EXPOSED = "Exposed"
    CRD_BREAKING = "CrdBreaking"
    HOOK_CHANGED = "HookChanged"
    INVALID_FIELD = "InvalidField"
    VARIABLE_CONVERTED = "VariableConverted"
    UNDEFINED_VARIABLE = "UndefinedVariable"
    API_VERSION_REMOVED = "ApiVersionRemoved"
    DANGLING_REFERENCE = "DanglingReference"
    NO_CLUSTER = "NoCluster"
    DELETE_HELD = "DeleteHeld"
    UNGUARDED = "Unguarded"
    CASCADING_DELETE = "CascadingDelete"
    REINSTALL = "Reinstall"
    NOT_APPLIED = "NotApplied"
    NEEDS_REPLACE = "NeedsReplace"
    RIGHTS_GAINED = "RightsGained"
    OLDER_COMMIT = "OlderCommit"
    PAUSED = "Paused"
    PINNED = "Pinned"
    ROLLED_BACK = "RolledBack"
    APPROVAL = "Approval"
    WINDOW = "Window"
    API_GROUP_UNAVAILABLE = "ApiGroupUnavailable"
    SUSPENDED = "Suspended"
    UNREFERENCED = "Unreferenced"
    UNCHECKED = "Unchecked"
    PLUGIN_NOT_RUN = "PluginNotRun"
    ASSUMED_CLUSTERS = "AssumedClusters"
    HOOK_NOT_RUN = "HookNotRun"
    WILL_NOT_RESTART = "WillNotRestart"
    DRIFT = "Drift"
    WILL_RESTART = "WillRestart"
    PACKAGE_CHANGED = "PackageChanged"
    ROLLOUT = "Rollout"
    EXTRA_IGNORED = "ExtraIgnored"
    STILL_IN_USE = "StillInUse"
    RANDOM_VALUE = "RandomValue"
    ASSUMED_CAPABILITIES = "AssumedCapabilities"
    UNUSED_VALUES = "UnusedValues"
    AUTOSCALED = "Autoscaled"
    NOT_OURS = "NotOurs"
    NOT_PRUNED = "NotPruned"
    REPEATED_OBJECT = "RepeatedObject"
    DUPLICATE_KEY = "DuplicateKey"
    SERVER_WARNING = "ServerWarning"


WARNINGS: tuple[str, ...] = tuple(WarningReason)
# These describe an ordinary change, so a pull-request comment lists them after the risks and the images.
ROUTINE = frozenset(
    {
        WarningReason.UNCHECKED,
        WarningReason.PLUGIN_NOT_RUN,
        WarningReason.ASSUMED_CLUSTERS,
        WarningReason.WILL_RESTART,
        WarningReason.ASSUMED_CAPABILITIES,
    }
)
# With any of these, an empty plan does not prove that nothing changes.
INCOMPLETE = frozenset({WarningReason.BASE_NOT_LOADED, WarningReason.NOT_EXPANDED, WarningReason.RENDER_FAILED})


class Verdict(PlainStrEnum):
    """What a review says of a whole change. The best comes first."""

    NONE = "none"
    ROUTINE = "routine"
    ATTENTION = "attention"
    INCOMPLETE = "incomplete"
    BROKEN = "broken"

    @property
    def gates(self) -> list[Verdict]:
        """The values of `--fail-on` that it meets."""
        verdicts = list(Verdict)
        return verdicts[verdicts.index(Verdict.ATTENTION) : verdicts.index(self) + 1]


class HoldReason(PlainStrEnum):
    """Why a change does not run. docs/safety.md explains each."""

    API_VERSION_REMOVED = "ApiVersionRemoved"
    UNKNOWN_KIND = "UnknownKind"
    UNREADABLE = "Unreadable"
    MANAGED_BY_ACTIVE_CONTROLLER = "ManagedByActiveController"
    OWNED_BY_OTHER_PROJECT = "OwnedByOtherProject"
    MANAGED_BY_OTHER_TOOL = "ManagedByOtherTool"
    NOT_ALLOWED = "NotAllowed"
    REPLACE_NOT_ALLOWED = "ReplaceNotAllowed"
    GUARDED_KIND = "GuardedKind"
    OLDER_COMMIT = "OlderCommit"
    NO_CLUSTER = "NoCluster"
    OTHER_NAMESPACE = "OtherNamespace"
    OTHER_SOURCE = "OtherSource"
    EMPTY_SOURCE = "EmptySource"
    FILE_SKIPPED = "FileSkipped"
    ABSORBED = "Absorbed"
    RECREATED = "Recreated"
    MAY_HAVE_MOVED = "MayHaveMoved"
    MASS_DELETE = "MassDelete"
    NEEDS_CONFIRMATION = "NeedsConfirmation"
    USED_BY_OTHER_PROJECT = "UsedByOtherProject"
    CASCADE_UNKNOWN = "CascadeUnknown"
    HOLDS_RECORD = "HoldsRecord"
    CASCADE_TO_WANTED = "CascadeToWanted"
    CASCADE_TO_KEPT = "CascadeToKept"
    CASCADE_TO_HELD = "CascadeToHeld"
    CASCADE_TO_GUARDED = "CascadeToGuarded"
    RELEASE_RENAMED = "ReleaseRenamed"
    RELEASE_CHANGED = "ReleaseChanged"
    GENERATED_VALUE = "GeneratedValue"
    HOOK_NOT_RUN = "HookNotRun"
    BLOCKED = "Blocked"
    ROLLED_BACK = "RolledBack"
    NOT_ROLLED_BACK = "NotRolledBack"
    # These are not errors. The change is deferred to a later run.
    NOT_CHOSEN = "NotChosen"
    READ_ONLY = "ReadOnly"
    PAUSED = "Paused"
    HANDS_OFF = "HandsOff"
    APPROVAL = "Approval"
    WINDOW = "Window"
    ROLLOUT = "Rollout"
    STILL_NEEDED = "StillNeeded"
    KEPT_FOR_ROLLBACK = "KeptForRollback"


# A new commit waits for its turn, and what is deployed stays enforced.
DELAYS = (HoldReason.APPROVAL, HoldReason.WINDOW, HoldReason.ROLLOUT)
GATED = (*DELAYS, HoldReason.ROLLED_BACK)


class OutcomeReason(PlainStrEnum):
    """Why a change that was not held did not finish. An error from the target brings its own reason."""

    SKIPPED = "Skipped"  # A change that it depends on did not finish.
    STOPPED = "Stopped"  # The run was interrupted, or lost its target.
    PREEMPTED = "Preempted"  # A watcher cut its wait short for more urgent work.
    SETTLING = "Settling"  # A watcher waits for the files on disk to stop changing.
    TIMEOUT = "Timeout"
    UNHEALTHY = "Unhealthy"
    UNKNOWN_ENDING = "UnknownEnding"  # A Job is gone, and nothing saw how it ended.
