"""Finds the server and the user of a kubeconfig context, by kubectl's rules.

The official Python client differs: there the last file's current context wins, an empty file is an error, and a failing
exec plugin is logged and then ignored.
"""

from __future__ import annotations

import base64
import os
from pathlib import Path
from typing import Any

import yaml

from gitops.core.structs import Confidential, replace
from gitops.core.wording import suggestion
from gitops.errors import UsageError
from gitops.model import Manifest, mappings

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_FILE_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")

_Entries = dict[str, dict[str, Manifest]]  # By section (`context`, `cluster` or `user`) and name.


class Access(Confidential, frozen=True):
    """`cluster` and `user` are kubeconfig entries, with their paths made absolute."""

    context: str  # Empty in a pod.
    cluster: Manifest
    user: Manifest
    user_name: str = ""
    user_file: str = ""  # The kubeconfig that defines the user, where refreshed tokens are saved.

    @property
    def name(self) -> str:
        return f"context {self.context}" if self.context else "the pod's service account"

    @property
    def server(self) -> str:
        server = str(self.cluster["server"]).rstrip("/")
        return server if "://" in server else f"https://{server}"


def find_access(context: str | None, kubeconfig: str | None) -> Access:
    """Defaults to the current context, then to the pod's service account. An unknown context is always an error."""
    if kubeconfig is not None and not os.path.exists(kubeconfig):
        raise UsageError(f"{kubeconfig}: no such kubeconfig file.")
    listed = os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
    files = [kubeconfig] if kubeconfig else [name for name in listed.split(os.pathsep) if os.path.exists(name)]
    configs = {file: _read(file) for file in files}
    current, entries = _merge(configs)
    name = context if context is not None else current
    if not name and context is None and (host := os.environ.get("KUBERNETES_SERVICE_HOST")) and kubeconfig is None:
        return _in_pod(host)
    if not files:
        wanted = f"no context {name}" if name else "no current context"
        raise UsageError(
            f"There is {wanted}, because there is no kubeconfig at {listed}. Set KUBECONFIG or --kubeconfig."
        )
    if not name and context is None:
        raise UsageError(f"There is no current context in {', '.join(files)}. Name one with --context.")
    if name not in entries["context"]:
        known = ", ".join(sorted(entries["context"])) or "none"
        near = suggestion(name, entries["context"])
        raise UsageError(f"There is no context {name} in {', '.join(files)}.{near} Its contexts: {known}.")
    access = _access(name, entries)
    defining = (file for file in files if access.user_name in _merge({file: configs[file]})[1]["user"])
    return replace(access, user_file=os.path.realpath(file)) if (file := next(defining, "")) else access


def access_in(data: bytes, context: str, secret: str) -> Access:
    """Reads a kubeconfig from a Secret. Its author must not be able to run a program here or upload a local file."""
    current, entries = _merge({secret: _parse(data, secret)})
    name = context or current or (next(iter(entries["context"])) if len(entries["context"]) == 1 else "")
    if name not in entries["context"]:
        raise UsageError(f"The kubeconfig in {secret} has no {f'context {name}' if name else 'current context'}.")
    access = _access(name, entries)
    for key in ("exec", "auth-provider", *_FILE_KEYS):
        if access.cluster.get(key) or access.user.get(key):
            raise UsageError(f"The kubeconfig in {secret} has {key}. One in a Secret may name no program and no file.")
    return access


def _access(name: str, entries: _Entries) -> Access:
    entry = entries["context"][name]
    cluster, user = str(entry.get("cluster", "")), str(entry.get("user") or "")
    if not entries["cluster"].get(cluster, {}).get("server"):
        raise UsageError(f"The context {name} names the cluster {cluster}, for which the kubeconfig has no server.")
    if user and user not in entries["user"]:
        raise UsageError(f"The context {name} names the user {user}, which is not in the kubeconfig.")
    return Access(name, entries["cluster"][cluster], entries["user"].get(user, {}), user)


def file_or_data(entry: Manifest, key: str) -> bytes | None:
    if data := entry.get(f"{key}-data"):
        try:
            return base64.b64decode(str(data))
        except ValueError:
            raise UsageError(f"The kubeconfig's {key}-data is not base64.") from None
    if not entry.get(key):
        return None
    try:
        return Path(entry[key]).read_bytes()
    except OSError as error:
        raise UsageError(f"The kubeconfig's {key} {entry[key]} cannot be read: {error.strerror}.") from None


def _merge(configs: dict[str, Manifest]) -> tuple[str, _Entries]:
    """Returns the current context and the entries. The first file that sets a value wins."""
    current = ""
    entries: _Entries = {"context": {}, "cluster": {}, "user": {}}
    for file, config in configs.items():
        current = current or str(config.get("current-context") or "")
        for section, table in entries.items():
            for named in mappings(config.get(f"{section}s")):
                entry = named.get(section) if isinstance(named.get(section), dict) else {}
                table.setdefault(str(named.get("name")), _with_absolute_paths(entry, file))
    return current, entries


def _read(file: str) -> Manifest:
    try:
        return _parse(Path(file).read_bytes(), file)
    except OSError as error:
        raise UsageError(f"{file}: the kubeconfig cannot be read: {error.strerror}.") from None


def _parse(data: bytes, file: str) -> Manifest:
    try:
        config = yaml.load(data, yaml.CSafeLoader) or {}
    except (yaml.YAMLError, ValueError) as error:
        # PyYAML's message would quote the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        raise UsageError(f"{file}:{mark.line + 1 if mark else 1}: the kubeconfig is not valid YAML.") from None
    if not isinstance(config, dict):
        raise UsageError(f"{file}:1: this is not a kubeconfig.")
    return config


def _with_absolute_paths(entry: Any, file: str) -> Manifest:
    """A relative path is relative to the file that holds it. A bare command is looked up on PATH."""
    folder = os.path.dirname(os.path.abspath(file))
    result = entry | {key: os.path.join(folder, str(entry[key])) for key in _FILE_KEYS if entry.get(key)}
    plugin = entry.get("exec")
    if isinstance(plugin, dict) and os.sep in str(plugin.get("command")):
        result["exec"] = {**plugin, "command": os.path.join(folder, plugin["command"])}
    return dict(result)


def _in_pod(host: str) -> Access:
    address = f"[{host}]" if ":" in host else host
    cluster = {
        "server": f"https://{address}:{os.environ.get('KUBERNETES_SERVICE_PORT', '443')}",
        "certificate-authority": str(SERVICE_ACCOUNT / "ca.crt"),
    }
    return Access("", cluster, {"tokenFile": str(SERVICE_ACCOUNT / "token")})
