"""The health of a pod, with the container that is at fault."""

from __future__ import annotations

from gitops.model import Manifest, dig, mappings
from gitops.reconcile.health.verdict import HEALTHY, Health, condition_of, why


def pod_health(pod: Manifest) -> Health:
    phase, message = dig(pod, "status", "phase"), dig(pod, "status", "message")
    if phase == "Succeeded":
        return HEALTHY
    if phase == "Failed":
        return Health("Degraded", str(message or _crash(pod) or "it failed"), final=True)
    # A pod that runs to completion has not failed until it ends, since it is tried again.
    runs_forever = dig(pod, "spec", "restartPolicy") in (None, "Always")
    if obstacle := _obstacle(pod):
        return Health("Degraded" if runs_forever else "Progressing", obstacle)
    if runs_forever and phase == "Running" and condition_of(pod, "Ready", "True"):
        return HEALTHY
    if crash := _crash(pod):
        return Health("Degraded" if runs_forever else "Progressing", crash)
    if runs_forever and phase == "Running":
        return Health("Progressing", "it is not ready")
    if unscheduled := condition_of(pod, "PodScheduled", "False"):
        return Health("Progressing", f"it is not scheduled: {why(unscheduled)}")
    return Health("Progressing", str(message or f"it is {phase or 'Pending'}"))


def _containers(pod: Manifest) -> list[tuple[str, Manifest]]:
    found = []
    for key, title in (("initContainerStatuses", "init container"), ("containerStatuses", "container")):
        found += [(f"{title} {each.get('name')}", each) for each in mappings(dig(pod, "status", key))]
    return found


def _obstacle(pod: Manifest) -> str:
    """Why a container cannot start, or start again."""
    for title, container in _containers(pod):
        reason = str(dig(container, "state", "waiting", "reason"))
        if reason.startswith(("Err", "Invalid")) or reason.endswith(("Error", "BackOff")):
            ending = _ending(container) if reason == "CrashLoopBackOff" else ""
            subject = f"{title} keeps crashing, last {ending}" if ending else title
            return f"{subject}: {why(container['state']['waiting'])}"
    return ""


def _crash(pod: Manifest) -> str:
    for title, container in _containers(pod):
        has_finished = dig(container, "state", "terminated", "exitCode") == 0
        if not (container.get("ready") or has_finished) and (ending := _ending(container)):
            return f"{title} has crashed, {ending}"
    return ""


def _ending(container: Manifest) -> str:
    ending = dig(container, "state", "terminated") or dig(container, "lastState", "terminated")
    if not isinstance(ending, dict):
        return ""
    reason = ending.get("reason")
    return f"with exit code {ending.get('exitCode')}" + (f" ({reason})" if reason not in (None, "Error") else "")
