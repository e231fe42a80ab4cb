"""Turns a watcher's events into one notification per transition, and posts them on background threads."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import groupby
from queue import Full, Queue
from typing import Literal

from gitops.core import threads
from gitops.core.clock import SYSTEM
from gitops.core.hidden_names import without_names
from gitops.errors import SourceError
from gitops.events import Event, Happened, Listener
from gitops.project.config import Receiver
from gitops.reconcile.health.app_status import CHILD
from gitops.report.documents import Json
from gitops.report.lists import truncated
from gitops.report.terminal import printable
from gitops.rollout.notes import RolloutState

_BATCH_SECONDS, _TIMEOUT, _RETRY_DELAYS = 0.3, 10.0, (0, 1, 5)
_MAX_QUEUED, _MAX_LINES = 5000, 10
_MUTE_SECONDS = 600.0  # For the drift of an object that another controller keeps changing back.
_TITLES = {"sync": "synced", "failure": "failed", "recovery": "recovered", "drift": "drift"}
_TITLES |= {
    "rollback": "rolled back",
    "approval": "approval needed",
    "window": "waiting for a window",
    "soak": "soaking",
}

_Transition = Literal["sync", "failure", "recovery", "drift", "rollback", "approval", "window", "soak"]
_ROLLOUT_STATES: dict[str, _Transition] = {
    RolloutState.ROLLED_BACK: "rollback",
    RolloutState.APPROVAL: "approval",
    RolloutState.WINDOW: "window",
    RolloutState.SOAKING: "soak",
}


class Notifier:
    def __init__(self, project: str, receivers: Callable[[], Sequence[Receiver]], listener: Listener) -> None:
        self._project, self._receivers, self._listener = project, receivers, listener
        self._failing: set[object] = set()
        self._changed: set[object] = set()
        self._muted_until: dict[str, float] = {}  # By object ID.
        self._queues: dict[Receiver, Queue[tuple[_Transition, Json]]] = {}

    def __call__(self, event: Event) -> None:
        if isinstance(event, Happened) and (transition := self._transition(event)):
            item = {"message": event.message, "commit": event.details.get("attempted")}
            item |= {key: event.details.get(key) for key in ("app", "cluster", "id", "reason")}
            for receiver in self._receivers():
                if receiver not in self._queues:
                    self._queues[receiver] = Queue(_MAX_QUEUED)
                    threads.start("notify", self._deliver, receiver)
                with suppress(Full):
                    self._queues[receiver].put_nowait((transition, item))

    def close(self) -> None:
        """Waits briefly for queued notifications to be delivered."""
        deadline = time.monotonic() + 3 * _BATCH_SECONDS
        while time.monotonic() < deadline and any(queue.unfinished_tasks for queue in self._queues.values()):
            time.sleep(0.02)

    def _transition(self, event: Happened) -> _Transition | None:
        details = event.details
        key = details.get("app"), details.get("cluster")
        was_failing, has_changed = key in self._failing, key in self._changed
        match event.name:
            case "change" if details["result"] == "done":
                self._changed.add(key)
            case "conflict":
                self._muted_until[details["id"]] = time.monotonic() + _MUTE_SECONDS
            case "drift" if self._muted_until.get(details["id"], 0) < time.monotonic():
                return "drift"
            case "rollout":
                return _ROLLOUT_STATES.get(details["state"])
            case "reach":
                return "recovery" if details["is_reached"] else "failure"
            case "status" if details["phase"] == "Ready":
                self._failing.discard(key)
                self._changed.discard(key)
                return "recovery" if was_failing else "sync" if has_changed else None
            case "status" if event.level == "error" and details["reason"] != CHILD and not was_failing:
                self._failing.add(key)
                return "failure"
        return None

    def _deliver(self, receiver: Receiver) -> None:
        queue, last_error = self._queues[receiver], ""
        while True:
            batch = [queue.get()]
            time.sleep(_BATCH_SECONDS)
            batch += [queue.get() for _ in range(queue.qsize())]
            for transition, group in groupby(batch, lambda queued: queued[0]):
                error = _post(receiver, self._body(receiver, transition, [item for _, item in group]))
                if error and error != last_error:
                    message = f"A notification was not delivered: {error}"
                    self._listener(Happened("warning", message, "warning", {"reason": "NotifyFailed"}))
                last_error = error
            for _ in batch:
                queue.task_done()

    def _body(self, receiver: Receiver, transition: _Transition, items: Sequence[Json]) -> Json:
        lines = truncated(items, _MAX_LINES, lambda item: printable(item["message"][:500]))
        text = "\n".join([f"gitops {self._project}: {_TITLES[transition]}", *lines])
        if receiver.format == "slack":
            # Slack needs only these three characters escaped to prevent links and mentions.
            return {"text": text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"), "mrkdwn": False}
        commit = next(filter(None, (item["commit"] for item in items)), None)
        header = {"event": transition, "project": self._project, "time": SYSTEM.now().isoformat(timespec="seconds")}
        return {**header, "commit": commit, "message": text, "items": items}


def _post(receiver: Receiver, body: Json) -> str:
    """Returns the error, if any. It never contains the URL, which is often a secret."""
    import urllib3

    from gitops.sources.remote.web import pool_for

    if not (url := receiver.url or os.environ.get(receiver.variable, "").strip()):
        return f"{receiver.variable} is not set"
    content: Json = {
        "body": json.dumps(without_names(body)),
        "headers": {"Content-Type": "application/json"},
        "preload_content": False,
    }
    for delay in _RETRY_DELAYS:
        time.sleep(delay)
        try:
            with pool_for(url) as pool:
                status = pool.request("POST", url, redirect=False, retries=False, timeout=_TIMEOUT, **content).status
            message = f"the receiver answered with status {status}" if status >= 300 else ""
            may_retry = status == 429 or status >= 500
        except (urllib3.exceptions.HTTPError, OSError, ValueError, SourceError) as error:
            # After a read timeout the notification may have arrived, so it is not sent again.
            message = "the receiver does not answer"
            may_retry = not isinstance(error, urllib3.exceptions.ReadTimeoutError | ValueError)
        if not may_retry:
            break
    return message
