"""A plan as tasks, each with those that it follows."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial

from gitops.core.structs import replace
from gitops.model import ASSET, NAMESPACE, ObjectId
from gitops.reconcile.apply.applier import Applier
from gitops.reconcile.apply.scheduler import Task
from gitops.reconcile.changes import Change
from gitops.reconcile.graph.edges import gate, is_gate
from gitops.reconcile.plan.delete_order import successors_of

Tasks = dict[Hashable, Task]


def tasks_of(work: Applier, wait: bool) -> Tasks:
    changes = {change.id: change for change in work.plan.changes if not change.hold}
    held = {change.id for change in work.plan.changes if change.hold}
    tasks = _writes(work, changes)
    for id, manifest, _ in work.desired.in_scope if wait else ():
        # What is absent and has no change is a Job that has come and gone.
        if id not in held and id not in work.desired.hooks and (id in changes or work.observed.present(id)):
            after = _keys([id] if id in changes else [])
            tasks.setdefault(("healthy", id), Task(id, after, partial(work.healthy, id, manifest, False)))
    for id, change in changes.items():
        if change.verb == "release" and change.live:
            tasks["change", id] = Task(id, [], partial(work.release, change.live), writes=True)
    tasks |= _deletes(work, changes)
    _order_split_assets(
        tasks, [change for change in changes.values() if change.id.group_kind == ASSET and change.write]
    )
    _add_delete_hooks(tasks, work, changes)
    return tasks


def in_turn(work: Applier, hooks: Sequence[Change], after: Sequence[Hashable]) -> Tasks:
    tasks: Tasks = {}
    for hook in hooks:
        tasks["change", hook.id] = Task(hook.id, after, partial(work.run_hook, hook), writes=True)
        after = _keys([hook.id])
    return tasks


def _writes(work: Applier, changes: Mapping[ObjectId, Change]) -> Tasks:
    """The writes, and the gates and unchanged objects through which one write needs another."""
    graph = work.desired.graph
    tasks: Tasks = {}
    pending = [id for id, change in reversed(list(changes.items())) if change.write and not _is_delete_hook(change)]
    while pending:
        id = pending.pop()
        if ("change", id) in tasks:
            continue
        change = changes.get(id)
        after = dict.fromkeys(_keys(other for other in work.plan.early_deletes.get(id, ()) if other in changes))
        for edge in graph.needs.get(id, ()):
            needed = edge.target
            earlier = _keys([needed] if needed in graph.needs else [])
            pending += [needed] if earlier else []
            # A hook's own task waits for it, and one that does not run is of no account.
            is_awaited = needed not in work.desired.hooks and (
                needed in changes or work.observed.live.get(needed) is not None
            )
            if (change or is_gate(id)) and edge.awaits_health and is_awaited:
                manifest = graph.resources[needed].manifest if needed in graph.resources else None
                tasks["healthy", needed] = Task(needed, earlier, partial(work.healthy, needed, manifest))
                earlier = [("healthy", needed)]
            after |= dict.fromkeys(earlier)
        namespace = changes.get(ObjectId(*NAMESPACE, "", id.namespace))
        if namespace and namespace.write and not namespace.recorded:
            after["change", namespace.id] = None
        run = None
        if change and change.write:
            run = partial(work.run_hook, change) if change.hook else partial(work.write, change, change.write)
        tasks["change", id] = Task(id, list(after), run, writes=run is not None)
    return tasks


def _deletes(work: Applier, changes: Mapping[ObjectId, Change]) -> Tasks:
    """They follow the writes of their App and its successors, so a moved or renamed object always exists."""
    order, tasks = work.plan.deletes_after, Tasks()
    early = {id for write, ids in work.plan.early_deletes.items() if write in changes for id in ids}
    for id in reversed(list(order)):
        early.update(order[id] if id in early else ())
    deleting = {change.instance for change in changes.values() if change.verb == "delete" or _is_delete_hook(change)}
    successors = successors_of(work.plan.changes, work.policy)
    for instance in (instance for instance in work.desired.instances if instance.key in deleting):
        awaited = {instance.key, *successors.get(instance.key, ())}
        # What succeeds a removed App can be in any other.
        writes = (c for c in changes.values() if c.write and (c.instance in awaited or instance.is_removed))
        tasks["written", instance.key] = Task(gate("writes"), _keys(c.id for c in writes if not _is_delete_hook(c)))
    for id, earlier in order.items():
        if is_gate(id):
            tasks["change", id] = Task(id, _keys(earlier))
        else:
            after = [*_keys(earlier), *([] if id in early else [("written", changes[id].instance)])]
            after += _keys(
                other for other in work.plan.late_deletes.get(id, ()) if other in changes and id not in early
            )
            tasks["change", id] = Task(id, after, partial(work.delete, changes[id]), writes=True)
    return tasks


def _order_split_assets(tasks: Tasks, assets: Sequence[Change]) -> None:
    """An Asset that gives up files follows the one that takes them up, unless that one has to follow it."""
    gained = {
        change.id: {field.new for field in change.fields if field.file and field.old is None} for change in assets
    }
    for giver in assets:
        key, lost = ("change", giver.id), {field.old for field in giver.fields if field.file and field.new is None}
        for taker in _keys(id for id in gained if lost & gained[id]):
            if not _follows(tasks, taker, key):
                tasks[key] = replace(tasks[key], after=list(dict.fromkeys([*tasks[key].after, taker])))


def _follows(tasks: Tasks, later: Hashable, sooner: Hashable) -> bool:
    seen, pending = {later}, [later]
    while pending:
        earlier = set(tasks[pending.pop()].after) - seen
        seen |= earlier
        pending += earlier
    return sooner in seen


def _add_delete_hooks(tasks: Tasks, work: Applier, changes: Mapping[ObjectId, Change]) -> None:
    for key in {change.instance for change in changes.values() if _is_delete_hook(change)}:
        its = [change for change in changes.values() if change.instance == key]
        first, last = ([c for c in its if c.hook and c.hook.when == when] for when in ("pre", "post"))
        deletes = [change.id for change in its if change.verb == "delete"]
        # The last hooks need their Namespace, which therefore outlives them, as does all that follows it.
        late = {id for id in work.plan.deletes_after if id.group_kind == NAMESPACE}
        for id, earlier in work.plan.deletes_after.items():
            late.update([id] if late.intersection(earlier) else [])
        written: list[Hashable] = [("written", key)]
        tasks |= in_turn(work, first, written)
        tasks |= in_turn(
            work, last, [*written, *_keys([*(hook.id for hook in first), *(id for id in deletes if id not in late)])]
        )
        for id in (id for id in deletes if written[0] in tasks["change", id].after):
            hooks = _keys(hook.id for hook in (*first, *(last if id in late else ())))
            tasks["change", id] = replace(tasks["change", id], after=[*tasks["change", id].after, *hooks])


def _is_delete_hook(change: Change) -> bool:
    return change.hook is not None and change.hook.occasion == "delete"


def _keys(ids: Iterable[ObjectId]) -> list[Hashable]:
    return [("change", id) for id in ids]
