"""Runs etcd and kube-apiserver on loopback, in a private folder. They end with this process, even if it is killed."""

from __future__ import annotations

import os
import secrets
import socket
import ssl
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Self

import urllib3

from gitops.core import processes
from gitops.errors import TargetError
from gitops.targets.cluster.kubeconfig import Access

_POLL_INTERVAL = 0.05
# etcd takes these for the names of socket files in its folder, where no other user can reach them.
_ETCD, _ETCD_PEERS = "unix://etcd:2379", "unix://etcd:2380"
# The programs get none of the user's environment. The server is short-lived, so it collects garbage rarely.
_ENVIRONMENT = {"GOGC": "400"}


class LocalServer:
    def __init__(self, program: Callable[[str], str], folder: Path | None = None) -> None:
        """`program` gives a program's path. Without `folder`, a temporary one is used and removed."""
        self._program, self._is_temporary = program, folder is None
        self.folder = folder or Path()
        self.token = secrets.token_hex(16)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port: int = probe.getsockname()[1]
        self.server = f"https://127.0.0.1:{self.port}"
        self.processes: dict[str, processes.Child] = {}

    @property
    def ca_file(self) -> Path:
        return self.folder / "apiserver.crt"

    @property
    def access(self) -> Access:
        cluster = {"server": self.server, "certificate-authority": str(self.ca_file)}
        return Access("rehearsal", cluster, {"token": self.token})

    def __enter__(self) -> Self:
        """Returns at once. Call `wait_until_ready` before the first request."""
        # The servers hold the cleaner's descriptor too, so the folder is removed only once nothing can write to it.
        if self._is_temporary:
            self.folder = Path(tempfile.mkdtemp(prefix="gitops-server-"))
        self._cleaner, self._in_use = processes.remove_afterwards(str(self.folder) if self._is_temporary else "")
        try:
            self.write_files()
            urls = (f"--listen-client-urls={_ETCD}", f"--advertise-client-urls={_ETCD}")
            # A single member has nobody to wait for, and its data need not survive a crash.
            haste = ("--unsafe-no-fsync", "--heartbeat-interval=40", "--election-timeout=200")
            self.start("etcd", "--data-dir=etcd-data", *urls, f"--listen-peer-urls={_ETCD_PEERS}", *haste)
            # The API server backs off for a second if its first connection fails.
            self._wait_for("etcd", (self.folder / _ETCD.removeprefix("unix://")).exists, 30)
            self.start_api_server()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for name in list(self.processes):
            self.stop(name)
        os.close(self._in_use)
        self._cleaner.wait()

    def write_files(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")

    def flags(self) -> list[str]:
        """The flags of kube-apiserver that depend on what it is used for."""
        return []

    def start_api_server(self) -> None:
        """The server makes its own certificate unless the folder has one, and its key also signs tokens."""
        self.start(
            "kube-apiserver",
            f"--etcd-servers={_ETCD}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--cert-dir=.",
            "--token-auth-file=tokens.csv",
            "--endpoint-reconciler-type=none",
            "--allow-privileged",
            "--service-account-key-file=apiserver.key",
            "--service-account-signing-key-file=apiserver.key",
            "--service-account-issuer=https://localhost",
            *self.flags(),
        )

    def wait_until_ready(self, timeout: float = 120) -> None:
        # One connection serves every poll. It is opened lazily, because the server has yet to write its certificate.
        pool = cache(lambda: self.pool(1))

        def is_ready() -> bool:
            with suppress(urllib3.exceptions.HTTPError, OSError):
                return pool().request("GET", "/readyz").status == 200
            return False

        self._wait_for("kube-apiserver", is_ready, timeout)
        pool().close()

    def pool(self, size: int = 8) -> urllib3.HTTPSConnectionPool:
        context, headers = ssl.create_default_context(cafile=self.ca_file), {"Authorization": f"Bearer {self.token}"}
        return urllib3.HTTPSConnectionPool(
            "127.0.0.1", self.port, ssl_context=context, headers=headers, maxsize=size, retries=False, timeout=60
        )

    def start(self, name: str, *arguments: str) -> None:
        path = self._program(name)
        try:
            with open(self.folder / f"{name}.log", "ab") as log:
                self.processes[name] = processes.start(
                    [path, *arguments],
                    processes.SERVER,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd=self.folder,
                    env=_ENVIRONMENT,
                    pass_fds=[self._in_use],
                )
        except OSError as error:
            raise TargetError(f"{path} cannot be run: {error.strerror}.") from None

    def stop(self, name: str) -> None:
        process = self.processes.pop(name)
        processes.end(process)
        process.wait()

    def _wait_for(self, name: str, is_ready: Callable[[], bool], timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while not is_ready():
            processes.raise_if_stopping()
            if self.processes[name].poll() is not None or time.monotonic() > deadline:
                lines = (self.folder / f"{name}.log").read_text(errors="replace").strip().splitlines()
                raise TargetError(f"{name} did not start: {lines[-1][:500] if lines else 'it printed nothing'}")
            time.sleep(_POLL_INTERVAL)
