"""Turns a watcher's events into notifications, one for each transition, and posts them on threads of their own."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import groupby
from queue import Empty, Full, Queue
from typing import Any

from gitops.errors import SourceError
from gitops.events import Event, Happened, Listener
from gitops.inventory.overrides import now
from gitops.project.config import Receiver
from gitops.reconcile.health.app_status import CHILD
from gitops.report.terminal import printable

_GATHERED_FOR, _TIMEOUT, _PAUSES = 0.3, 10.0, (1, 5, None)
_MOST_QUEUED, _LINES = 5000, 10
_QUIET_AFTER_A_FIGHT = 600.0
_TITLES = {"sync": "synced", "failure": "failed", "recovery": "recovered", "drift": "drift"}

_Item = tuple[str, dict[str, Any]]


class Notifier:
    def __init__(self, project: str, receivers: Callable[[], Sequence[Receiver]], listener: Listener) -> None:
        self._project, self._receivers, self._listener = project, receivers, listener
        self._failing: set[object] = set()
        self._changed: set[object] = set()
        self._fights: dict[str, float] = {}
        self._queues: dict[Receiver, Queue[_Item]] = {}

    def __call__(self, event: Event) -> None:
        if isinstance(event, Happened) and (kind := self._transition(event)):
            about = {key: event.details.get(key) for key in ("app", "cluster", "id", "reason")}
            for receiver in self._receivers():
                if receiver not in self._queues:
                    self._queues[receiver] = Queue(_MOST_QUEUED)
                    threading.Thread(target=self._deliver, args=(receiver,), name="notify", daemon=True).start()
                with suppress(Full):
                    self._queues[receiver].put_nowait(
                        (kind, {"message": event.message, "commit": event.details.get("attempted"), **about})
                    )

    def close(self) -> None:
        """What is on its way gets a moment to arrive."""
        deadline = time.monotonic() + 3 * _GATHERED_FOR
        while time.monotonic() < deadline and any(queue.unfinished_tasks for queue in self._queues.values()):
            time.sleep(0.02)

    def _transition(self, event: Happened) -> str:
        details = event.details
        key = details.get("app"), details.get("cluster")
        if event.name == "change" and details["result"] == "done":
            self._changed.add(key)
        elif event.name == "conflict":
            self._fights[details["id"]] = time.monotonic() + _QUIET_AFTER_A_FIGHT
        elif event.name == "drift":
            return "drift" if self._fights.get(details["id"], 0) < time.monotonic() else ""
        elif event.name == "reach":
            return "recovery" if details["is_reached"] else "failure"
        elif event.name == "status" and details["phase"] == "Ready":
            kind = "recovery" if key in self._failing else "sync" if key in self._changed else ""
            self._failing.discard(key)
            self._changed.discard(key)
            return kind
        elif (
            event.name == "status"
            and event.level == "error"
            and details["reason"] != CHILD
            and key not in self._failing
        ):
            self._failing.add(key)
            return "failure"
        return ""

    def _deliver(self, receiver: Receiver) -> None:
        queue, complaint = self._queues[receiver], ""
        while True:
            items = [queue.get()]
            time.sleep(_GATHERED_FOR)
            with suppress(Empty):
                while True:
                    items.append(queue.get_nowait())
            for kind, alike in groupby(items, lambda item: item[0]):
                fault = _post(receiver, _body(receiver, self._project, kind, [item for _, item in alike]))
                if fault and fault != complaint:
                    self._listener(
                        Happened(
                            "warning",
                            f"A notification was not delivered: {fault}",
                            "warning",
                            {"reason": "NotifyFailed"},
                        )
                    )
                complaint = fault
            for _ in items:
                queue.task_done()


def _body(receiver: Receiver, project: str, kind: str, items: Sequence[dict[str, Any]]) -> dict[str, Any]:
    more = [f"and {len(items) - _LINES} more"] if items[_LINES:] else []
    text = "\n".join(
        [f"gitops {project}: {_TITLES[kind]}", *(printable(item["message"][:500]) for item in items[:_LINES]), *more]
    )
    if receiver.format == "slack":
        # These three are all that Slack takes for links and mentions.
        return {"text": text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"), "mrkdwn": False}
    commit = next(filter(None, (item["commit"] for item in items)), None)
    return {
        "event": kind,
        "project": project,
        "time": now().isoformat(timespec="seconds"),
        "commit": commit,
        "message": text,
        "items": items,
    }


def _post(receiver: Receiver, body: dict[str, Any]) -> str:
    """Gives what went wrong. That never holds the URL, which is often a secret."""
    import urllib3

    from gitops.sources.remote.web import pool_for

    if not (url := receiver.url or os.environ.get(receiver.variable, "").strip()):
        return f"{receiver.variable} is not set"
    for pause in _PAUSES:
        try:
            with pool_for(url) as pool:
                headers = {"Content-Type": "application/json"}
                status = pool.request(
                    "POST",
                    url,
                    body=json.dumps(body),
                    headers=headers,
                    redirect=False,
                    retries=False,
                    timeout=_TIMEOUT,
                    preload_content=False,
                ).status
            fault = f"its receiver answered with status {status}" if status >= 300 else ""
            may_pass = status == 429 or status >= 500
        except (urllib3.exceptions.HTTPError, OSError, ValueError, SourceError) as error:
            # After a timeout it may have arrived, and is not sent twice.
            fault = "its receiver does not answer"
            may_pass = not isinstance(error, urllib3.exceptions.ReadTimeoutError | ValueError)
        if not may_pass or pause is None:
            break
        time.sleep(pause)
    return fault
