"""Finds what Flux, Argo CD or Helm still manages, and what has to be stopped before it can be taken over."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from gitops.core import metadata
from gitops.core.reasons import HoldReason
from gitops.core.structs import replace
from gitops.model import CRD, NAMESPACE, GroupKind, Manifest, ObjectId, dig, group_of, mappings
from gitops.reconcile.changes import Hold
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.object_meta import APPLICATION, summarise
from gitops.reconcile.plan.draft import DraftPlan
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
_SPARE_SYNC_POLICY = '{"spec":{"ignoreApplicationDifferences":[{"jsonPointers":["/spec/syncPolicy"]}]}}'


class LiveDeployers:
    """The objects of Flux and Argo CD on a cluster. Each list is read once."""

    def __init__(self, target: TargetReader, kinds: Kinds) -> None:
        self._target, self._kinds = target, kinds
        self._lists: dict[tuple[GroupKind, str], list[Manifest] | Unreadable] = {}

    def how_to_stop(self, id: ObjectId) -> str:
        """The commands that stop it and each parent that would put it back. Empty if it is stopped for good."""
        if isinstance(live := self._get(id), Unreadable):
            return f"Whether {id.kind} {id.name} is suspended cannot be read: {live.why}"
        steps, seen = list[str](), set[ObjectId]()
        while isinstance(live, dict) and (id := ObjectId.of(live)) not in seen:
            seen.add(id)
            if command := _command_to_stop(live):
                subject = f"the automated sync of {id}" if id.group_kind == APPLICATION else str(id)
                why = ", which would put it back" if len(seen) > 1 else " first"
                steps.insert(0, f"Suspend {subject}{why}: {command}")
            elif not _may_be_put_back(live):
                break
            live = self._get(parent) if (parent := _parent_of(live)) else None
        return "\n".join(steps)

    def running(self, instance: Instance) -> str:
        """The deployer that this App stands for, if it exists, or else a group that would create it."""
        for name in reversed(instance.lineage if instance.key.is_deployer and not instance.key.cluster else ()):
            kind, namespace, short = name.split("/")
            live = self._get(id := ObjectId(*_KINDS[kind], namespace, short))
            if isinstance(live, dict):
                return str(id) if name == instance.key.app or _command_to_stop(live) else ""
        return ""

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


def _command_to_stop(live: Manifest) -> str:
    """Empty if it is stopped."""
    id, spec = ObjectId.of(live), live.get("spec")
    name, namespace = shlex.quote(id.name), shlex.quote(id.namespace)
    if id.kind == "ApplicationSet":
        spares = "syncPolicy" in str(dig(spec, "ignoreApplicationDifferences"))
        spares |= dig(spec, "syncPolicy", "applicationsSync") in ("create-only", "create-delete")
        return (
            ""
            if spares
            else f"kubectl -n {namespace} patch applicationset {name} --type merge -p '{_SPARE_SYNC_POLICY}'"
        )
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
    for instance in draft.desired.instances:
        is_adopted = draft.policy.adopt and draft.policy.chooses(instance.key.cluster, instance.lineage)
        is_free = instance.key.app and not is_adopted and owns_nothing(draft.inventories.by_instance[instance.key])
        if is_free and (manager := next(_managers(instance, draft), "")):
            draft.elsewhere[instance.key] = manager
    for change in list(draft.changes.values()) if draft.elsewhere else ():
        is_held = change.hold and change.hold.reason != HoldReason.BLOCKED
        if change.instance in draft.elsewhere and change.write and not is_held:
            remedy = f"To take it over, run: gitops apply --adopt --only {shlex.quote(change.instance.app)}"
            message = f"its App is managed by {draft.elsewhere[change.instance]}."
            draft.put(replace(change, hold=Hold(HoldReason.MANAGED_BY_OTHER_TOOL, message, remedy)))


def _managers(instance: Instance, draft: DraftPlan) -> Iterator[str]:
    """Many Apps may ship one Namespace or CRD, so those prove nothing."""
    for id, _, _ in instance.resources:
        if id.group_kind not in (NAMESPACE, CRD) and (live := draft.observed.present(id)) and live.tool:
            yield live.tool.description
    if deployer := draft.observed.deployers.get(instance.key):
        yield deployer


def drop_ownership_marks(draft: DraftPlan) -> list[ObjectId]:
    """For `--as-adopted`. Returns the objects that would change in nothing else."""
    same = [id for id, change in draft.changes.items() if change.is_only_adopted and not change.hold]
    for change in list(draft.changes.values()):
        if change.adopted:
            draft.put(replace(change, fields=change.content_fields, adopted=False))
    for id in same:
        del draft.changes[id]
    return same
