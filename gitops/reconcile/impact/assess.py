"""Every warning about what a plan will do."""

from __future__ import annotations

from collections.abc import Iterator

from gitops.core import marks
from gitops.core.fieldpath import value_at
from gitops.core.masking import MASK, masked, redact
from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.model import Notice
from gitops.reconcile.changes import Change, Plan
from gitops.reconcile.desired import Desired
from gitops.reconcile.impact.dangling import dangling_references
from gitops.reconcile.impact.restarts import restarts
from gitops.reconcile.impact.rights import rights_gained
from gitops.reconcile.impact.scene import Scene, set_scene
from gitops.reconcile.impact.selection import idle_services
from gitops.reconcile.plan.observed import Observed
from gitops.reconcile.schema.validation import schema_faults
from gitops.reconcile.target import Target


def assess(target: Target, desired: Desired, observed: Observed, plan: Plan) -> list[Notice]:
    if not plan.changes:
        return []
    scene = set_scene(target, desired, observed, plan)
    checks = (_invalid_fields, dangling_references, idle_services, _consequences, rights_gained, restarts)
    return [_redacted(notice, scene) for check in checks for notice in check(scene)]


def broken_by_deletes(desired: Desired, observed: Observed, plan: Plan) -> list[Notice]:
    """The part that a run says too. It reads nothing from the target."""
    going = {change.id for change in plan.changes if change.verb == "delete" and not change.hold}
    if not going:
        return []
    scene = Scene(desired, observed, plan)
    return [_redacted(notice, scene) for notice in dangling_references(scene) if notice.cause in going]


def _redacted(notice: Notice, scene: Scene) -> Notice:
    sides = (side(id) for id in (notice.id, notice.cause) if id for side in (scene.before, scene.after))
    secretive = [side for side in sides if marks.paths_in(side, marks.HIDDEN)]
    return replace(notice, message=redact(notice.message, *secretive)) if secretive else notice


def _invalid_fields(scene: Scene) -> Iterator[Notice]:
    """A warning and not an error, since a newer cluster has fields that the built-in schemas lack."""
    desired = scene.desired
    for id, manifest, _ in desired.graph.resources.values():
        crd = next((edge.target for edge in desired.graph.needs[id] if edge.why == "crd"), None)
        is_unchecked = not scene.written[id].checked if id in scene.written else crd in scene.written
        if is_unchecked and (shape := desired.kinds.shape(manifest["apiVersion"], id.kind)):
            for steps, message in schema_faults(manifest, shape):
                # A stand-in for a secret need not have its type.
                if scene.plan.method != "state" or value_at(masked(manifest), steps) != MASK or id.kind == "Secret":
                    yield scene.notice("InvalidField", message, id, steps)


def _consequences(scene: Scene) -> Iterator[Notice]:
    for id, change in scene.changes.items():
        if change.hold and change.verb == "delete":
            yield scene.notice("DeleteHeld", f"its delete is held: {change.hold}".replace("\n", " "), id)
        if change.cascade:
            yield scene.notice("CascadingDelete", f"it takes with it: {listed(change.cascade, 10)}", id)
        if change.immutable:
            message = f"{', '.join(change.immutable)} cannot change, so it has to be deleted and created anew"
            yield scene.notice("NeedsReplace", message, id)
        if message := _drift(change):
            yield scene.notice("Drift", message, id)


def _drift(change: Change) -> str:
    if change.vanished:
        return "it was deleted outside Git"
    by_writer: dict[str, list[str]] = {}
    for field in change.fields:
        if field.drift:
            manager, time = field.drift
            by_writer.setdefault(f"by {manager} at {time}" if manager else "outside Git", []).append(field.path)
    return "; ".join(f"{listed(paths, 5)} changed {writer}" for writer, paths in by_writer.items())
