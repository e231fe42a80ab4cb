"""Every guard, in the order in which it is checked. docs/safety.md has the same rows.

Within a stage, the first guard that objects holds the change. `Blocked` has no row, because it is not a rule about one
change: `propagation` gives it to the changes that depend on a held one.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from gitops.core import metadata
from gitops.core.reasons import HoldReason
from gitops.core.structs import replace
from gitops.model import ObjectId
from gitops.reconcile.changes import Change, Hold, Policy
from gitops.reconcile.guards import rollouts, rules, tenants
from gitops.reconcile.plan.draft import DraftPlan


class Stage(Enum):
    """The step of planning at which a guard is checked. A stage may use the results of the earlier ones."""

    WRITE = auto()  # An update or a replace.
    RESTORE = auto()  # A write in an automatic rollback. A hold replaces an earlier hold.
    HOOK = auto()  # A hook is about to run.
    RELEASE = auto()  # A release is about to get a new revision. A hold applies to all of that revision's changes.
    REMOVAL = auto()  # An object has left Git, whether it would be deleted or orphaned.
    DELETE = auto()  # An object would be deleted, and the total number of deletes is known.
    PASSWORD = auto()  # A generated Secret would be deleted, and the held volumes are known.
    # A hold from one of the next three stages replaces an earlier hold.
    DEFERRAL = auto()  # Any change, which may have to wait for a later run.
    CONTENTS = auto()  # The cascade of a delete. Checked again just before a Namespace or CRD is deleted.
    CASCADE = auto()  # Cascades that --allow-delete does not permit.
    CASCADE_CONSENT = auto()  # Cascades that it does permit.
    REINSTALL = auto()  # Renaming an App or a Cluster would reinstall a chart.


class Consent(Enum):
    """What lifts a hold, in the words of docs/safety.md."""

    NONE = "none"
    DELETE = "`--allow-delete`, or `allowDelete`"
    REINSTALL = "`--allow-delete`, or `allowDelete` for all that would go"
    LOSS = "`--allow-delete`, or `allowDelete` for that object"
    DEPENDENT = "`allowDelete` names the other object"
    OF_DEPENDENT = "that of the other object"
    ADOPT = "`--adopt`"
    OLDER = "`--allow-older`"
    REPLACE = "`gitops/replace: allow`"
    RESUME = "`gitops resume`"
    UNMARK = "remove the annotation or label"
    DESTROY = "`gitops destroy`"
    COMMIT = "none: revert the commit in Git"
    RETRY = "a commit that changes the App, or `gitops approve`"
    APPROVE = "`gitops approve`"
    IGNORE_WINDOWS = "`--ignore-windows`"
    IN_TURN = "none: it runs in its turn"

    def is_given(self, id: ObjectId, policy: Policy) -> bool:
        """Only --allow-delete, allowDelete and --adopt are checked here. The rules check the other kinds."""
        if self in (Consent.DELETE, Consent.LOSS, Consent.REINSTALL):
            return rules.may_delete(id, policy)
        return self is Consent.ADOPT and policy.adopt


class Guard(NamedTuple):
    stage: Stage
    reason: HoldReason
    rule: Callable[[Change, DraftPlan], rules.Objection | None]
    consent: Consent


GUARDS = (
    Guard(Stage.WRITE, HoldReason.API_VERSION_REMOVED, rules.api_version_removed, Consent.NONE),
    Guard(Stage.WRITE, HoldReason.UNKNOWN_KIND, rules.unknown_kind, Consent.IN_TURN),
    Guard(Stage.WRITE, HoldReason.UNREADABLE, rules.unreadable, Consent.NONE),
    Guard(Stage.WRITE, HoldReason.MANAGED_BY_ACTIVE_CONTROLLER, rules.managed_by_active_controller, Consent.NONE),
    Guard(Stage.WRITE, HoldReason.OWNED_BY_OTHER_PROJECT, rules.owned_by_other_project, Consent.ADOPT),
    Guard(Stage.WRITE, HoldReason.MANAGED_BY_OTHER_TOOL, rules.managed_by_other_tool, Consent.ADOPT),
    Guard(Stage.WRITE, HoldReason.HANDS_OFF, rules.hands_off, Consent.UNMARK),
    Guard(Stage.WRITE, HoldReason.REPLACE_NOT_ALLOWED, rules.replace_not_allowed, Consent.REPLACE),
    Guard(Stage.WRITE, HoldReason.GUARDED_KIND, rules.guarded_kind, Consent.DELETE),
    Guard(Stage.WRITE, HoldReason.GENERATED_VALUE, rules.generated_value_lost, Consent.LOSS),
    Guard(Stage.WRITE, HoldReason.OLDER_COMMIT, rules.stale_clone, Consent.OLDER),
    Guard(Stage.RESTORE, HoldReason.NOT_ROLLED_BACK, rollouts.cannot_go_back, Consent.COMMIT),
    Guard(Stage.HOOK, HoldReason.UNKNOWN_KIND, rules.unknown_kind, Consent.IN_TURN),
    Guard(Stage.HOOK, HoldReason.UNREADABLE, rules.unreadable, Consent.NONE),
    Guard(Stage.HOOK, HoldReason.OWNED_BY_OTHER_PROJECT, rules.owned_by_other_project, Consent.ADOPT),
    Guard(Stage.HOOK, HoldReason.MANAGED_BY_OTHER_TOOL, rules.hook_exists, Consent.ADOPT),
    Guard(Stage.HOOK, HoldReason.GENERATED_VALUE, rules.generated_value_lost, Consent.LOSS),
    Guard(Stage.RELEASE, HoldReason.UNREADABLE, rules.release_unreadable, Consent.NONE),
    Guard(Stage.RELEASE, HoldReason.RELEASE_CHANGED, rules.release_changed, Consent.IN_TURN),
    Guard(Stage.RELEASE, HoldReason.OWNED_BY_OTHER_PROJECT, rules.release_of_other_project, Consent.ADOPT),
    Guard(Stage.RELEASE, HoldReason.MANAGED_BY_OTHER_TOOL, rules.release_of_other_tool, Consent.ADOPT),
    Guard(Stage.RELEASE, HoldReason.RELEASE_CHANGED, rules.release_in_progress, Consent.ADOPT),
    Guard(Stage.REMOVAL, HoldReason.UNREADABLE, rules.unreadable, Consent.NONE),
    Guard(Stage.REMOVAL, HoldReason.UNKNOWN_KIND, rules.may_be_misspelt, Consent.IN_TURN),
    Guard(Stage.REMOVAL, HoldReason.OLDER_COMMIT, rules.stale_clone, Consent.OLDER),
    Guard(Stage.REMOVAL, HoldReason.NOT_ALLOWED, tenants.outside_allow, Consent.DELETE),
    Guard(Stage.REMOVAL, HoldReason.NO_CLUSTER, rules.no_cluster, Consent.DELETE),
    Guard(Stage.REMOVAL, HoldReason.OTHER_NAMESPACE, rules.other_namespace, Consent.DELETE),
    Guard(Stage.REMOVAL, HoldReason.OTHER_SOURCE, rules.other_source, Consent.DELETE),
    Guard(Stage.REMOVAL, HoldReason.EMPTY_SOURCE, rules.empty_source, Consent.DELETE),
    Guard(Stage.REMOVAL, HoldReason.FILE_SKIPPED, rules.file_skipped, Consent.DELETE),
    Guard(Stage.REMOVAL, HoldReason.ABSORBED, rules.absorbed, Consent.DELETE),
    Guard(Stage.REMOVAL, HoldReason.RECREATED, rules.recreated, Consent.DELETE),
    Guard(Stage.REMOVAL, HoldReason.MAY_HAVE_MOVED, rules.may_have_moved, Consent.DELETE),
    Guard(Stage.DELETE, HoldReason.HOOK_NOT_RUN, rules.delete_hook_missing, Consent.DELETE),
    Guard(Stage.DELETE, HoldReason.GUARDED_KIND, rules.guarded_kind, Consent.DELETE),
    Guard(Stage.DELETE, HoldReason.NEEDS_CONFIRMATION, rules.needs_confirmation, Consent.DELETE),
    Guard(Stage.DELETE, HoldReason.MASS_DELETE, rules.mass_delete, Consent.DELETE),
    Guard(Stage.PASSWORD, HoldReason.GUARDED_KIND, rules.generated_password, Consent.DELETE),
    Guard(Stage.DEFERRAL, HoldReason.NOT_CHOSEN, rules.not_chosen, Consent.IN_TURN),
    Guard(Stage.DEFERRAL, HoldReason.READ_ONLY, rules.read_only, Consent.NONE),
    Guard(Stage.DEFERRAL, HoldReason.PAUSED, rules.paused, Consent.RESUME),
    Guard(Stage.DEFERRAL, HoldReason.NOT_ROLLED_BACK, rollouts.not_added_by_failure, Consent.COMMIT),
    Guard(Stage.DEFERRAL, HoldReason.ROLLED_BACK, rollouts.rolled_back, Consent.RETRY),
    Guard(Stage.DEFERRAL, HoldReason.APPROVAL, rollouts.needs_approval, Consent.APPROVE),
    Guard(Stage.DEFERRAL, HoldReason.WINDOW, rollouts.outside_window, Consent.IGNORE_WINDOWS),
    Guard(Stage.DEFERRAL, HoldReason.ROLLOUT, rollouts.waits_for_rollout, Consent.IN_TURN),
    Guard(Stage.DEFERRAL, HoldReason.STILL_NEEDED, rules.still_needed, Consent.IN_TURN),
    Guard(Stage.DEFERRAL, HoldReason.KEPT_FOR_ROLLBACK, rollouts.kept_for_rollback, Consent.IN_TURN),
    Guard(Stage.CONTENTS, HoldReason.USED_BY_OTHER_PROJECT, rules.used_by_other_project, Consent.NONE),
    Guard(Stage.CONTENTS, HoldReason.CASCADE_UNKNOWN, rules.cascade_unknown, Consent.NONE),
    Guard(Stage.CASCADE, HoldReason.HOLDS_RECORD, rules.holds_inventory, Consent.DESTROY),
    Guard(Stage.CASCADE, HoldReason.NOT_ALLOWED, tenants.cascade_to_other_team, Consent.NONE),
    Guard(Stage.CASCADE, HoldReason.CASCADE_TO_WANTED, rules.cascade_to_wanted, Consent.DEPENDENT),
    Guard(Stage.CASCADE, HoldReason.CASCADE_TO_KEPT, rules.cascade_to_kept, Consent.DEPENDENT),
    Guard(Stage.CASCADE_CONSENT, HoldReason.CASCADE_TO_HELD, rules.cascade_to_held, Consent.OF_DEPENDENT),
    Guard(Stage.CASCADE_CONSENT, HoldReason.CASCADE_TO_GUARDED, rules.cascade_to_guarded, Consent.DELETE),
    Guard(Stage.REINSTALL, HoldReason.RELEASE_RENAMED, rules.release_renamed, Consent.REINSTALL),
)
_BY_STAGE = {stage: [guard for guard in GUARDS if guard.stage is stage] for stage in Stage}
_ADVICE = {
    Consent.DELETE: "To delete it, pass --allow-delete, or add {id} to allowDelete in gitops.yaml.",
    Consent.LOSS: "To lose it, pass --allow-delete, or add {id} to allowDelete in gitops.yaml.",
    Consent.REINSTALL: "To reinstall, pass --allow-delete.",
    Consent.OLDER: "To go back on purpose, pass --allow-older.",
    Consent.ADOPT: "To take it over, pass --adopt.",
    Consent.REPLACE: f"To delete and recreate it, add the annotation {metadata.REPLACE}: allow.",
    Consent.IGNORE_WINDOWS: "To deploy it now, run gitops apply --ignore-windows.",
    Consent.DESTROY: "To delete it with everything else, run gitops destroy.",
}


def hold_for(change: Change, draft: DraftPlan, *stages: Stage) -> Hold | None:
    if draft.policy.tool:
        return None
    for guard in (guard for stage in stages for guard in _BY_STAGE[stage]):
        if (objection := guard.rule(change, draft)) and not guard.consent.is_given(change.id, draft.policy):
            advice = _ADVICE.get(guard.consent, "").format(id=change.id._replace(cluster=change.instance.cluster))
            return Hold(guard.reason, objection.message, f"{objection.remedy} {advice}".strip())
    return None


def guarded(change: Change, draft: DraftPlan, stage: Stage) -> Change:
    """The change with this stage's hold, if a guard objects to it."""
    return replace(change, hold=hold) if (hold := hold_for(change, draft, stage)) else change
