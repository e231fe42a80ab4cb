"""The commands that let an App go on, with the flags that lead to the same source and target."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence

from gitops.engine.cycle import Cycle
from gitops.rollout.notes import RolloutState
from gitops.status.row import Row


def flags_of(home: Cycle) -> list[str]:
    """A local source is left out, since each user has their own checkout."""
    source, options = home.project.source, home.project.options
    given = {
        "path": options.path,
        "ref": options.ref,
        "entry-point": options.entry_point,
        "namespace": options.namespace,
        "state": options.state and os.path.abspath(options.state),
        "context": options.context,
        "project": options.project,
        "record-namespace": options.record_namespace,
    }
    flags = [word for name, value in given.items() if value for word in (f"--{name}", str(value))]
    names_no_cluster = home.cluster and not (options.context or home.project.config.context)
    return [*filter(None, [source.url]), *flags, *(["--cluster"] if names_no_cluster else [])]


def command_for(rows: Sequence[Row], every: Sequence[Row], project: str, flags: Sequence[str]) -> str:
    """For `rows`, which are in the same position. `every` has all the instances of their App."""
    first, states = rows[0], {note.state for note in rows[0].rollout}

    def places(subject: str, is_whole: bool) -> list[str]:
        return (
            [subject]
            if is_whole and rows[1:]
            else [subject + (row.key.cluster and f"@{row.key.cluster}") for row in rows]
        )

    def is_only_one(state: RolloutState) -> bool:
        return len(rows) == sum(any(note.state == state for note in row.rollout) for row in every)

    name = first.key.app or project
    if first.pauses:
        subjects = dict.fromkeys(str(pause.subject or project) for row in rows for pause in row.pauses)
        is_whole = len(rows) == sum(bool(row.pauses) for row in every) and list(subjects) == [name]
        commands = [["resume", place] for subject in subjects for place in places(subject, is_whole)]
    elif RolloutState.ROLLED_BACK in states or RolloutState.APPROVAL in states:
        is_whole = bool(first.key.app) and len(rows) == sum(row.lag is not None for row in every)
        commands = [["approve", place] for place in places(name, is_whole)]
    elif RolloutState.WINDOW in states:
        only = places(name, is_only_one(RolloutState.WINDOW)) if first.key.app else []
        commands = [["apply", "--ignore-windows", *(word for place in only for word in ("--only", place))]]
    else:
        return ""
    return " && ".join(shlex.join(["gitops", *command, *flags]) for command in commands)
