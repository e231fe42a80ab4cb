"""Finds the one-time consents that count for a revision."""

from __future__ import annotations

from collections.abc import Mapping

from gitops.engine.cycle import Cycle
from gitops.engine.rollout.settings import content_of
from gitops.model import InstanceKey, ObjectId
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.desired import Desired
from gitops.reconcile.plan.draft import Observed
from gitops.rollout.consent import OneTimeConsent
from gitops.rollout.progress import salted


def consents_in_force(cycle: Cycle, store: InventoryStore, desired: Desired) -> dict[InstanceKey, OneTimeConsent]:
    """Only the run that holds the lock uses them. For any other, the changes are still held."""
    consents = store.overrides.consents if cycle.run.holds_lock else ()
    current = (each for each in consents if each.until > cycle.clock.now() and not each.refusal)
    return {consent.key: consent for consent in current if is_for_content(consent, desired)}


def is_for_content(consent: OneTimeConsent, desired: Desired) -> bool:
    instance = desired.by_key.get(consent.key)
    return instance is not None and consent.digest == salted(instance.content or content_of(instance), consent.salt)


def consented_deletes(consents: Mapping[InstanceKey, OneTimeConsent], observed: Observed) -> dict[ObjectId, str]:
    """An object that someone has recreated is not the one that was shown."""
    found = {}
    for consent in consents.values():
        for id, uid in consent.deletes:
            if (live := observed.present(id)) is None or live.uid == uid:
                found[id] = consent.by
    return found
