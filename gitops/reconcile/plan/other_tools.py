"""Finds what Flux, Argo CD or Helm still manages, and what has to be stopped before it can be taken over."""

from __future__ import annotations

import json
import shlex

from gitops.core import metadata
from gitops.core.reasons import HoldReason
from gitops.core.structs import replace
from gitops.model import CRD, NAMESPACE, GroupKind, InstanceKey, Manifest, ObjectId, dig, group_of, mappings
from gitops.reconcile.changes import Hold, Verb
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.object_meta import APPLICATION, summarise
from gitops.reconcile.plan.draft import DraftPlan, LiveDeployer
from gitops.reconcile.schema.kinds import Kinds
from gitops.reconcile.target import TargetReader, Unreadable

_KINDS: dict[str, GroupKind] = {
    "Kustomization": ("kustomize.toolkit.fluxcd.io", "Kustomization"),
    "HelmRelease": ("helm.toolkit.fluxcd.io", "HelmRelease"),
    "ResourceSet": ("fluxcd.controlplane.io", "ResourceSet"),
    "Application": APPLICATION,
    "ApplicationSet": ("argoproj.io", "ApplicationSet"),
}
_RECONCILE = "fluxcd.controlplane.io/reconcile"


class LiveDeployers:
    """The objects of Flux and Argo CD on a cluster. Each list is read once."""

    def __init__(self, target: TargetReader, kinds: Kinds) -> None:
        self._target, self._kinds = target, kinds
        self._lists: dict[tuple[GroupKind, str], list[Manifest] | Unreadable] = {}

    def how_to_stop(self, id: ObjectId) -> str:
        """The commands that stop it and each parent that would put it back. Empty if it is stopped for good."""
        if isinstance(live := self._get(id), Unreadable):
            return f"Whether {id.kind} {id.name} is suspended cannot be read: {live.why}"
        steps, seen, child = list[str](), set[ObjectId](), ""
        while isinstance(live, dict) and (id := ObjectId.of(live)) not in seen:
            seen.add(id)
            if command := _command_to_stop(live, child):
                subject = f"the automated sync of {id}" if id.group_kind == APPLICATION else str(id)
                why = ", which would put it back" if child else " first"
                steps.insert(0, f"Suspend {subject}{why}: {command}")
            elif not _may_be_put_back(live):
                break
            child, live = id.name, self._get(parent) if (parent := _parent_of(live)) else None
        return "\n".join(steps)

    def of(self, instance: Instance, is_new: bool) -> LiveDeployer | None:
        """The deployer that this App stands for. For a new App that has none, a group that would create it."""
        if not instance.key.is_deployer or instance.key.cluster:
            return None
        for name in reversed(instance.lineage) if is_new else [instance.key.app]:
            kind, namespace, short = name.split("/")
            if isinstance(live := self._get(id := ObjectId(*_KINDS[kind], namespace, short)), dict):
                if name == instance.key.app:
                    return LiveDeployer(id, self.how_to_stop(id))
                return LiveDeployer(id, "") if kind == "ApplicationSet" or _command_to_stop(live) else None
        return None

    def _get(self, id: ObjectId) -> Manifest | Unreadable | None:
        key = id.group_kind, id.namespace
        if key not in self._lists:
            is_served = id.group_kind in self._kinds.known or id.group in self._kinds.failed_groups
            self._lists[key] = self._target.find(*key) if is_served else []
        if isinstance(found := self._lists[key], Unreadable):
            return found
        named = [live for live in found if live["metadata"]["name"] == id.name]
        return max(named, key=lambda live: bool(_command_to_stop(live)), default=None)


def _parent_of(live: Manifest) -> ObjectId | None:
    id, meta = ObjectId.of(live), live["metadata"]
    for owner in mappings(meta.get("ownerReferences")):
        if _KINDS.get(str(owner.get("kind"))) == (group_of(str(owner.get("apiVersion"))), owner.get("kind")):
            return ObjectId(*_KINDS[owner["kind"]], id.namespace, str(owner.get("name")))
    if name := dig(meta, "labels", "resourceset.fluxcd.controlplane.io/name"):
        namespace = dig(meta, "labels", "resourceset.fluxcd.controlplane.io/namespace")
        return ObjectId(*_KINDS["ResourceSet"], str(namespace or id.namespace), str(name))
    tool = summarise(meta, id).tool
    return tool.controller if tool else None


def _command_to_stop(live: Manifest, child: str = "") -> str:
    """Empty if it is stopped. An ApplicationSet only has to leave the sync policy of one child alone."""
    id, spec = ObjectId.of(live), live.get("spec")
    name, namespace = shlex.quote(id.name), shlex.quote(id.namespace)
    if id.kind == "ApplicationSet":
        rules = mappings(dig(spec, "ignoreApplicationDifferences"))
        spares = any(rule.get("name") in (None, child) and "syncPolicy" in str(rule) for rule in rules)
        if spares or dig(spec, "syncPolicy", "applicationsSync") in ("create-only", "create-delete"):
            return ""
        rule, path = {"name": child, "jsonPointers": ["/spec/syncPolicy"]}, "/spec/ignoreApplicationDifferences"
        patch = (
            {"op": "add", "path": f"{path}/-", "value": rule} if rules else {"op": "add", "path": path, "value": [rule]}
        )
        return f"kubectl -n {namespace} patch applicationset {name} --type json -p {shlex.quote(json.dumps([patch]))}"
    if id.kind == "ResourceSet":
        is_stopped = metadata.annotation(live, _RECONCILE) == "disabled"
        return "" if is_stopped else f"kubectl -n {namespace} annotate resourceset {name} {_RECONCILE}=disabled"
    if id.group_kind != APPLICATION:
        return "" if dig(spec, "suspend") else f"flux suspend {id.kind.lower()} {name} -n {namespace}"
    automated = dig(spec, "syncPolicy", "automated")
    is_skipped = metadata.annotation(live, "argocd.argoproj.io/skip-reconcile") == "true"
    is_stopped = automated is None or dig(automated, "enabled") is False or is_skipped
    return "" if is_stopped else f"argocd app set {name} --sync-policy none"


def _may_be_put_back(live: Manifest) -> bool:
    """Whether an active parent would undo its suspension. Flux leaves alone what `flux suspend` has set."""
    if metadata.hands_off_key(live["metadata"]) or live["kind"] == "ApplicationSet":
        return False
    entries = mappings(live["metadata"].get("managedFields"))
    managers = {each.get("manager") for each in entries if "f:suspend" in (dig(each, "fieldsV1", "f:spec") or ())}
    return managers.isdisjoint({"flux", "kustomize-controller"})


def owns_nothing(inventory: Inventory) -> bool:
    return not any(entry.uid for entry in inventory.entries)


def hold_managed_elsewhere(draft: DraftPlan) -> None:
    """An App is taken over as a whole. Until then, nothing is added to it, and none of its hooks runs."""
    holds: dict[InstanceKey, Hold] = {}
    for instance in draft.desired.instances:
        if not instance.key.app:
            continue
        if found := _manager_of(instance, draft):
            draft.elsewhere[instance.key], remedy = found
            reason = HoldReason.MANAGED_BY_ACTIVE_CONTROLLER if remedy else HoldReason.MANAGED_BY_OTHER_TOOL
            remedy = remedy or f"To take it over, run: gitops apply --adopt --only {shlex.quote(instance.key.app)}"
            holds[instance.key] = Hold(reason, f"its App is managed by {found[0]}.", remedy)
    if not holds:
        return
    for change in list(draft.changes.values()):
        if hold := holds.get(change.instance):
            is_stronger = (
                hold.reason == HoldReason.MANAGED_BY_ACTIVE_CONTROLLER
                and change.hold
                and change.hold.reason == HoldReason.MANAGED_BY_OTHER_TOOL
            )
            if change.verb != Verb.ORPHAN and (
                not change.hold or change.hold.reason == HoldReason.BLOCKED or is_stronger
            ):
                draft.put(replace(change, hold=hold))


def left_to_other_tools(draft: DraftPlan) -> dict[InstanceKey, str]:
    """Helm and kapp follow no repository. So if one of our own Apps differs from Git, nothing will deploy that."""
    stranded = set[InstanceKey]()
    if draft.elsewhere:
        for change in draft.changes.values():
            is_passive = change.hold is not None and change.hold.reason == HoldReason.MANAGED_BY_OTHER_TOOL
            if is_passive and change.alters_content and not change.instance.is_deployer:
                stranded.add(change.instance)
    return {key: tool for key, tool in draft.elsewhere.items() if key not in stranded}


def _manager_of(instance: Instance, draft: DraftPlan) -> tuple[str, str] | None:
    """What manages the App, and how to stop that if it is active."""
    observed, policy = draft.observed, draft.policy
    deployer = observed.deployers.get(instance.key)
    if deployer and deployer.how_to_stop:
        return str(deployer.id), deployer.how_to_stop
    if not owns_nothing(draft.inventories.by_instance[instance.key]):
        return None
    # Many Apps may ship one Namespace or CRD, so those prove nothing.
    lives = (observed.present(id) for id, _, _ in instance.resources if id.group_kind not in (NAMESPACE, CRD))
    tools = [live.tool for live in lives if live and live.tool]
    for tool in tools:
        if tool.controller in observed.active_controllers:
            return tool.description, observed.active_controllers[tool.controller]
    if policy.adopt and policy.chooses(instance.key.cluster, instance.lineage):
        return None
    return (tools[0].description, "") if tools else deployer and (str(deployer.id), "")


def drop_ownership_marks(draft: DraftPlan) -> list[ObjectId]:
    """For `--as-adopted`. Returns the objects that would change in nothing else."""
    same = [id for id, change in draft.changes.items() if change.is_only_adopted and not change.hold]
    for change in list(draft.changes.values()):
        if change.adopted:
            draft.put(replace(change, fields=change.content_fields, adopted=False))
    for id in same:
        del draft.changes[id]
    return same
