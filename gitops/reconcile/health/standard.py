"""What holds for any custom kind, whether or not its operator is known."""

from __future__ import annotations

from gitops.model import Manifest, dig
from gitops.reconcile.health.verdict import UNOBSERVED, Health, condition_of, is_outdated, why
from gitops.reconcile.health.vocabulary import meaning_of

_PAUSE_KEYS = ("paused", "pause", "suspend", "suspended")


def standard_health(manifest: Manifest) -> Health | None:
    """It is paused, its status is out of date, or it has kstatus's `Stalled`."""
    if pause := _pause(manifest):
        return pause
    if any(is_outdated(report, manifest) for report in (manifest.get("status"), condition_of(manifest, "Ready"))):
        return UNOBSERVED
    stalled = None if condition_of(manifest, "Reconciling", "True") else condition_of(manifest, "Stalled", "True")
    return Health("Degraded", why(stalled), final=True) if stalled and not is_outdated(stalled, manifest) else None


def _pause(manifest: Manifest) -> Health | None:
    if key := next((key for key in _PAUSE_KEYS if dig(manifest, "spec", key) is True), None):
        return Health("Suspended", f"spec.{key} is set")
    annotations = dig(manifest, "metadata", "annotations")
    if isinstance(annotations, dict):
        for key, value in annotations.items():
            if str(value).lower() == "true" and meaning_of(str(key).rpartition("/")[2]) == "Suspended":
                return Health("Suspended", f"it has the annotation {key}")
    return None
