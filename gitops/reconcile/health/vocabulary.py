"""What the words in a condition's type, a reason, a state or a key usually mean."""

from __future__ import annotations

import re
from functools import lru_cache

from gitops.reconcile.health.verdict import Status

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def any_of(words: str) -> re.Pattern[str]:
    """A trailing * matches any ending."""
    return re.compile("|".join(word.replace("*", r"\w*") for word in words.split()))


FAILURE = any_of("fail fails failed failing failure* error* err errored degrad* unhealthy crash* faulted fatal")
FINISHED = any_of("succeed* success* complete completed finished done passed")
# A step on the way, unless nothing comes after it.
EARLY = any_of("created initialized initialised accepted admitted launched approved registered validated")
_BAD = any_of(
    "stall* invalid* unavailable unreachable unrecoverable unsupported unauthorized unschedulable unsuccessful "
    "unable cannot denied reject* refused forbidden conflict* fault* broken abort* cancel* lost expired exceeded "
    "timeout timed terminal critical red offline blocked stuck partial* bad corrupt* misconfigur* mismatch* "
    "incompatible insufficient problem* exception revoked disconnected abnormal dead evicted preempted killed "
    "inconsistent incorrect missing violat* noncompliant exhausted backoff malformed unstable impaired inaccessible"
)
_PAUSED = any_of("paus* suspend* hibernat* stopped halted")
_BUSY = any_of(
    "pending progress* inprogress new queued wait* await* init initial unknown yellow requested scheduled submitted "
    "started creating updating upgrading installing provisioning reconciling deploying starting restarting "
    "initializing initialising configuring processing syncing scaling rolling applying building preparing issuing "
    "deleting terminating migrating restoring recovering bootstrapping validating verifying pulling importing cloning "
    "binding connecting modifying resizing retrying planning promoting finalizing finalising launching "
    "stopping draining rebalancing joining enabling activating publishing uploading downloading fetching "
    "checking changing setting scheduling executing initialization initiated incomplete outdated ongoing"
)
# Any other text that starts with a word in -ing is taken for work in progress.
_STEADY = any_of(
    "running serving listening managing watching monitoring streaming replicating leading following working passing "
    "accepting enforcing polling operating functioning forwarding receiving"
)
_NOUNS = any_of(
    "logging tracing alerting routing networking peering staging existing matching using nothing everything string "
    "ring ping warning billing caching"
)
_GOOD = any_of(
    "ready available healthy green ok running active succeed* success* complete completed done finished synced "
    "synchronized reconciled installed deployed provisioned created applied bound valid validated accepted programmed "
    "admitted resolved established connected online stable up configured initialized approved issued passed current "
    "operational updated published attached registered launched functional compliant"
)
_NEGATIONS = frozenset({"no", "not", "non", "without"})
_LACKING = any_of("ready available yet running started")
# These mean something only as the whole value of a state. `Enabled: False` is no failure, nor is `ScaledDown`.
_WHOLE_STATES: dict[Status, re.Pattern[str]] = {
    "Healthy": any_of("enabled normal idle standby optimal good live alive insync uptodate inuse exists present true"),
    "Progressing": any_of("inactive outofsync outofdate stale drifted upgrade update scaleup scaledown false"),
    "Degraded": any_of("down warn* healthwarn terminated deleted orphaned rollback rolledback"),
    "Suspended": any_of("shutdown poweredoff sleeping frozen cordoned maintenance disabled"),
}
_ELSEWHEN = any_of("last previous prev old history desired target")
_LATEST_WORK = any_of("operation update reconcil* sync apply")


def words_of(text: object) -> tuple[str, ...]:
    return _split(str(text or "")[:200])


@lru_cache(4096)
def _split(text: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _WORD.findall(text))


def last_word(text: object) -> str:
    return "".join(words_of(text)[-1:])


def mentions(text: object, words: re.Pattern[str]) -> bool:
    return any(map(words.fullmatch, words_of(text)))


def is_about_now(key: object) -> bool:
    """`previousState` and `lastBackup` are not, but `lastOperation` is."""
    return not mentions(key, _ELSEWHEN) or (words_of(key)[0] == "last" and mentions(key, _LATEST_WORK))


def is_failure(text: object) -> bool:
    """Whether it says outright that something failed, which `NotFound` does not."""
    return mentions(text, FAILURE) and meaning_of(str(text)) == "Degraded"


def meaning_of_state(text: str) -> Status | None:
    joined = "".join(words_of(text))
    if _STEADY.fullmatch(joined):
        return "Healthy"
    for status, words in _WHOLE_STATES.items():
        if words.fullmatch(joined):
            return status
    meaning, last = meaning_of(text), last_word(text)
    if meaning is None and _WHOLE_STATES["Degraded"].fullmatch(last):
        return "Degraded"
    if meaning == "Healthy" and words_of(text) == ("running", last) and not _GOOD.fullmatch(last):
        return "Progressing"  # Such as RunningHooks.
    return meaning


@lru_cache(4096)
def meaning_of(text: str) -> Status | None:
    """`ReconcileError` is Degraded, `NotReady` Progressing, `NoErrors` Healthy, and `Blue` has no meaning."""
    words = words_of(text)
    if not words:
        return None
    for index, word in enumerate(words):
        if FAILURE.fullmatch(word) or _BAD.fullmatch(word):
            is_denied = not _NEGATIONS.isdisjoint(words[max(index - 2, 0) : index])
            return "Healthy" if is_denied else "Degraded"
    if not _NEGATIONS.isdisjoint(words):
        if mentions(text, _LACKING):
            return "Progressing"
        return "Degraded" if "found" in words or mentions(text, _GOOD) else None
    if mentions(text, _PAUSED):
        return "Suspended"
    # The last word decides between ProvisioningSucceeded and ReadyCheckPending.
    if _GOOD.fullmatch(words[-1]) and not any(word.startswith(("wait", "await")) for word in words):
        return "Healthy"
    if mentions(text, _BUSY) or any(map(_is_undone, words)):
        return "Progressing"
    if mentions(text, _GOOD):
        return "Healthy"
    if words[0].endswith("ing") and not _STEADY.fullmatch(words[0]) and not _NOUNS.fullmatch(words[0]):
        return "Progressing"
    return None


def _is_undone(word: str) -> bool:
    """Such as `unready` or `notready`."""
    return any(word.startswith(prefix) and _GOOD.fullmatch(word.removeprefix(prefix)) for prefix in ("un", "not"))
