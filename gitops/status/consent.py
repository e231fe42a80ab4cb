"""`apply --ignore-windows` and `apply --allow-delete` while a watcher runs: it gets that consent for one change."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial

from gitops.core.structs import replace
from gitops.engine.cycle import Cycle
from gitops.engine.fleet import Fleet
from gitops.engine.rollout.settings import content_of
from gitops.errors import GitopsError, InputError, LockedError, UsageError
from gitops.events import Executing
from gitops.inventory.overrides import Overrides, load_overrides
from gitops.inventory.updates import PlanContext
from gitops.model import SECRET, ObjectId
from gitops.reconcile.changes import Change, Plan, Result, Verb
from gitops.rollout.consent import OneTimeConsent
from gitops.rollout.progress import salted
from gitops.status.through_watcher import await_watcher, statuses_in

_Given = Sequence[tuple[Cycle, Sequence[OneTimeConsent]]]
_MARGIN = timedelta(minutes=1)  # For clocks that differ.


def apply_with_consent(fleet: Fleet, show: Callable[[Plan], None]) -> Result:
    options = fleet.home.project.options
    if options.adopt or options.allow_older or not options.prune:
        raise UsageError("A running watcher has its own flags. Only --ignore-windows and --allow-delete are passed on.")
    plan, planned = fleet.diff()
    if plan.refusals:
        raise InputError(plan.refusals)
    given = [(cycle, list(consents_for(cycle, context))) for cycle, context in planned]
    if any(consents for _, consents in given):
        show(plan)
    fleet.home.listener(Executing(0))
    try:
        give(given)
        return await_watcher(fleet, plan, statuses_in(planned), lambda: _check_accepted(given))
    finally:
        withdraw(given)


def consents_for(cycle: Cycle, context: PlanContext) -> Iterator[OneTimeConsent]:
    """For the changes of a plan that was made with the flags."""
    options = cycle.project.options
    until = cycle.clock.now() + timedelta(seconds=cycle.project.timeout) + _MARGIN
    for instance in context.chosen:
        key = instance.key
        changes = [change for change in context.changes_under(key) if not change.hold]
        ignores_windows = options.ignore_windows and bool(instance.controls.windows and changes)
        deletes = tuple(_losses(context, changes)) if options.allow_delete else ()
        if ignores_windows or deletes:
            salt = os.urandom(16).hex()
            digest = salted(instance.content or content_of(instance), salt)
            consent = OneTimeConsent(
                app=key.app, cluster=key.cluster, salt=salt, digest=digest, by=cycle.user(), until=until
            )
            yield replace(consent, ignores_windows=ignores_windows, deletes=deletes)


def give(given: _Given) -> None:
    for cycle, consents in given:
        if consents:
            cycle.edit_overrides(partial(_with, consents))


def withdraw(given: _Given) -> None:
    """If this fails, they expire."""
    for cycle, consents in given:
        with suppress(GitopsError):
            if consents:
                cycle.edit_overrides(partial(_without, consents))


def _with(consents: Sequence[OneTimeConsent], old: Overrides) -> Overrides:
    return replace(old, consents=(*old.consents, *consents))


def _without(consents: Sequence[OneTimeConsent], old: Overrides) -> Overrides:
    salts = {consent.salt for consent in consents}
    return replace(old, consents=tuple(other for other in old.consents if other.salt not in salts))


def _losses(context: PlanContext, changes: Sequence[Change]) -> Iterator[tuple[ObjectId, str]]:
    """What `--allow-delete` may be needed for: a removal, a replace, a password, or the history of a release."""
    for change in changes:
        if change.verb in (Verb.DELETE, Verb.ORPHAN, Verb.REPLACE) or change.id.group_kind == SECRET:
            yield change.id, change.live.uid if change.live else ""
    for key in {context.reinstalls.get(change.instance) for change in changes if change.reinstalls}:
        if key:
            for release in context.inventories.by_instance[key].releases:
                yield release.id.secret(1), ""


def _check_accepted(given: _Given) -> None:
    for cycle, consents in given:
        salts = {consent.salt for consent in consents}
        cycle.target.reload()
        if salts:
            for stored in load_overrides(cycle.target, cycle.project_name).consents:
                if stored.refusal and stored.salt in salts:
                    advice = "Push or pull, so that you both have the same commit, and try again."
                    raise LockedError(f"The watcher did not take the consent: {stored.refusal}.", advice)
