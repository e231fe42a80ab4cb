"""Shows a run as it goes, on standard error: a bar on a terminal, and plain lines anywhere else."""

from __future__ import annotations

import os
from typing import Any, TextIO

from gitops.events import Began, Event, Executing, Finished, Remark, Waiting
from gitops.report.terminal import printable, wants_colour, write_lines
from gitops.report.text import PAST


class Progress:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._colour = wants_colour(stream)
        self._bar: Any = None
        self._task: Any = None
        self._done = self._total = 0
        self.closing_remarks: list[str] = []

    def __call__(self, event: Event) -> None:
        match event:
            case Began(source, target):
                self._say(f"Source: {source}")
                self._say(f"Target: {target}")
            case Remark(message, True):
                self.closing_remarks.append(message)
            case Remark(message):
                self._say(message)
            case Executing(total):
                self._start(total)
            case Waiting(id, message) if self._bar:
                self._bar.update(self._task, description=printable(f"Waiting for {id}: {message}"))
            case Waiting(id, message):
                self._say(f"Waiting for {id}: {message}")
            case Finished(id, _, _) if self._bar:
                self._bar.update(self._task, advance=1, description=printable(str(id)))
            case Finished(id, action, result):
                self._done += 1
                self._say(f"[{self._done}/{self._total}] {PAST[action] if result == 'done' else result} {id}")

    def stop(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def close(self) -> None:
        self.stop()
        for remark in self.closing_remarks:
            self._say(remark)
        self.closing_remarks = []

    def _start(self, total: int) -> None:
        """Each cluster adds its own."""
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

    def _say(self, text: str) -> None:
        write_lines(self._stream, [[(line, "dim")] for line in text.split("\n")], self._colour)
