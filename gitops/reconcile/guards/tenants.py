"""The guards that keep a tenant's deletes to its own objects, and its rights until those are gone."""

from __future__ import annotations

from gitops.core.reasons import HoldReason
from gitops.core.structs import replace
from gitops.model import NAMESPACE, ObjectId
from gitops.reconcile.changes import Change, Hold, Verb
from gitops.reconcile.desired import Desired, Inventories
from gitops.reconcile.graph.references import ACCOUNT, references_of
from gitops.reconcile.guards.rules import Objection
from gitops.reconcile.plan.draft import DraftPlan
from gitops.reconcile.tenancy import ACCOUNT_KINDS, names_of


def outside_allow(change: Change, draft: DraftPlan) -> Objection | None:
    """An App may have inherited the entry, by taking the name of another or by adopting a release."""
    tenancy = draft.instance(change).tenancy
    refusal = tenancy.refusal_of(change.id) if tenancy and not draft.inventories.entry(change.id).account else ""
    return Objection(f"{refusal}.") if refusal else None


def cascade_to_other_team(change: Change, draft: DraftPlan) -> Objection | None:
    """The garbage collector has every right, so RBAC does not limit a cascade."""
    instance = draft.instance(change)
    if not (tenant := instance.policy.tenant):
        return None
    own = {change.id.name if change.id.group_kind == NAMESPACE else change.id.namespace}
    for live in draft.cascades[change.id]:
        holder, _ = draft.inventories.entries.get(live.id, (None, None))
        if live.follows or (live.id in draft.changes and draft.changes[live.id].verb == Verb.DELETE):
            continue
        if holder and draft.desired.by_key[holder.key].policy.tenant != tenant:
            return Objection(f"it would delete {live.id}, which belongs to {holder.key.title}.")
        is_own = live.id.namespace in own or (instance.tenancy and instance.tenancy.owns(live.id.namespace))
        if not holder and not is_own:
            return Objection(f"it would delete {live.id}, which is outside the tenant's namespaces.")
    return None


def removing_account(change: Change, desired: Desired, inventories: Inventories) -> str:
    """The tenant's account that carries out a removal. Empty for any other change."""
    is_removal = change.verb in (Verb.DELETE, Verb.ORPHAN) or change.is_delete_hook
    return inventories.account_of(change.id, desired.by_key[change.instance]) if is_removal else ""


def keep_rights(draft: DraftPlan) -> None:
    """An account needs its rights to delete what it applied, since that never falls back to the run's own."""
    # By namespace and account, an object that the account still has to remove. "" is the whole cluster.
    needed: dict[str, dict[str, ObjectId]] = {}
    for change in draft.changes.values():
        for account in _accounts_for(change, draft):
            for namespace in (account.partition("/")[0], change.id.namespace, ""):
                needed.setdefault(namespace, {})[account] = change.id
    if not needed:
        return
    for change in draft.with_verb(Verb.DELETE):
        id = change.id
        if id.group_kind not in ACCOUNT_KINDS or change.hold or draft.instance(change).policy.account:
            continue
        subjects = draft.observed.subjects.get(id)
        namespace = id.name if id.group_kind == NAMESPACE else id.namespace
        for account, removed in needed.get(namespace, {}).items():
            if subjects is None or not subjects.isdisjoint(names_of(account)):
                hold = Hold(HoldReason.STILL_NEEDED, f"a tenant's account may need it to remove {removed}.")
                draft.put(replace(change, hold=hold))
                break


def _accounts_for(change: Change, draft: DraftPlan) -> list[str]:
    """The account that carries out a tenant's removal, and for a delete hook also that of its pod."""
    if not (account := removing_account(change, draft.desired, draft.inventories)):
        return []
    references = references_of(change.id, change.write.manifest) if change.write else []
    used = [each.target for each in references if each.target.group_kind == ACCOUNT]
    return [account, *(f"{id.namespace}/{id.name}" for id in used)]
