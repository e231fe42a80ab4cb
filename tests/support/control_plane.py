"""A real Kubernetes control plane on loopback, with no nodes. Run it to keep one up until Ctrl-C."""

import json
import secrets
import signal
import socket
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import trustme

from gitops.targets.cluster.local_server import LocalServer
from tests.support.programs import program

AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "None", "users": ["controllers", "system:apiserver"]}, {"level": "Metadata"}],
}


# A run of the suite keeps ten control planes up, so their idle work adds up. These controllers need nodes to be of use.
UNUSED_CONTROLLERS = ("attachdetach", "nodelifecycle", "podgc", "persistentvolume-expander", "ttl", "csrsigning")
# Each watch cache has timers too. Tests hardly watch these resources, which etcd then serves directly.
UNCACHED = {
    "": "endpoints limitranges nodes podtemplates replicationcontrollers resourcequotas",
    ".admissionregistration.k8s.io": "validatingadmissionpolicies validatingadmissionpolicybindings",
    ".apps": "controllerrevisions",
    ".certificates.k8s.io": "certificatesigningrequests",
    ".discovery.k8s.io": "endpointslices",
    ".flowcontrol.apiserver.k8s.io": "flowschemas prioritylevelconfigurations",
    ".networking.k8s.io": "ingressclasses ipaddresses networkpolicies servicecidrs",
    ".node.k8s.io": "runtimeclasses",
    ".policy": "poddisruptionbudgets",
    ".resource.k8s.io": "deviceclasses resourceclaims resourceclaimtemplates resourceslices",
    ".scheduling.k8s.io": "priorityclasses",
    ".storage.k8s.io": "csidrivers csinodes csistoragecapacities volumeattachments volumeattributesclasses",
}
QUIET_ETCD = ("--heartbeat-interval=150", "--election-timeout=750", "--backend-batch-interval=5s")


def free_ports(count):
    held = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [server.getsockname()[1] for server in held]
    for server in held:
        server.close()
    return ports


class ControlPlane(LocalServer):
    """The server that rehearsals use, with RBAC, an audit log, controllers and a CA that tests can sign with."""

    def __init__(self, folder, controllers=True, audit=True):
        super().__init__(program, Path(folder).absolute())
        self.authority, self._controllers_token = trustme.CA(), secrets.token_hex(16)
        self.kubeconfig = self.folder / "kubeconfig"
        self._has_controllers, self._audits = controllers, audit

    @property
    def ca_file(self):
        return self.folder / "ca.crt"

    def __enter__(self):
        super().__enter__()
        if self._has_controllers:
            self.start(
                "kube-controller-manager",
                f"--kubeconfig={self.write_kubeconfig('controllers', {'token': self._controllers_token})}",
                f"--controllers=*,{','.join(f'-{name}' for name in UNUSED_CONTROLLERS)}",
                "--secure-port=0",
                "--leader-elect=false",
                "--kube-api-qps=500",
                "--kube-api-burst=1000",
                "--service-account-private-key-file=apiserver.key",
                f"--root-ca-file={self.ca_file}",
            )
        return self

    @contextmanager
    def hung(self):
        """The API server keeps its connections open, and answers nothing."""
        process = self.processes["kube-apiserver"]
        process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            process.send_signal(signal.SIGCONT)

    def flags(self):
        audit = ["--audit-policy-file=audit.json", "--audit-log-path=audit.log", "--audit-log-maxsize=2000"]
        uncached = (f"{name}{group}#0" for group, names in UNCACHED.items() for name in names.split())
        return [
            "--tls-cert-file=apiserver.crt",
            "--tls-private-key-file=apiserver.key",
            f"--client-ca-file={self.ca_file}",
            "--authorization-mode=RBAC",
            # These two keep a webhook or an APIService from making the server dial beyond loopback.
            "--enable-aggregator-routing",
            "--service-cluster-ip-range=127.96.0.0/16",
            "--disable-admission-plugins=ServiceAccount",
            "--enable-priority-and-fairness=false",
            f"--watch-cache-sizes={','.join(uncached)}",
            "--etcd-count-metric-poll-period=0",
            *(audit if self._audits else ()),
        ]

    def start(self, name, *arguments):
        super().start(name, *arguments, *(QUIET_ETCD if name == "etcd" else ()))

    def start_api_server(self):
        super().start_api_server()
        self.wait_until_ready()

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

    def write_files(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        self.authority.cert_pem.write_to_path(self.ca_file)
        certificate = self.authority.issue_cert("127.0.0.1", "api.test")
        certificate.private_key_pem.write_to_path(self.folder / "apiserver.key")
        certificate.cert_chain_pems[0].write_to_path(self.folder / "apiserver.crt")
        users = {self.token: "admin", self._controllers_token: "controllers"}
        (self.folder / "tokens.csv").write_text("".join(f"{t},{u},{u},system:masters\n" for t, u in users.items()))
        (self.folder / "audit.json").write_text(json.dumps(AUDIT_POLICY))
        self.write_kubeconfig("kubeconfig", {"token": self.token})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, ControlPlane(scratch) as plane, suppress(KeyboardInterrupt):
        print(f"export KUBECONFIG={plane.kubeconfig}", flush=True)
        time.sleep(365 * 86400)
