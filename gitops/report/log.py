"""A watcher's events, one to a line."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import TextIO

from gitops.events import Happened
from gitops.report.documents import safe_for_logs
from gitops.report.terminal import write_lines

_COLOURS = {"warning": "yellow", "error": "red"}


def write_event(stream: TextIO, event: Happened, as_json: bool) -> None:
    if event.level == "debug":
        return
    time = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    # A closed pipe or a full disk under the log must not stop the watcher.
    with suppress(OSError):
        if as_json:
            line = {"time": time, "level": event.level, "event": event.name, "message": event.message, **event.details}
            stream.write(safe_for_logs(json.dumps(line)) + "\n")
            stream.flush()
        else:
            message = re.sub(r"(?<![.:!?\n])\n", ". ", event.message).replace("\n", " ")
            write_lines(stream, [[(f"{time} {event.name:<8} ", "dim"), (message, _COLOURS.get(event.level, ""))]])
