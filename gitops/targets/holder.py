"""The name that a writer stores in a lock, so that a blocked writer can say who holds it."""

from __future__ import annotations

import getpass
import os
import platform

WATCHER = " of gitops watch"  # Ends the name of a holder that is a watcher.
IF_LOCKED = "Try again when it has finished. If it is a watcher, commit your change, or stop it first."


def user_name() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = "unknown"
    return f"{user}@{platform.node()}"


def holder_name() -> str:
    return f"{user_name()}, pid {os.getpid()}"
