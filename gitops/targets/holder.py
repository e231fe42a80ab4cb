"""How a writer names itself in a lock, for the next one to report."""

from __future__ import annotations

import getpass
import os
import platform


def holder_name() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = "unknown"
    return f"{user}@{platform.node()}, pid {os.getpid()}"
