"""The control loop of every shard but the first. It loads revisions for its clusters, and skips the home cluster."""

from __future__ import annotations

import time

from gitops.inventory.overrides import overrides_id
from gitops.model import ObjectId
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.target import Informer, Lock
from gitops.watch.revisions import Revisions
from gitops.watch.state import WatchState

_LOOK_AT_LOCK = 1.0


def relay(state: WatchState, revisions: Revisions, lock: Lock, live: Informer) -> None:
    inbox, options, next_tick = state.inbox, state.first.options, 0.0
    inbox.known = known = dict[ObjectId, str]()
    while not inbox.stop.is_set():
        news = inbox.take(_LOOK_AT_LOCK if next_tick else 0)
        lock.check()
        known |= news.sightings
        is_tick = time.monotonic() >= next_tick
        is_stale = revisions.take_expiry() or bool(news.sightings)
        if is_tick or is_stale or news.source or news.target:
            next_tick = time.monotonic() + options.interval
            state.destination.target.reload()
            store = InventoryStore(state.destination, options.adopt, to_save=False)
            revisions.load(store, even_if_same=is_stale or (is_tick and bool(revisions.problems)))
            live.follow({*revisions.inputs, overrides_id(state.destination.project_name, state.first.record_namespace)})
        revisions.attend(None)
        state.is_ready = True
