"""A real `gitops watch` process, and its log."""

import json
import re
import signal
import threading
from contextlib import contextmanager

import urllib3

from tests.support.forked import Forked
from tests.support.kube import eventually

LEASE_DURATION = "gitops.targets.cluster.lease.DURATION"


class Watching:
    def __init__(self, space, *flags, source=None, replacing=None):
        self.space, self.events, self.errors = space, [], []
        self.process = Forked("watch", source or space.path, *space.flags, "-o", "json", *flags, replacing=replacing)
        self._readers = [
            threading.Thread(target=lambda: [self.events.append(json.loads(line)) for line in self.process.stdout]),
            threading.Thread(target=lambda: [self.errors.append(line) for line in self.process.stderr]),
        ]
        for reader in self._readers:
            reader.start()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        was_running = self.process.returncode is None
        self.process.send_signal(signal.SIGKILL if failure else signal.SIGTERM)
        with self.process:
            try:
                code = self.process.wait(30)
            finally:
                self.process.kill()
                for reader in self._readers:
                    reader.join()
        log = "".join([*self.errors, *(f"{event}\n" for event in self.events[-40:])])
        if failure:
            print(log)
        assert failure or ((code == 0 or not was_running) and "Traceback" not in log), log

    @contextmanager
    def hung(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def said(self, event, **details):
        return [line for line in self.events if line["event"] == event and line.items() >= details.items()]

    def until(self, check):
        def is_met():
            assert self.process.returncode is None, "".join(self.errors)
            return check()

        return eventually(is_met)

    def hears(self, event, **details):
        return self.until(lambda: self.said(event, **details))[-1]

    def applies(self, commit):
        """Waits until that commit has converged. On a state file, the save follows the log by a moment."""

        def has_settled():
            latest = {(line.get("app"), line.get("cluster")): line for line in self.said("status", attempted=commit)}
            return all(line["reason"] not in ("Applying", "Progressing") for line in latest.values())

        self.hears("status", phase="Ready", applied=commit)
        self.until(has_settled)  # The objects outside any App may be ready before an App is healthy.
        if state := self.space.state:
            self.until(lambda: state.exists() and f'"applied":"{commit}"' in state.read_text())

    def pushes(self, *documents):
        self.space.set(*documents)
        self.applies(commit := self.space.commit())
        return commit

    @property
    def url(self):
        return self.until(lambda: re.search(r"Listening on (\S+)", "".join(self.errors)))[1]

    def call(self, path, method="GET", **how):
        return urllib3.request(method, self.url + path, retries=False, **how)
