"""The health of a kind that has no rule of its own, from the conventions that most controllers follow.

The worst finding decides. Weak signs of trouble count only if nothing vouches for the whole object.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from gitops.model import Manifest, dig
from gitops.reconcile.health import conditions, counts, fields
from gitops.reconcile.health.crd_hints import NO_HINTS, CrdHints
from gitops.reconcile.health.fields import State
from gitops.reconcile.health.verdict import (
    HEALTHY,
    NO_STATUS_YET,
    NO_VERDICT_YET,
    Health,
    Status,
    condition_of,
    is_outdated,
    why,
)
from gitops.reconcile.health.vocabulary import (
    EARLY,
    FINISHED,
    any_of,
    is_failure,
    last_word,
    meaning_of,
    meaning_of_state,
    mentions,
    words_of,
)

_WORST_FIRST: tuple[Status, ...] = ("Degraded", "Suspended", "Progressing", "Healthy")
_NO_PROBLEM = Health("Healthy", "a guess: its status reports no problem")
_STOP_KEYS = ("stopped", "shutdown", "halted", "hibernate", "hibernated")
_JOBS = any_of("run job workflow backup restore build task migration scan promotion experiment test execution")
_NEVER_ENDING = any_of("cron scheduled recurring scaled session streaming")
_RUNNING = any_of("running active")
_SERVING = any_of("ready running active available healthy")
_START_TIMES = ("startTime", "startTimestamp", "startedAt")
_END_TIMES = ("completionTime", "completionTimestamp", "completedAt", "finishedAt", "finishTime", "endTime")
_RECONCILED = any_of("reconcil*")


def general_health(manifest: Manifest, hints: CrdHints = NO_HINTS) -> Health:
    """For an object on which `standard_health` has no verdict."""
    status = manifest.get("status")
    if isinstance(status, str):
        status = {"status": status}
    if not isinstance(status, dict):
        return NO_STATUS_YET
    if all(value in (None, "", [], {}) for value in status.values()):
        return NO_VERDICT_YET if _expects_verdict(status) else NO_STATUS_YET
    reconciling = condition_of(manifest, "Reconciling", "True")
    if reconciling and meaning_of(str(reconciling.get("reason"))) != "Healthy":
        return Health("Progressing", why(reconciling))
    return _Reading(manifest, status, hints).verdict()


def _expects_verdict(keys: Iterable[str]) -> bool:
    return any(key in ("conditions", "phase", "state", "status") for key in keys)


class _Reading:
    """One object's status, sorted into the things that can speak about its health."""

    def __init__(self, manifest: Manifest, status: Manifest, hints: CrdHints) -> None:
        self.manifest, self.status, self.hints = manifest, status, hints
        self.spec: Manifest = manifest["spec"] if isinstance(manifest.get("spec"), dict) else {}
        self.conditions = conditions.conditions_in(status)
        by_type = {condition["type"]: condition for condition in self.conditions}
        self.summary = next((by_type[name] for name in (*conditions.SUMMARIES, hints.condition) if name in by_type), {})
        self.states = self._states()
        self.parts = list(fields.parts_of(status))
        self.is_job = _runs_to_completion(manifest)
        self.is_finished = self._has_finished()

    def verdict(self) -> Health:
        found = [*self._by_conditions(), *self._by_fields(), *self._by_parts()]
        if not self._is_vouched_for():
            found += self._doubts()
        if not found:
            found += fields.by_lowered_flags(self.status)
        if not found:
            return NO_VERDICT_YET if self._awaits_verdict() else _NO_PROBLEM
        worst = min(found, key=lambda health: _WORST_FIRST.index(health.status))
        if self.summary.get("type") in conditions.SUMMARIES:
            overall = conditions.by_summary(self.summary, self.manifest)
            if overall.status == worst.status:
                return HEALTHY if overall.status == "Healthy" else overall
        return Health(worst.status, f"a guess: {worst.message}")

    def _states(self) -> list[State]:
        states = {state.path: state for state in fields.states_in(self.status, kind=self.manifest.get("kind"))}
        for path in self.hints.fields:
            value = dig(self.status, *path.split("."))
            if isinstance(value, str | bool) and words_of(str(value)):
                states[path] = states.get(path, State(path, str(value)))._replace(is_main=True)
        return list(states.values())

    def _by_conditions(self) -> Iterator[Health]:
        if self.summary:
            yield conditions.by_summary(self.summary, self.manifest)
            counted = conditions.beside(self.summary, self.conditions)
            if conditions.is_true(self.summary):
                counted.append(self.summary)  # Its reason may be a failure, as in Completed=True.
        else:
            counted = self.conditions + self._nested_conditions()
        is_underway = self.is_job and not self.summary and not self.is_finished
        if self.is_job and self.is_finished:
            counted = [each for each in counted if last_word(each["type"]) != "running"]
        for condition in counted:
            if health := conditions.by_condition(condition, self.manifest):
                yield health
            if is_underway and conditions.is_true(condition) and condition["type"] in ("Created", "Running"):
                yield Health("Progressing", why(condition))

    def _nested_conditions(self) -> list[Manifest]:
        """A controller may leave an entry behind that no longer applies, so the current ones win."""
        nested = [condition for part, _ in self.parts for condition in conditions.conditions_in(part)]
        return [condition for condition in nested if not is_outdated(condition, self.manifest)] or nested

    def _by_fields(self) -> Iterator[Health]:
        for key in _STOP_KEYS:
            if self.spec.get(key) is True:
                yield Health("Suspended", f"spec.{key} is set")
        for state in self.states:
            if meaning := self._meaning_of(state):
                yield Health(meaning, str(state))
        yield from counts.by_counts(self.status, "", self.spec)
        if not self.summary:
            yield from fields.by_errors(self.status)
            yield from fields.by_ready_flags(self.status)
            yield from counts.by_versions(self.status)
        for flag in fields.by_raised_flags(self.status):
            if not self.summary or flag.status == "Suspended":
                yield flag

    def _meaning_of(self, state: State) -> Status | None:
        meaning, values = state.meaning, self.hints.values_of(state.path)
        good = [value for value in values if meaning_of_state(value) == "Healthy"]
        if meaning is None and values and state.is_main and not self.summary:
            return "Progressing" if good else "Healthy"  # The good value is another one, or else it may be this one.
        if meaning != "Healthy" or mentions(state.text, FINISHED):
            return meaning
        is_running, is_early = mentions(state.text, _RUNNING), mentions(state.text, EARLY)
        has_end = any(key in self.hints.status.properties for key in _END_TIMES)
        can_finish = self.is_job or (has_end and any(mentions(value, FINISHED) for value in good))
        if can_finish and (is_running or is_early) and not self.is_finished:
            return "Progressing"
        if is_early and any(mentions(value, _SERVING) for value in good):
            return "Progressing"
        return "Healthy"

    def _by_parts(self) -> Iterator[Health]:
        """Against a good word for the whole object, only a part's outright failure counts."""
        if self.is_finished and self.is_job:
            return
        # `Ready` with a reason such as ReconcileSuccess speaks of the controller's work, and not of its result.
        is_only_reconciled = mentions(self.summary.get("reason"), _RECONCILED)
        is_vouched_for = self._is_vouched_for()
        for part, path in self.parts:
            is_overruled = is_vouched_for and not (is_only_reconciled and path.count(".") == 1)
            found = [*fields.by_states(part, path), *fields.by_ready_flags(part, path)]
            found += counts.by_counts(part, path, {})
            if not is_overruled:
                found += fields.by_errors(part, path)
            for health in found:
                if not is_overruled or (health.status == "Degraded" and is_failure(health.message)):
                    yield health

    def _is_vouched_for(self) -> bool:
        if self.summary:
            return conditions.is_true(self.summary)
        if any(state.is_main and self._meaning_of(state) == "Healthy" for state in self.states):
            return True
        return self.is_finished or any(flag.status == "Healthy" for flag in fields.by_ready_flags(self.status))

    def _doubts(self) -> Iterator[Health]:
        if self.summary:
            return  # It says already what is wrong.
        for state in self.states:
            # Operators agree on a few words for success, and each has its own for the steps before it.
            if state.is_main and self._meaning_of(state) is None and not _is_outcome(state.text):
                yield Health("Progressing", f"{state}, which is not known to mean ready")
        for condition in filter(conditions.is_unmet, self.conditions):
            yield Health("Progressing", why(condition))
        yield from fields.by_traces(self.status)
        yield from counts.by_shortfall(self.status, self.spec, self.hints.status.properties)
        if self.is_job and any(map(self.status.get, _START_TIMES)):
            yield Health("Progressing", "it has started, and not finished")
        if self.hints.condition:
            yield Health("Progressing", f"it has no {self.hints.condition} condition yet")
        if self.hints.fields and all(dig(self.status, *path.split(".")) in (None, "") for path in self.hints.fields):
            yield Health("Progressing", f"it has no {self.hints.fields[0]} yet")

    def _awaits_verdict(self) -> bool:
        """For a status with no finding: whether one is likely to come."""
        if self.states or any(map(conditions.is_good_news, self.conditions + self._nested_conditions())):
            return False
        if _expects_verdict(self.status) or any("conditions" in part for part, _ in self.parts):
            return True
        if self.hints.status.properties:
            return _expects_verdict(self.hints.status.properties)
        return set(self.status) == {"observedGeneration"}

    def _has_finished(self) -> bool:
        names = [state.text for state in self.states if state.is_main]
        names += [each["type"] for each in self.conditions if conditions.is_true(each)]
        if any(FINISHED.fullmatch(name.lower()) for name in names):
            return True
        return self.is_job and any(map(self.status.get, _END_TIMES))


def _runs_to_completion(manifest: Manifest) -> bool:
    kind = manifest.get("kind")
    if mentions(kind, _NEVER_ENDING) or dig(manifest, "spec", "schedule"):
        return False
    return bool(_JOBS.fullmatch(last_word(kind)))


def _is_outcome(text: str) -> bool:
    """A word such as Enforced says that something is done, and a number or a name says nothing."""
    words = words_of(text)
    if not words or any(char.isdigit() for char in text):
        return True
    return words[-1].endswith("ed") and not words[0].startswith(("un", "not"))
