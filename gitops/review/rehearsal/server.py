"""The API server of a rehearsal. A pull request is untrusted, so nothing that is stored on it can make it call out."""

from __future__ import annotations

import re
from pathlib import Path

from gitops.errors import SourceError, UnavailableError
from gitops.sources.programs import find_program, run_program
from gitops.sources.tools import API_SERVER, ETCD, candidates, install_command
from gitops.targets.cluster.local_server import LocalServer

_DISABLED_PLUGINS = (
    # These call out.
    "MutatingAdmissionWebhook",
    "ValidatingAdmissionWebhook",
    # Without these, every service account and class counts as existing, and every claim may grow.
    "ServiceAccount",
    "Priority",
    "RuntimeClass",
    "PersistentVolumeClaimResize",
    # No controller would remove its finalizers.
    "StorageObjectInUseProtection",
)


class RehearsalServer(LocalServer):
    def __init__(self, kube_version: str) -> None:
        """Raises if a program is missing."""
        super().__init__({API_SERVER: _api_server(kube_version), ETCD: find_program(ETCD)}.__getitem__)

    def flags(self) -> list[str]:
        return [
            f"--disable-admission-plugins={','.join(_DISABLED_PLUGINS)}",
            "--anonymous-auth=false",
            "--service-cluster-ip-range=10.96.0.0/12,fd00:10:96::/112",
            # There is one client, and these only slow the start.
            "--authorization-mode=AlwaysAllow",
            "--enable-priority-and-fairness=false",
            "--watch-cache=false",
            "--profiling=false",
        ]


def version_of(api_server: str) -> str:
    """Such as 1.34.3. Empty if the program does not say."""
    try:
        output = run_program(API_SERVER, "--version", folder=Path("/"), executable=api_server)
    except SourceError:
        return ""
    return found[0].decode() if (found := re.search(rb"\d+\.\d+\.\d+", output)) else ""


def _api_server(version: str) -> str:
    if not version:
        return find_program(API_SERVER)
    if found := next((path for path in candidates(API_SERVER) if version_of(path).startswith(f"{version}.")), None):
        return found
    command = install_command(API_SERVER, version)
    raise UnavailableError(f"{API_SERVER} {version} is needed, and was not found. To install it, run: {command}")
