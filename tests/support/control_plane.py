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
    "rules": [
        {"level": "None", "users": ["system:apiserver"]},
        {"level": "None", "userGroups": ["unaudited"]},
        {"level": "Metadata"},
    ],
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
# Keeping these up to date is a seventh of the work for a small request. No test reads them.
UNUSED_METRICS = {
    "apiserver_request_": "total duration_seconds filter_duration_seconds sli_duration_seconds slo_duration_seconds",
    "apiserver_admission_controller_": "admission_duration_seconds",
    "apiserver_admission_step_": "admission_duration_seconds admission_duration_seconds_summary",
    "apiserver_": "response_sizes audit_level_total watch_events_total watch_events_sizes",
    "authentication_": "attempts duration_seconds token_cache_request_duration_seconds token_cache_request_total",
    "authenticated_": "user_requests",
    "authorization_": "attempts_total duration_seconds",
    "etcd_": "request_duration_seconds requests_total",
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

    # Logging is a fifth of the work for a request. So the admin has two tokens, and only one of them is logged.
    is_audited = False

    def __init__(self, folder, controllers=True, audit=True):
        self._audited_token = secrets.token_hex(16)
        super().__init__(program, Path(folder).absolute())
        self.authority, self._controllers_token = trustme.CA(), secrets.token_hex(16)
        self._has_controllers, self._audits = controllers, audit

    @property
    def token(self):
        return self._audited_token if self.is_audited else self._token

    @token.setter
    def token(self, token):
        self._token = token

    @property
    def kubeconfig(self):
        return self.folder / ("audited-kubeconfig" if self.is_audited else "kubeconfig")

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
        metrics = (prefix + name for prefix, names in UNUSED_METRICS.items() for name in names.split())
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
            f"--disabled-metrics={','.join(metrics)}",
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
        rows = (
            f"{self._audited_token},admin,admin,system:masters",
            f'{self._token},admin,admin,"system:masters,unaudited"',
            f'{self._controllers_token},controllers,controllers,"system:masters,unaudited"',
        )
        (self.folder / "tokens.csv").write_text("\n".join(rows))
        (self.folder / "audit.json").write_text(json.dumps(AUDIT_POLICY))
        self.write_kubeconfig("kubeconfig", {"token": self._token})
        self.write_kubeconfig("audited-kubeconfig", {"token": self._audited_token})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, ControlPlane(scratch) as plane, suppress(KeyboardInterrupt):
        print(f"export KUBECONFIG={plane.kubeconfig}", flush=True)
        time.sleep(365 * 86400)
