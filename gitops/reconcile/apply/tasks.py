"""Turns a plan's changes into tasks, each with the tasks that must finish before it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import partial

from gitops.core.hooks import When
from gitops.core.structs import replace
from gitops.model import NAMESPACE, ObjectId
from gitops.reconcile.apply.applier import Applier
from gitops.reconcile.apply.release_writer import ReleaseWriter
from gitops.reconcile.apply.scheduler import Task
from gitops.reconcile.changes import Change, ReleaseSave, Verb
from gitops.reconcile.desired import Desired
from gitops.reconcile.graph.ordering import gate, is_gate
from gitops.reconcile.graph.references import BINDINGS, ROLES
from gitops.reconcile.graph.waves import gate_name
from gitops.reconcile.plan.delete_order import successors_of

# The key of a change's task is its object's ID. The other keys are ("healthy", ID), for a wait, ("written", App), for
# the point at which the App's deletes may start, and ("release", ID), for a write to a release's Secrets.
Tasks = dict[Hashable, Task]


def tasks_of(applier: Applier) -> Tasks:
    changes = {change.id: change for change in applier.plan.changes if not change.hold}
    tasks = _writes(applier, changes)
    if applier.options.waits:
        _await_health(tasks, applier, changes)
    _await_checks(tasks, applier, changes)
    _await_rights(tasks, applier.desired, changes)
    for id, change in changes.items():
        if change.verb == Verb.ORPHAN and change.live:
            tasks[id] = Task(id, [], partial(applier.orphan, change.live, change.instance), writes=True)
    tasks |= _deletes(applier, changes)
    _await_successors(tasks, applier, changes)
    _order_file_moves(tasks, [change for change in changes.values() if change.write])
    _add_delete_hooks(tasks, applier, changes)
    return tasks


def _await_health(tasks: Tasks, applier: Applier, changes: Mapping[ObjectId, Change]) -> None:
    held = {change.id for change in applier.plan.changes if change.hold}
    for id, manifest, _ in applier.desired.in_scope:
        instance = applier.desired.instance_of[id]
        is_unrepaired = id in applier.plan.deferred and not instance.policy.repairs_drift
        has_health = id in changes or applier.observed.present(id) or id in applier.observed.endings or is_unrepaired
        is_chosen = applier.policy.chooses(instance.key.cluster, instance.apps_of(id))
        if id not in held and id not in applier.desired.hooks and has_health and is_chosen and applier.awaits(id):
            after = [id] if id in changes else []
            tasks.setdefault(("healthy", id), Task(id, after, partial(applier.healthy, id, manifest, False)))


def _await_rights(tasks: Tasks, desired: Desired, changes: Mapping[ObjectId, Change]) -> None:
    """A tenant's writes follow the roles and bindings that other Apps write, unless those wait for the tenant."""
    if not any(instance.policy.account for instance in desired.instances):
        return
    writes = [change for change in changes.values() if change.write and change.id in tasks]
    grants: dict[str, list[ObjectId]] = {}
    for change in writes:
        if change.id.group_kind in (*ROLES, *BINDINGS) and not desired.by_key[change.instance].policy.account:
            grants.setdefault(change.id.namespace, []).append(change.id)
    earlier = _all_before(tasks, [id for ids in grants.values() for id in ids])
    for id in (change.id for change in writes if desired.by_key[change.instance].policy.account):
        if id not in earlier:
            needed = {*grants.get(id.namespace, ()), *grants.get("", ())}.difference(tasks[id].after)
            tasks[id] = replace(tasks[id], after=[*tasks[id].after, *needed])


def _await_checks(tasks: Tasks, applier: Applier, changes: Mapping[ObjectId, Change]) -> None:
    """A health check may name an object that is not the App's own. A watcher leaves those to its status."""
    desired, held = applier.desired, {change.instance for change in applier.plan.changes if change.hold}
    if applier.options.urgent or not desired.kinds.complete:
        return
    for instance in desired.instances:
        key = instance.key
        is_applied = instance.state == "rendered" and key not in held
        if is_applied and key in applier.options.waits and applier.policy.chooses(key.cluster, instance.lineage):
            own = [id for id, _, _ in instance.resources if id in tasks and id in changes]
            for id in instance.outside_checks:
                after = [*own, id] if id in changes else own
                tasks.setdefault(("healthy", id), Task(id, after, partial(applier.healthy, id, None, False)))


def in_sequence(applier: Applier, hooks: Sequence[Change], phase: When, after: Sequence[Hashable]) -> Tasks:
    tasks: Tasks = {}
    for hook in hooks:
        if not (hook.hook and phase in hook.hook.phases):
            continue
        key: Hashable = hook.id if phase == hook.hook.when else (phase, hook.id)
        tasks[key] = Task(hook.id, after, partial(applier.run_hook, hook), writes=True, phase=phase)
        after = [key]
    return tasks


def begin_releases(tasks: Tasks, releases: ReleaseWriter, saves: Sequence[ReleaseSave], desired: Desired) -> None:
    """A revision is stored after its namespace and its App's dependencies, and before its other objects."""
    for save in saves:
        needed = [ObjectId(*NAMESPACE, "", save.id.namespace)]
        needed += (gate(gate_name(name)) for name in desired.by_key[save.instance].depends_on)
        key, after = ("release", save.id), [id for id in needed if id in tasks]
        earlier = _all_before(tasks, after)
        members = [id for id in save.objects if id in tasks and tasks[id].writes and id not in earlier]
        if members and save.revision.body:
            tasks[key] = Task(save.id.secret(save.revision.number), after, partial(releases.begin, save))
            tasks |= {id: replace(tasks[id], after=[*tasks[id].after, key]) for id in members}


def _writes(applier: Applier, changes: Mapping[ObjectId, Change]) -> Tasks:
    """The writes, and the gates and unchanged objects through which one write depends on another."""
    graph = applier.desired.graph
    tasks: Tasks = {}
    pending = [id for id, change in reversed(list(changes.items())) if change.write and not change.is_delete_hook]
    pending += (node for node, (hook, _) in graph.stages.reruns.items() if hook in changes)
    while pending:
        id = pending.pop()
        if id in tasks:
            continue
        change = changes.get(id)
        after: list[Hashable] = [other for other in applier.plan.early_deletes.get(id, ()) if other in changes]
        for edge in graph.needs.get(id, ()):
            needed = edge.target
            earlier = [needed] if needed in graph.needs else []
            pending += earlier
            # A hook's own task waits for its health, and a hook that does not run is ignored.
            exists = needed in changes or applier.observed.live.get(needed) is not None
            exists |= edge.why == "check" and applier.desired.kinds.complete
            exists |= bool(applier.observed.failure_of_expired(needed))
            awaits_health = edge.awaits_health or (edge.why == "installed" and applier.awaits(needed))
            if (change or is_gate(id)) and awaits_health and exists and needed not in applier.desired.hooks:
                manifest = graph.resources[needed].manifest if needed in graph.resources else None
                tasks["healthy", needed] = Task(needed, earlier, partial(applier.healthy, needed, manifest))
                after.append(("healthy", needed))
            else:
                after += earlier
        namespace = changes.get(ObjectId(*NAMESPACE, "", id.namespace))
        if namespace and namespace.write and not namespace.recorded:
            after.append(namespace.id)
        tasks[id] = _write_task(applier, id, changes, list(dict.fromkeys(after)))
    return tasks


def _write_task(
    applier: Applier, node: ObjectId, changes: Mapping[ObjectId, Change], after: Sequence[Hashable]
) -> Task:
    id, phase = applier.desired.graph.stages.reruns.get(node, (node, ""))
    change = changes.get(id)
    if change is None or change.write is None:
        return Task(node, after)
    if change.hook is None:
        return Task(id, after, partial(applier.write, change, change.write), writes=True)
    phase = phase or change.hook.settings.phases(change.hook.occasion)[0]
    if phase not in change.hook.phases:
        return Task(node, after)
    return Task(id, after, partial(applier.run_hook, change), writes=True, phase=phase)


def _deletes(applier: Applier, changes: Mapping[ObjectId, Change]) -> Tasks:
    """Deletes wait for the writes of their App and its successors, so a moved or renamed object always exists."""
    plan, tasks = applier.plan, Tasks()
    early = {id for write, ids in plan.early_deletes.items() if write in changes for id in ids}
    early |= {id for id, change in changes.items() if change.makes_way}
    for id in reversed(list(plan.deletes_after)):
        early.update(plan.deletes_after[id] if id in early else ())
    successors = successors_of(plan.changes, applier.policy)
    deleting = {change.instance for change in changes.values() if change.verb == Verb.DELETE or change.is_delete_hook}
    for key in applier.desired.by_key:
        if key not in deleting:
            continue
        # The successor of a removed App can be in any other App.
        awaited, is_removed = {key, *successors.get(key, ())}, applier.desired.by_key[key].is_removed
        writes = (change for change in changes.values() if change.write and (is_removed or change.instance in awaited))
        tasks["written", key] = Task(gate("writes"), [change.id for change in writes if not change.is_delete_hook])
    for id, earlier in plan.deletes_after.items():
        if is_gate(id):
            tasks[id] = Task(id, earlier)
        else:
            late = (write for write in plan.late_deletes.get(id, ()) if write in changes)
            after = earlier if id in early else [*earlier, ("written", changes[id].instance), *late]
            tasks[id] = Task(id, after, partial(applier.delete, changes[id]), writes=True)
    return tasks


def _await_successors(tasks: Tasks, applier: Applier, changes: Mapping[ObjectId, Change]) -> None:
    """All of an App's deletes wait, since the old workload needs its ConfigMaps, its Service and so on."""
    for change in changes.values():
        if change.instance not in applier.options.awaits_successors:
            continue
        for id in change.successors:
            run = partial(applier.healthy, id, applier.desired.graph.resources[id].manifest, False)
            tasks.setdefault(("healthy", id), Task(id, [id] if id in changes else [], run))
            written = tasks["written", change.instance]
            if ("healthy", id) not in written.after:
                tasks["written", change.instance] = replace(written, after=[*written.after, ("healthy", id)])


def _order_file_moves(tasks: Tasks, writes: Sequence[Change]) -> None:
    """A write that drops a file waits for the write that adds the same content, unless that would be a cycle."""
    files = {change.id: found for change in writes if (found := [field for field in change.fields if field.file])}
    added = {id: {field.new for field in fields if field.old is None} for id, fields in files.items()}
    for id, fields in files.items():
        dropped = {field.old for field in fields if field.new is None}
        for other in added:
            if dropped & added[other] and other not in tasks[id].after and id not in _all_before(tasks, [other]):
                tasks[id] = replace(tasks[id], after=[*tasks[id].after, other])


def _all_before(tasks: Tasks, keys: Sequence[Hashable]) -> set[Hashable]:
    """These tasks, and all that they wait for."""
    visited, pending = set(keys), list(keys)
    while pending:
        earlier = set(tasks[pending.pop()].after) - visited
        visited |= earlier
        pending += earlier
    return visited


def _add_delete_hooks(tasks: Tasks, applier: Applier, changes: Mapping[ObjectId, Change]) -> None:
    for key in {change.instance for change in changes.values() if change.is_delete_hook}:
        own = [change for change in changes.values() if change.instance == key]
        deletes = [change.id for change in own if change.verb == Verb.DELETE]
        # Post-delete hooks need their Namespace, so its delete and all that follow it wait for them.
        late = {id for id in applier.plan.deletes_after if id.group_kind == NAMESPACE}
        for id, earlier in applier.plan.deletes_after.items():
            late.update([id] if late.intersection(earlier) else [])
        written = ("written", key)
        pre = in_sequence(applier, own, "pre", [written])
        post = in_sequence(applier, own, "post", [written, *pre, *(id for id in deletes if id not in late)])
        tasks |= pre | post
        for id in deletes:
            if written in tasks[id].after:
                tasks[id] = replace(tasks[id], after=[*tasks[id].after, *pre, *(post if id in late else ())])
