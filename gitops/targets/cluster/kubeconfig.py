"""Finds the server and the user for a context, by kubectl's rules.

The official Python client has other rules: there the last file's current context wins, an empty file is an error, and
a failing exec plugin is logged and then ignored.
"""

from __future__ import annotations

import base64
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from gitops.core.structs import Confidential
from gitops.core.wording import suggestion
from gitops.errors import UsageError
from gitops.model import Manifest, mappings

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_FILE_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class Access(Confidential, frozen=True):
    """`cluster` and `user` are kubeconfig entries, with their paths made absolute."""

    context: str  # Empty in a pod.
    cluster: Manifest
    user: Manifest

    @property
    def name(self) -> str:
        return f"context {self.context}" if self.context else "the pod's service account"

    @property
    def server(self) -> str:
        server = str(self.cluster["server"]).rstrip("/")
        return server if "://" in server else f"https://{server}"


def find_access(context: str | None, kubeconfig: str | None) -> Access:
    """With no `context`, the current one, or else the pod's service account. It never falls back to another server."""
    if kubeconfig is not None and not os.path.exists(kubeconfig):
        raise UsageError(f"{kubeconfig}: no such kubeconfig file.")
    listed = os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
    files = [kubeconfig] if kubeconfig else [name for name in listed.split(os.pathsep) if os.path.exists(name)]
    current, tables = _merge(files, _read)
    name = context if context is not None else current
    if not name and context is None and (host := os.environ.get("KUBERNETES_SERVICE_HOST")) and kubeconfig is None:
        return _in_pod(host)
    if not files:
        wanted = f"no context {name}" if name else "no current context"
        raise UsageError(f"There is {wanted}, as there is no kubeconfig at {listed}. Set KUBECONFIG or --kubeconfig.")
    if not name and context is None:
        raise UsageError(f"There is no current context in {', '.join(files)}. Name one with --context.")
    if name not in tables["context"]:
        known = ", ".join(sorted(tables["context"])) or "none"
        near = suggestion(name, tables["context"])
        raise UsageError(f"There is no context {name} in {', '.join(files)}.{near} Its contexts: {known}.")
    return _access(name, tables)


def access_in(data: bytes, context: str, secret: str) -> Access:
    """Whoever can write a Secret must not be able to run a program here, or to have a file sent to a server."""
    current, tables = _merge([secret], lambda _: _parsed(data, secret))
    name = context or current or (next(iter(tables["context"])) if len(tables["context"]) == 1 else "")
    if name not in tables["context"]:
        raise UsageError(f"The kubeconfig in {secret} has no {f'context {name}' if name else 'current context'}.")
    access = _access(name, tables)
    for key in ("exec", "auth-provider", *_FILE_KEYS):
        if access.cluster.get(key) or access.user.get(key):
            raise UsageError(f"The kubeconfig in {secret} has {key}. One in a Secret may name no program and no file.")
    return access


def _access(name: str, tables: dict[str, dict[str, Manifest]]) -> Access:
    entry = tables["context"][name]
    cluster, user = str(entry.get("cluster", "")), str(entry.get("user") or "")
    if not tables["cluster"].get(cluster, {}).get("server"):
        raise UsageError(f"The context {name} names the cluster {cluster}, for which the kubeconfig has no server.")
    if user and user not in tables["user"]:
        raise UsageError(f"The context {name} names the user {user}, which the kubeconfig lacks.")
    return Access(name, tables["cluster"][cluster], tables["user"].get(user, {}))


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


def _merge(files: list[str], read: Callable[[str], Manifest]) -> tuple[str, dict[str, dict[str, Manifest]]]:
    """The first file to give a value wins."""
    current = ""
    tables: dict[str, dict[str, Manifest]] = {"context": {}, "cluster": {}, "user": {}}
    for file in files:
        config = read(file)
        current = current or str(config.get("current-context") or "")
        for section, table in tables.items():
            for named in mappings(config.get(f"{section}s")):
                entry = named.get(section) if isinstance(named.get(section), dict) else {}
                table.setdefault(str(named.get("name")), _anchored(entry, os.path.dirname(os.path.abspath(file))))
    return current, tables


def _read(file: str) -> Manifest:
    try:
        return _parsed(Path(file).read_bytes(), file)
    except OSError as error:
        raise UsageError(f"{file}: the kubeconfig cannot be read: {error.strerror}.") from None


def _parsed(data: bytes, file: str) -> Manifest:
    try:
        config = yaml.load(data, getattr(yaml, "CSafeLoader", yaml.SafeLoader)) or {}
    except (yaml.YAMLError, ValueError) as error:
        # PyYAML's own text would quote the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        raise UsageError(f"{file}:{mark.line + 1 if mark else 1}: the kubeconfig is not valid YAML.") from None
    if not isinstance(config, dict):
        raise UsageError(f"{file}:1: this is not a kubeconfig.")
    return config


def _anchored(entry: Any, folder: str) -> Manifest:
    """A relative path is relative to the file that holds it. A bare command is looked for on PATH."""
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
