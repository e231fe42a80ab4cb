"""Prints events as they happen: a run's progress on standard error, and a watcher's log."""

from __future__ import annotations

import json
import os
import re
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO

from gitops.core import processes, threads
from gitops.core.clock import SYSTEM
from gitops.core.hidden_names import without_names
from gitops.events import Began, Event, Executing, Finished, Happened, Remark, Waiting
from gitops.report.documents import safe_for_logs
from gitops.report.terminal import printable, wants_colour, write_lines
from gitops.report.text import PAST_TENSE

_COLOURS = {"warning": "yellow", "error": "red"}
_QUIET_FOR, _REFRESH = 2.0, 0.2


class Progress:
    """Shows a bar on a terminal, and plain lines anywhere else."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._colour = wants_colour(stream)
        self._bar: Any = None
        self._task: Any = None
        self._done = self._total = 0
        self._has_status = False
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

    @contextmanager
    def while_working(self, title: str) -> Iterator[None]:
        """On a terminal, work that takes more than two seconds gets a line that says how far it is."""
        done, began = threading.Event(), time.monotonic()

        def show() -> None:
            while not done.wait(_REFRESH if self._has_status else _QUIET_FOR):
                runs = "".join(
                    f", {count} runs of {name}"
                    for name, count in sorted(processes.started.items())
                    if count > 1 and name != "git"
                )
                self._set_status(f"{title}: {time.monotonic() - began:.0f}s{runs}")

        thread = threads.start("progress", show) if self._is_terminal else None
        try:
            yield
        finally:
            done.set()
            if thread:
                thread.join()
                self._set_status("")

    @property
    def _is_terminal(self) -> bool:
        return self._stream.isatty() and os.environ.get("TERM") != "dumb"

    def _set_status(self, text: str) -> None:
        if text or self._has_status:
            self._has_status = bool(text)
            with suppress(OSError):
                self._stream.write(f"\r\x1b[K{text[: shutil.get_terminal_size().columns - 1]}")
                self._stream.flush()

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
        elif total and self._is_terminal:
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
        if self._has_status:
            self._stream.write("\r\x1b[K")
        write_lines(self._stream, [[(line, "dim")] for line in text.split("\n")], self._colour)


def write_event(stream: TextIO, event: Happened, as_json: bool) -> None:
    """Writes one line of a watcher's log."""
    if event.level == "debug":
        return
    stamp = SYSTEM.now().isoformat(timespec="milliseconds").replace("+00:00", "Z")
    # A closed pipe or a full disk must not stop the watcher.
    with suppress(OSError):
        if as_json:
            line = {"time": stamp, "level": event.level, "event": event.name, "message": event.message, **event.details}
            stream.write(safe_for_logs(json.dumps(without_names(line))) + "\n")
            stream.flush()
        else:
            message = re.sub(r"(?<![.:!?\n])\n", ". ", event.message).replace("\n", " ")
            write_lines(stream, [[(f"{stamp} {event.name:<8} ", "dim"), (message, _COLOURS.get(event.level, ""))]])
