"""Which objects Flux waits for. It uses kstatus, for which anything else is ready as soon as it exists."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase

from gitops.model import CRD, PVC, Manifest, ObjectId
from gitops.reconcile.health.verdict import condition_of, is_outdated

_KNOWN_KINDS = frozenset(
    {
        *(("apps", kind) for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")),
        ("", "Pod"),
        ("batch", "Job"),
        CRD,
        PVC,
    }
)


def is_awaited(live: Manifest, ruled_kinds: Iterable[str]) -> bool:
    """`ruled_kinds` has a glob of `GROUP/KIND` for each of the user's own rules."""
    kind = ObjectId.of(live).group_kind
    if kind in _KNOWN_KINDS or any(fnmatchcase("/".join(kind), glob) for glob in ruled_kinds):
        return True
    is_unsettled = condition_of(live, "Reconciling", "True") or condition_of(live, "Stalled", "True")
    is_unready = condition_of(live, "Ready") and not condition_of(live, "Ready", "True")
    return bool(is_unsettled or is_unready or is_outdated(live.get("status"), live))
