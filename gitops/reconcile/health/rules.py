"""Chooses the rule that judges an object: the user's, a built-in kind's, an operator's, or the general one."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from gitops.model import Manifest, ObjectId, dig, group_of
from gitops.reconcile.health.builtin import BUILTIN_RULES
from gitops.reconcile.health.crd_hints import NO_HINTS, CrdHints
from gitops.reconcile.health.general import general_health
from gitops.reconcile.health.standard import standard_health
from gitops.reconcile.health.table import table_health
from gitops.reconcile.health.verdict import HEALTHY, NO_STATUS_YET, Health, UserRule
from gitops.reconcile.schema.kinds import builtin_kinds

# For this many seconds, a new object with no status is taken to be waiting for its controller.
STATUS_DELAY = 10.0
NEVER_REPORTS = Health("Healthy", "a guess: no controller reports on its health")


def judge(manifest: Manifest, rules: Sequence[UserRule] = (), hints: CrdHints = NO_HINTS) -> Health:
    """The result may be one of the two verdicts that only time can settle. See `verdict.py`."""
    kind = (group_of(str(manifest.get("apiVersion"))), str(manifest.get("kind")))
    id = ObjectId(*kind, *(str(dig(manifest, "metadata", key) or "") for key in ("namespace", "name")))
    found = next(filter(None, (rule.judge(manifest) for rule in rules if rule.covers(id))), None)
    if dig(manifest, "metadata", "deletionTimestamp") and (found is None or found.status == "Healthy"):
        return Health("Progressing", "it is being deleted")
    if found:
        return found
    if builtin := BUILTIN_RULES.get(kind):
        return builtin(manifest)
    if kind in builtin_kinds().known:
        return HEALTHY
    return standard_health(manifest) or table_health(manifest, kind) or general_health(manifest, hints)


def health(manifest: Manifest, rules: Sequence[UserRule] = ()) -> Health:
    """For an object whose CRD is unknown."""
    found = judge(manifest, rules)
    return NEVER_REPORTS if found is NO_STATUS_YET and not is_younger(manifest, STATUS_DELAY) else found


def is_younger(manifest: Manifest, seconds: float) -> bool:
    """The server's clock may be ahead of ours."""
    with suppress(ValueError):
        created = datetime.fromisoformat(str(dig(manifest, "metadata", "creationTimestamp")))
        return abs(time.time() - created.timestamp()) < seconds
    return False
