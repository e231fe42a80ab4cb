"""Prints events as they happen: a run's progress on standard error, and a watcher's log."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TextIO

from gitops.events import Began, Event, Executing, Finished, Happened, Remark, Waiting
from gitops.report.documents import safe_for_logs
from gitops.report.terminal import printable, wants_colour, write_lines
from gitops.report.text import PAST_TENSE

_COLOURS = {"warning": "yellow", "error": "red"}


class Progress:
    """Shows a bar on a terminal, and plain lines anywhere else."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._colour = wants_colour(stream)
        self._bar: Any = None
        self._task: Any = None
        self._done = self._total = 0
        self._closing_remarks: list[str] = []

    def __call__(self, event: Event) -> None:
        match event:
            case Began(source, target):
                self._print(f"Source: {source}")
                self._print(f"Target: {target}")
            case Remark(message, True):
                self._closing_remarks.append(message)
            case Remark(message):
                self._print(message)
            case Executing(total):
                self._start(total)
            case Waiting(id, message) if self._bar:
                self._bar.update(self._task, description=printable(f"Waiting for {id}: {message}"))
            case Waiting(id, message):
                self._print(f"Waiting for {id}: {message}")
            case Finished(id, _, _) if self._bar:
                self._bar.update(self._task, advance=1, description=printable(str(id)))
            case Finished(id, action, result):
                self._done += 1
                self._print(f"[{self._done}/{self._total}] {PAST_TENSE[action] if result == 'done' else result} {id}")

    def stop(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def close(self) -> None:
        self.stop()
        for remark in self._closing_remarks:
            self._print(remark)
        self._closing_remarks = []

    def _start(self, total: int) -> None:
        """Called once per cluster, and each call adds to the total."""
        self._total += total
        if self._bar:
            self._bar.update(self._task, total=self._total)
        elif total and self._stream.isatty() and os.environ.get("TERM") != "dumb":
            from rich import progress
            from rich.console import Console
            from rich.table import Column

            self._bar = progress.Progress(
                progress.BarColumn(30),
                progress.MofNCompleteColumn(),
                progress.TimeElapsedColumn(),
                progress.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
                console=Console(file=self._stream),
                transient=True,
                expand=True,
            )
            self._task = self._bar.add_task("", total=total)
            self._bar.start()

    def _print(self, text: str) -> None:
        write_lines(self._stream, [[(line, "dim")] for line in text.split("\n")], self._colour)


def write_event(stream: TextIO, event: Happened, as_json: bool) -> None:
    """Writes one line of a watcher's log."""
    if event.level == "debug":
        return
    time = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    # A closed pipe or a full disk must not stop the watcher.
    with suppress(OSError):
        if as_json:
            line = {"time": time, "level": event.level, "event": event.name, "message": event.message, **event.details}
            stream.write(safe_for_logs(json.dumps(line)) + "\n")
            stream.flush()
        else:
            message = re.sub(r"(?<![.:!?\n])\n", ". ", event.message).replace("\n", " ")
            write_lines(stream, [[(f"{time} {event.name:<8} ", "dim"), (message, _COLOURS.get(event.level, ""))]])
