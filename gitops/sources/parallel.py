"""Parses a large source on the spare cores too.

Helpers work from the last file backwards, and this process from the first on. It never waits for them, so a helper that
is slow, or cannot start, costs nothing. Files and manifests travel only through pipes.
"""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress

import msgspec

from gitops.model import Document
from gitops.sources.manifests import FileContents, read_manifests

BYTES_FOR_A_HELPER = 2**20  # Less is parsed before one has started.
_MOST_HELPERS = 3
_PIPE_BYTES, _LENGTH_BYTES = 2**20, 4
# Isolated, or the current folder would come first on its path, and a pull request could bring a module of its own.
_START = ("-IB", "-c", "import sys; sys.path[:] = sys.argv[1:]; from gitops.sources.parallel import serve; serve()")

_Job = tuple[int, str, bytes]  # A file's number, name and content.
_DOCUMENTS = msgspec.msgpack.Decoder(list[Document])


def read_all(files: Sequence[tuple[str, bytes]]) -> Iterator[FileContents]:
    """What `read_manifests` gives for each, in order."""
    count = min(spare_cores(), _MOST_HELPERS, sum(len(data) for _, data in files) // BYTES_FOR_A_HELPER)
    theirs = [(number, *files[number]) for number in reversed(range(len(files) // (count + 1), len(files)))]
    done: dict[int, bytes] = {}
    with ExitStack() as stack:
        helpers = []
        for number in range(count if theirs[1:] else 0):
            with suppress(OSError):
                helpers.append(_Helper(theirs[number::count]))
                stack.callback(helpers[-1].close)
        for number, (name, data) in enumerate(files):
            for helper in helpers if number not in done else ():
                done.update(helper.exchange())
            packed = done.pop(number, None)
            yield FileContents(_DOCUMENTS.decode(packed)) if packed else read_manifests(name, data)


def spare_cores() -> int:
    return (len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1) - 1


class _Helper:
    def __init__(self, jobs: Sequence[_Job]) -> None:
        self._unsent, self._received = memoryview(msgspec.msgpack.encode(jobs)), bytearray()
        self._process = process = subprocess.Popen(
            [sys.executable or "python3", *_START, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            pipesize=_PIPE_BYTES,
        )
        assert process.stdin is not None and process.stdout is not None
        self._input, self._output = process.stdin, process.stdout
        for pipe in (self._input, self._output):
            os.set_blocking(pipe.fileno(), False)

    def exchange(self) -> Iterator[tuple[int, bytes]]:
        """Sends and takes what the pipes allow at once. Gives the files that have arrived whole."""
        with suppress(OSError):
            if self._unsent:
                self._unsent = self._unsent[os.write(self._input.fileno(), self._unsent) :]
                if not self._unsent:
                    self._input.close()
            self._received += os.read(self._output.fileno(), _PIPE_BYTES)
        received = self._received
        while len(received) >= (end := _LENGTH_BYTES + int.from_bytes(received[:_LENGTH_BYTES])):
            yield msgspec.msgpack.decode(received[_LENGTH_BYTES:end], type=tuple[int, bytes])
            del received[:end]

    def close(self) -> None:
        with self._process:
            self._process.kill()


def serve() -> None:
    """A file that gives anything but manifests is left for the parent, which says what is wrong with it."""
    for number, name, data in msgspec.msgpack.decode(sys.stdin.buffer.read(), type=list[_Job]):
        contents = read_manifests(name, data)
        if contents.documents and contents == FileContents(contents.documents):
            answer = msgspec.msgpack.encode((number, msgspec.msgpack.encode(contents.documents)))
            sys.stdout.buffer.write(len(answer).to_bytes(_LENGTH_BYTES) + answer)
    sys.stdout.buffer.flush()
