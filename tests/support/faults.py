"""Ways in which a cache gets damaged, and a Git remote that stalls."""

import os
import shutil
from contextlib import suppress
from pathlib import Path


def _each_file(change):
    """A running watcher may remove any file or folder meanwhile, as it repairs the last damage."""

    def damage(cache):
        for path in [Path(folder, name) for folder, _, names in os.walk(cache) for name in names]:
            with suppress(FileNotFoundError):
                if path.is_file() and path.stat().st_size:
                    path.chmod(0o600)
                    change(path)

    return damage


def _flip(path):
    """Keeps the size and the time, as a failing disk does."""
    status, data = path.stat(), bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def _leave_locks(cache):
    with suppress(FileNotFoundError):
        for mirror in (path for path in Path(cache).glob("gitops/git/*") if path.is_dir()):
            for path in (mirror / "shallow", *(path for path in mirror.glob("refs/resolved/*") if not path.suffix)):
                path.with_name(f"{path.name}.lock").touch()


CACHE_FAULTS = {
    "deleted": lambda cache: shutil.rmtree(cache, ignore_errors=True),
    "emptied": _each_file(lambda path: path.write_bytes(b"")),
    "cut short": _each_file(lambda path: os.truncate(path, path.stat().st_size // 2)),
    "flipped": _each_file(lambda path: _flip(path) if {"objects", "packs", "renders"} & set(path.parts) else None),
    "locked": _leave_locks,
}


class Stall:
    """While it is on, every local Git remote stalls just before it sends its objects."""

    def __init__(self, folder, monkeypatch):
        self._switch, self._sign, script = folder / "stall.on", folder / "stall.reached", folder / "stall"
        script.write_text(f'#!/bin/sh\nwhile [ -e "{self._switch}" ]; do touch "{self._sign}"; sleep 0.1; done\n"$@"\n')
        script.chmod(0o700)
        (folder / "stall.config").write_text(f"[uploadpack]\npackObjectsHook = {script}\n")
        monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(folder / "stall.config"))

    def __enter__(self):
        self._switch.touch()
        return self

    def __exit__(self, *_):
        self._switch.unlink()

    def is_reached(self):
        return self._sign.exists()
