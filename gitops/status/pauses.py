"""`gitops pause` and `gitops resume`. A pause is kept on the cluster that it is for, and needs no lock."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.engine import Cycle
from gitops.errors import Problem, UsageError
from gitops.fleet.run import Fleet
from gitops.inventory.overrides import Pause, Steering, now, steer
from gitops.model import InstanceKey, ObjectId
from gitops.project.inventory_store import Books
from gitops.reconcile.changes import WHOLE_PROJECT
from gitops.reconcile.desired import Desired
from gitops.reconcile.inventory import Record
from gitops.status.fleet_view import survey
from gitops.status.object_names import the_object
from gitops.targets.holder import user_name

Steered = list[tuple[str, Pause]]  # Each with its cluster.


class _Known(NamedTuple):
    cycle: Cycle
    ids: dict[ObjectId, str]  # Each with its Cluster.
    apps: set[InstanceKey]
    pauses: Sequence[Pause]
    records: Collection[Record]


def pause(fleet: Fleet, text: str, reason: str, seconds: float | None) -> tuple[Steered, list[Problem]]:
    sites, problems, _ = survey(fleet, _known)
    since, steered = now(), Steered()
    until = since + timedelta(seconds=seconds) if seconds else None
    for site, cluster, subject in _meant(text, sites, problems):
        id, app = (subject, "") if isinstance(subject, ObjectId) else (None, subject)
        objects = tuple(one.id for its in site.records if app and app in (*its.groups, its.app) for one in its.entries)
        new = Pause(id=id, app=app, reason=reason, by=user_name(), since=since, until=until, objects=objects)
        steer(site.cycle.target, site.cycle.destination.project_name, partial(_with, subject, [new]))
        steered.append((cluster, new))
    return steered, problems


def resume(fleet: Fleet, text: str) -> tuple[Steered, list[Problem]]:
    sites, problems, _ = survey(fleet, _known)
    steered = Steered()
    for site, cluster, subject in _meant(text, sites, problems):
        if ended := [(cluster, one) for one in site.pauses if one.subject == subject]:
            steer(site.cycle.target, site.cycle.destination.project_name, partial(_with, subject, []))
            steered += ended
    if not steered:
        paused = sorted({one.title for site in sites for one in site.pauses})
        raise UsageError(f"{text} is not paused. " + (f"These are: {listed(paused, 10)}." if paused else "Nothing is."))
    return steered, problems


def _with(subject: ObjectId | str, new: Collection[Pause], old: Steering) -> Steering:
    return replace(old, pauses=(*(one for one in old.pauses if one.subject != subject), *new))


def _known(cycle: Cycle, books: Books, desired: Desired) -> _Known:
    pauses, name = books.steering.active, cycle.site.name
    ids = {one.id: name for one in pauses if one.id} | {
        id: record.cluster for id, (record, _) in books.records.entries.items()
    }
    ids |= {id: instance.key.cluster for id, instance in desired.instance_of.items()}
    apps = {InstanceKey(app, one.key.cluster) for one in desired.instances for app in one.lineage if app}
    return _Known(
        cycle,
        ids,
        apps | {InstanceKey(one.app, name) for one in pauses if one.app and all(one.app != key.app for key in apps)},
        pauses,
        books.records.by_instance.values(),
    )


def _meant(text: str, sites: Sequence[_Known], problems: Sequence[Problem]) -> list[tuple[_Known, str, ObjectId | str]]:
    """With no `@CLUSTER`, it is meant on every cluster. An App's name comes first, then the project's."""
    app, _, cluster = text.partition("@")
    apps = [(site, key) for site in sites for key in sorted(site.apps)]
    for name in (app, f"Asset/{app}"):
        if found := [(site, key) for site, key in apps if key.app == name and cluster in ("", key.cluster)]:
            return [(site, key.cluster, key.app) for site, key in found]
    whole = [site for site in sites if cluster in ("", site.cycle.site.name, *site.cycle.site.names)]
    if whole and app == whole[0].cycle.destination.project_name:
        return [(site, site.cycle.site.name, WHOLE_PROJECT) for site in whole]
    ids = {id._replace(cluster=name): site for site in sites for id, name in site.ids.items()}
    try:
        meant = the_object(text, ids, (key.app for _, key in apps), on_any_clusters=True)
    except UsageError as error:
        raise UsageError("\n".join(map(str, (*problems, error)))) from None
    return [(ids[id], id.cluster, id._replace(cluster="")) for id in meant]
