"""Runs gitops in a process that is forked from one that has already imported its modules.

The imports take longer than most runs. The tests of start-up and exit use `workspace.COMMAND` instead.
"""

import multiprocessing.connection
import os
import pkgutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import gitops
from gitops.cli.main import main

# Importing one of these would run it.
_PROGRAMS = ("__main__", "_worker", "_evaluator")
_MODULES = [module.name for module in pkgutil.walk_packages(gitops.__path__, "gitops.")]
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__, "git", *(name for name in _MODULES if not name.endswith(_PROGRAMS))])


class Forked:
    """Has the part of `Popen` that tests need. Both streams are pipes of text."""

    def __init__(self, *arguments, replacing=None):
        """`replacing` gives attributes of the product's modules other values, by their dotted names."""
        readers, writers = zip(*(_CONTEXT.Pipe(duplex=False) for _ in range(2)), strict=True)
        given = [*map(str, arguments)], dict(os.environ), writers, replacing or {}
        self._process = _CONTEXT.Process(target=_run, args=given, daemon=True)
        self._asking = threading.Lock()  # The exit code can be read only once.
        self._process.start()
        self.pid = self._process.pid
        self.stdout, self.stderr = (os.fdopen(os.dup(reader.fileno())) for reader in readers)
        for end in (*readers, *writers):
            end.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stdout.close()
        self.stderr.close()
        self.wait()

    @property
    def returncode(self):
        with self._asking:
            return self._process.exitcode

    def wait(self, seconds=None):
        multiprocessing.connection.wait([self._process.sentinel], seconds)
        assert self.returncode is not None, "the process did not end"
        return self.returncode

    def communicate(self):
        with self, ThreadPoolExecutor(1) as pool:
            errors = pool.submit(self.stderr.read)
            return self.stdout.read(), errors.result()

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run(arguments, environment, streams, replacing):
    for number, stream in enumerate(streams, 1):
        os.dup2(stream.fileno(), number)
        stream.close()
    sys.stdout, sys.stderr = os.fdopen(1, "w"), os.fdopen(2, "w", buffering=1)
    os.environ.clear()
    os.environ.update(environment)
    for name, value in replacing.items():
        module, _, attribute = name.rpartition(".")
        assert hasattr(sys.modules[module], attribute), name
        setattr(sys.modules[module], attribute, value)
    sys.argv = ["gitops", *arguments]
    main()
