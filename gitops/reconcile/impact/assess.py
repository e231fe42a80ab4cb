"""Collects the warnings about a plan's effects: invalid fields, cascades, drift and pod restarts, among others."""

from __future__ import annotations

from collections.abc import Iterator

from gitops.core import metadata
from gitops.core.fieldpath import show, value_at
from gitops.core.masking import masked, redact
from gitops.core.reasons import WarningReason
from gitops.core.secret_text import MASK
from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.model import CONFIG_MAP, SECRET, Manifest, Notice, ObjectId, dig, mappings, same
from gitops.reconcile.changes import Change, Plan, Verb
from gitops.reconcile.desired import Desired
from gitops.reconcile.graph.references import ROLLING, Reference
from gitops.reconcile.impact.crds import breaking_crds
from gitops.reconcile.impact.dangling import dangling_references, idle_services
from gitops.reconcile.impact.exposure import exposures
from gitops.reconcile.impact.rights import rights_gained
from gitops.reconcile.impact.view import ImpactView, read_view
from gitops.reconcile.plan.config_hash import configuration_of
from gitops.reconcile.plan.draft import Observed
from gitops.reconcile.schema.canonical import canonical
from gitops.reconcile.schema.validation import may_be_newer, schema_errors
from gitops.reconcile.target import TargetReader


def assess(target: TargetReader, desired: Desired, observed: Observed, plan: Plan) -> list[Notice]:
    if not plan.changes:
        return []
    view = read_view(target, desired, observed, plan)
    checks = (
        _invalid_fields,
        dangling_references,
        idle_services,
        _consequences,
        rights_gained,
        exposures,
        breaking_crds,
        _restarts,
    )
    return [_redacted(notice, view) for check in checks for notice in check(view)]


def broken_by_deletes(desired: Desired, observed: Observed, plan: Plan) -> list[Notice]:
    """The references that the plan's deletes break. An apply reports these too. It reads nothing from the target."""
    deleted = {change.id for change in plan.changes if change.verb == Verb.DELETE and not change.hold}
    if not deleted:
        return []
    view = ImpactView(desired, observed, plan)
    return [_redacted(notice, view) for notice in dangling_references(view) if notice.cause in deleted]


def _redacted(notice: Notice, view: ImpactView) -> Notice:
    sides = (side(id) for id in (notice.id, notice.cause) if id for side in (view.before, view.after))
    with_secrets = [side for side in sides if metadata.paths_in(side, metadata.HIDDEN)]
    return replace(notice, message=redact(notice.message, *with_secrets)) if with_secrets else notice


def _invalid_fields(view: ImpactView) -> Iterator[Notice]:
    """These are warnings and not errors, since a newer cluster has fields that the built-in schemas lack."""
    desired = view.desired
    for id, manifest, _ in desired.graph.resources.values():
        crd = next((edge.target for edge in desired.graph.needs[id] if edge.why == "crd"), None)
        is_unchecked = not view.written[id].checked if id in view.written else crd in view.written
        if is_unchecked and (schema := desired.kinds.schema(manifest["apiVersion"], id.kind)):
            for steps, message in schema_errors(manifest, schema):
                # A placeholder for a secret value need not have the right type.
                if view.plan.method == "state" and value_at(masked(manifest), steps) == MASK and id.kind != "Secret":
                    continue
                if schema.builtin and may_be_newer(steps, message):
                    message = f"Kubernetes 1.34 has no field {show(steps)}. It may be a newer one"
                    yield view.notice(WarningReason.UNCHECKED, message, id, steps)
                else:
                    yield view.notice(WarningReason.INVALID_FIELD, message, id, steps)


def _consequences(view: ImpactView) -> Iterator[Notice]:
    for id, change in view.changes.items():
        if change.hold and change.verb == Verb.DELETE:
            yield view.notice(WarningReason.DELETE_HELD, f"its delete is held: {change.hold}".replace("\n", " "), id)
        if change.cascade:
            yield view.notice(WarningReason.CASCADING_DELETE, f"it takes with it: {listed(change.cascade, 10)}", id)
        if change.hold and change.hold.is_failure:
            yield view.notice(WarningReason.NEEDS_REPLACE, f"{change.hold.message} {change.hold.remedy}", id)
        elif change.immutable:
            message = f"{', '.join(change.immutable)} cannot change, so it has to be deleted and created anew"
            message += f"; {change.growth}" if change.growth else ""
            yield view.notice(WarningReason.NEEDS_REPLACE, message, id)
        if message := change.drift:
            yield view.notice(WarningReason.DRIFT, message, id)


def _restarts(view: ImpactView) -> Iterator[Notice]:
    """Which workloads get new pods, and which keep running with outdated configuration."""
    rolled = set()
    for id, change in view.written.items():
        before, after = view.before(id), view.after(id)
        if id.group_kind not in ROLLING or before is None or after is None or change.write is None:
            continue
        schema = change.write.schema
        old, new = (dig(canonical(side, schema, defaults=True), "spec", "template") for side in (before, after))
        loses_pods = change.verb == Verb.REPLACE and not change.keeps_pods
        if (not loses_pods and same(old, new)) or not (_has_pods(before) and _has_pods(after)):
            continue
        rolled.add(id)
        size = dig(before, "spec", "replicas") or dig(before, "status", "currentNumberScheduled")
        pods = f"its {size} pods" if isinstance(size, int) and size > 1 else "its pods"
        if loses_pods:
            yield view.notice(WarningReason.WILL_RESTART, f"{pods} will all stop before new ones start", id)
        elif dig(after, "spec", "paused") or dig(after, "spec", "updateStrategy", "type") == "OnDelete":
            why = "it is paused" if dig(after, "spec", "paused") else "its update strategy is OnDelete"
            message = f"its pod template changes, but {why}, so {pods} will not restart"
            yield view.notice(WarningReason.WILL_NOT_RESTART, message, id)
        else:
            how = ", all at once" if dig(after, "spec", "strategy", "type") == "Recreate" else ""
            yield view.notice(WarningReason.WILL_RESTART, f"{pods} will restart{how}", id)
    yield from _stale_readers(view, rolled)


def _stale_readers(view: ImpactView, rolled: set[ObjectId]) -> Iterator[Notice]:
    edited = {id: keys for id, change in view.written.items() if (keys := _edited_keys(change))}
    if not edited:
        return
    for id, references in view.references.items():
        before, after = view.before(id), view.after(id)
        if id.group_kind not in ROLLING or id in rolled or not (before and after and _has_pods(before)):
            continue
        readings: dict[ObjectId, list[Reference]] = {}
        for reference in configuration_of(references):
            if reference.target in edited and (not reference.key or reference.key in edited[reference.target]):
                readings.setdefault(reference.target, []).append(reference)
        for target, found in readings.items():
            if any("reloader.stakater.com/" in key for key in after["metadata"].get("annotations") or ()):
                message = f"it reads {target}, which changes, and is annotated for Reloader to restart it"
                yield view.notice(WarningReason.WILL_RESTART, message, id, found[0].field, target)
                continue
            resource = view.desired.graph.resources.get(id)
            is_mounted = all(_is_refreshed(resource.manifest if resource else after, other) for other in found)
            effect = "only the mounted files change" if is_mounted else "its pods keep the old values"
            message = f"it reads {target}, which changes, and will not restart: {effect}"
            yield view.notice(WarningReason.WILL_NOT_RESTART, message, id, found[0].field, target)


def _edited_keys(change: Change) -> set[str | int]:
    fields = change.fields if change.id.group_kind in (CONFIG_MAP, SECRET) else ()
    return {field.steps[1] for field in fields if field.steps[0] in ("data", "binaryData") and field.steps[1:]}


def _has_pods(workload: Manifest) -> bool:
    return bool(dig(workload, "spec", "replicas") != 0)


def _is_refreshed(workload: Manifest, reference: Reference) -> bool:
    """The kubelet rewrites a mounted volume, unless it is mounted by `subPath`."""
    if "volumes" not in reference.field:
        return False
    at = reference.field.index("volumes")
    name = value_at(workload, (*reference.field[: at + 2], "name"))
    containers = value_at(workload, (*reference.field[:at], "containers"))
    mounts = (mount for container in mappings(containers) for mount in mappings(container.get("volumeMounts")))
    return not any(mount.get("name") == name and ("subPath" in mount or "subPathExpr" in mount) for mount in mounts)
