"""Parses a large source on several cores.

Worker processes start from the last file, and this process from the first. It never waits for a worker, so one that is
slow or fails to start costs nothing. Files and manifests pass only through pipes, never through the disk.
"""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress

import msgspec

from gitops.core import processes
from gitops.model import Document
from gitops.sources.manifests import FileContents, read_manifests

BYTES_PER_WORKER = 2**20  # Anything smaller is parsed in less time than a worker takes to start.
_MAX_WORKERS = 3
_PIPE_BYTES, _LENGTH_BYTES = 2**20, 4
# -I keeps the current folder off `sys.path`. Otherwise a pull request could supply a module that the worker imports.
_START = ("-IB", "-c", "import sys; sys.path[:] = sys.argv[1:]; from gitops.sources.parallel import serve; serve()")

_Job = tuple[int, str, bytes]  # A file's number, name and content.
_DOCUMENTS = msgspec.msgpack.Decoder(list[Document])


def read_all(files: Sequence[tuple[str, bytes]]) -> Iterator[FileContents]:
    """Yields the result of `read_manifests` for each file, in order."""
    count = min(spare_cores(), _MAX_WORKERS, sum(len(data) for _, data in files) // BYTES_PER_WORKER)
    jobs = [(number, *files[number]) for number in reversed(range(len(files) // (count + 1), len(files)))]
    done: dict[int, bytes] = {}
    with ExitStack() as stack:
        workers = []
        for number in range(count if jobs[1:] else 0):
            with suppress(OSError):
                workers.append(_ParseWorker(jobs[number::count]))
                stack.callback(workers[-1].close)
        for number, (name, data) in enumerate(files):
            if number not in done:
                for worker in workers:
                    done.update(worker.exchange())
            packed = done.pop(number, None)
            yield FileContents(_DOCUMENTS.decode(packed)) if packed else read_manifests(name, data)


def spare_cores() -> int:
    return (len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1) - 1


class _ParseWorker:
    def __init__(self, jobs: Sequence[_Job]) -> None:
        self._unsent, self._received = memoryview(msgspec.msgpack.encode(jobs)), bytearray()
        command, pipe = [sys.executable or "python3", *_START, *sys.path], subprocess.PIPE
        self._process = process = processes.start(
            command,
            processes.WORKER,
            stdin=pipe,
            stdout=pipe,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            pipesize=_PIPE_BYTES,
        )
        assert process.stdin is not None and process.stdout is not None
        self._input, self._output = process.stdin, process.stdout
        os.set_blocking(self._input.fileno(), False)
        os.set_blocking(self._output.fileno(), False)

    def exchange(self) -> Iterator[tuple[int, bytes]]:
        """Writes and reads without blocking. Yields the results that have arrived in full."""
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
            processes.end(self._process)


def serve() -> None:
    """The worker's main loop. A file with an error, a warning or no manifests is left for the parent to parse."""
    for number, name, data in msgspec.msgpack.decode(sys.stdin.buffer.read(), type=list[_Job]):
        contents = read_manifests(name, data)
        if contents.documents and contents == FileContents(contents.documents):
            answer = msgspec.msgpack.encode((number, msgspec.msgpack.encode(contents.documents)))
            sys.stdout.buffer.write(len(answer).to_bytes(_LENGTH_BYTES) + answer)
    sys.stdout.buffer.flush()
