"""What the words in a condition's type, a reason or a phase usually mean."""

from __future__ import annotations

import re
from functools import lru_cache

from gitops.reconcile.health.verdict import Status

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def _any_of(words: str) -> re.Pattern[str]:
    """A trailing * matches any ending."""
    return re.compile("|".join(word.replace("*", r"\w*") for word in words.split()))


_BAD = _any_of(
    "fail* error* err errored degrad* stall* invalid* unhealthy unavailable unreachable unrecoverable unsupported "
    "unauthorized unschedulable unsuccessful unable cannot denied reject* refused forbidden conflict* fault* broken "
    "crash* abort* cancel* lost expired exceeded timeout timed fatal terminal critical red offline blocked stuck "
    "partial* bad corrupt* misconfigur* mismatch* incompatible insufficient problem* exception revoked disconnected"
)
_PAUSED = _any_of("paus* suspend* hibernat* stopped halted")
_BUSY = _any_of(
    "pending progress* inprogress new queued wait* await* init initial unknown yellow requested scheduled submitted "
    "started creating updating upgrading installing provisioning reconciling deploying starting restarting "
    "initializing initialising configuring processing syncing scaling rolling applying building preparing issuing "
    "deleting terminating migrating restoring recovering bootstrapping validating verifying pulling importing cloning "
    "binding connecting modifying resizing retrying planning promoting finalizing finalising launching "
    "stopping draining rebalancing joining enabling activating publishing uploading downloading fetching "
    "checking changing setting scheduling executing unready"
)
_GOOD = _any_of(
    "ready available healthy green ok running active succe* complete* done finished synced synchronized reconciled "
    "installed deployed provisioned created applied bound valid validated accepted programmed admitted resolved "
    "established connected online stable up configured initialized approved issued passed current operational "
    "updated published attached registered launched functional"
)
_NEGATIONS = frozenset({"no", "not", "non", "without"})


def words_of(text: object) -> list[str]:
    return [word.lower() for word in _WORD.findall(str(text or "")[:200])]


@lru_cache(4096)
def meaning_of(text: str) -> Status | None:
    """`ReconcileError` is Degraded, `NotReady` Progressing, `NoErrors` Healthy, and `Blue` has no meaning."""
    words = words_of(text)
    is_negated = not _NEGATIONS.isdisjoint(words)
    if any(map(_BAD.fullmatch, words)):
        return "Healthy" if words[0] in _NEGATIONS and _BAD.fullmatch(words[1]) else "Degraded"
    if is_negated:
        is_lacking = any(word in ("ready", "available", "yet", "running", "started") for word in words)
        return (
            "Progressing"
            if is_lacking
            else "Degraded"
            if "found" in words or any(map(_GOOD.fullmatch, words))
            else None
        )
    if any(map(_PAUSED.fullmatch, words)):
        return "Suspended"
    # The last word decides between ProvisioningSucceeded and ReadyCheckPending.
    if words and _GOOD.fullmatch(words[-1]) and not any(word.startswith(("wait", "await")) for word in words):
        return "Healthy"
    if any(map(_BUSY.fullmatch, words)):
        return "Progressing"
    return "Healthy" if any(map(_GOOD.fullmatch, words)) else None
