"""A real Kubernetes control plane on loopback, with no nodes. Run it to keep one up until Ctrl-C."""

import json
import secrets
import signal
import socket
import ssl
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import trustme
import urllib3

from tests.support.programs import program

AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "None", "users": ["controllers", "system:apiserver"]}, {"level": "Metadata"}],
}


def free_ports(count):
    held = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [server.getsockname()[1] for server in held]
    for server in held:
        server.close()
    return ports


class ControlPlane:
    def __init__(self, folder, controllers=True, audit=True):
        self.folder = Path(folder)
        self.authority = trustme.CA()
        self.token, self._controllers_token = secrets.token_hex(16), secrets.token_hex(16)
        self._etcd_port, self._peer_port, self.port = free_ports(3)
        self.server = f"https://127.0.0.1:{self.port}"
        self.ca_file, self.kubeconfig = self.folder / "ca.crt", self.folder / "kubeconfig"
        self._has_controllers, self._audits = controllers, audit
        self._processes = {}

    def __enter__(self):
        self._write_files()
        try:
            etcd = f"http://127.0.0.1:{self._etcd_port}"
            self._start(
                "etcd",
                f"--data-dir={self.folder}/etcd",
                "--unsafe-no-fsync",
                f"--listen-client-urls={etcd}",
                f"--advertise-client-urls={etcd}",
                f"--listen-peer-urls=http://127.0.0.1:{self._peer_port}",
            )
            self.start_api_server()
            if self._has_controllers:
                self._start(
                    "kube-controller-manager",
                    f"--kubeconfig={self.write_kubeconfig('controllers', {'token': self._controllers_token})}",
                    "--secure-port=0",
                    "--leader-elect=false",
                    "--kube-api-qps=500",
                    "--kube-api-burst=1000",
                    f"--service-account-private-key-file={self.folder}/server.key",
                    f"--root-ca-file={self.ca_file}",
                )
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in list(self._processes):
            self.stop(name)

    def stop(self, name):
        process = self._processes.pop(name)
        process.kill()
        process.wait()

    @contextmanager
    def hung(self):
        """The API server keeps its connections open, and answers nothing."""
        process = self._processes["kube-apiserver"]
        process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            process.send_signal(signal.SIGCONT)

    def start_api_server(self):
        at = self.folder
        audit = [f"--audit-policy-file={at}/audit.json", f"--audit-log-path={at}/audit.log", "--audit-log-maxsize=2000"]
        self._start(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            f"--tls-cert-file={at}/server.crt",
            f"--tls-private-key-file={at}/server.key",
            f"--client-ca-file={self.ca_file}",
            f"--token-auth-file={at}/tokens.csv",
            "--authorization-mode=RBAC",
            "--endpoint-reconciler-type=none",
            # These two keep a webhook or an APIService from making the server dial beyond loopback.
            "--enable-aggregator-routing",
            "--service-cluster-ip-range=127.96.0.0/16",
            "--allow-privileged",
            "--disable-admission-plugins=ServiceAccount",
            f"--service-account-key-file={at}/server.key",
            f"--service-account-signing-key-file={at}/server.key",
            "--service-account-issuer=https://localhost",
            *(audit if self._audits else ()),
        )
        deadline = time.monotonic() + 120
        with self.pool() as pool:
            while time.monotonic() < deadline and self._processes["kube-apiserver"].poll() is None:
                with suppress(urllib3.exceptions.HTTPError):
                    if pool.request("GET", "/readyz").status == 200:
                        return
                time.sleep(0.1)
        raise RuntimeError(f"The API server did not start:\n{(at / 'kube-apiserver.log').read_text()[-2000:]}")

    def pool(self, size=8):
        return urllib3.HTTPSConnectionPool(
            "127.0.0.1",
            self.port,
            ssl_context=ssl.create_default_context(cafile=self.ca_file),
            headers={"Authorization": f"Bearer {self.token}"},
            maxsize=size,
            retries=False,
            timeout=60,
        )

    def write_kubeconfig(self, name, user, **cluster):
        cluster = {"server": self.server, "certificate-authority": str(self.ca_file), **cluster}
        config = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        (path := self.folder / name).write_text(json.dumps(config))
        return path

    def _write_files(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        self.authority.cert_pem.write_to_path(self.ca_file)
        certificate = self.authority.issue_cert("127.0.0.1", "api.test")
        certificate.private_key_pem.write_to_path(self.folder / "server.key")
        certificate.cert_chain_pems[0].write_to_path(self.folder / "server.crt")
        users = {self.token: "admin", self._controllers_token: "controllers"}
        (self.folder / "tokens.csv").write_text("".join(f"{t},{u},{u},system:masters\n" for t, u in users.items()))
        (self.folder / "audit.json").write_text(json.dumps(AUDIT_POLICY))
        self.write_kubeconfig("kubeconfig", {"token": self.token})

    def _start(self, name, *arguments):
        with open(self.folder / f"{name}.log", "ab") as log:
            command = [program(name), *arguments]
            self._processes[name] = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, ControlPlane(scratch) as plane, suppress(KeyboardInterrupt):
        print(f"export KUBECONFIG={plane.kubeconfig}", flush=True)
        time.sleep(365 * 86400)
