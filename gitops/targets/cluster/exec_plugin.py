"""Runs a kubeconfig's credential plugin. Its stderr reaches the user at once, since it may ask them to sign in."""

from __future__ import annotations

import base64
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gitops.core import processes, threads
from gitops.errors import TargetError
from gitops.model import Manifest, mappings
from gitops.targets.cluster.kubeconfig import file_or_data

# The limits without a terminal. A plugin that has written to stderr may be waiting for a login in a browser.
_SILENT_SECONDS, _PROMPTING_SECONDS = 120, processes.SIGN_IN.seconds
_CLUSTER_KEYS = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression")
_STDERR, _KEPT_BYTES = 2, 4096


def plugin_name(plugin: Manifest) -> str:
    return f"The credential plugin {plugin.get('command')}"


def run_plugin(plugin: Manifest, cluster: Manifest) -> bytes:
    """Returns the plugin's output."""
    command, name = [str(plugin.get("command")), *map(str, plugin.get("args") or ())], plugin_name(plugin)
    interactive = plugin.get("interactiveMode") != "Never" and sys.stdin is not None and sys.stdin.isatty()
    spec: Manifest = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster)
    request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    variables = {str(item.get("name")): str(item.get("value", "")) for item in mappings(plugin.get("env"))}
    environment = os.environ | variables | {"KUBERNETES_EXEC_INFO": json.dumps(request, default=str)}
    errors = bytearray()
    try:
        if interactive:
            done = _run_interactively(command, environment)
        else:
            done = _run_unattended(command, environment, errors)
    except OSError as error:
        hint = plugin.get("installHint") or ""
        raise TargetError(f"{name} cannot be run: {error.strerror}. {hint}".strip()) from None
    except subprocess.TimeoutExpired:
        raise TargetError(f"{name} timed out after {_PROMPTING_SECONDS if errors else _SILENT_SECONDS} s.") from None
    if done.returncode:
        cause = errors.decode(errors="replace").strip()
        raise TargetError(f"{name} failed with exit code {done.returncode}. {cause}".strip())
    return done.stdout


def _run_interactively(command: list[str], environment: dict[str, str]) -> subprocess.CompletedProcess[bytes]:
    with processes.start(command, processes.SIGN_IN, env=environment, stdout=subprocess.PIPE) as child:
        try:
            output = child.communicate()[0]
        finally:
            processes.end(child)
    return subprocess.CompletedProcess(command, child.returncode, output)


def _run_unattended(
    command: list[str], environment: dict[str, str], errors: bytearray
) -> subprocess.CompletedProcess[bytes]:
    with (
        _relayed_stderr(errors) as stderr,
        processes.start(
            command, processes.SIGN_IN, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stderr
        ) as child,
    ):
        try:
            output = child.communicate(timeout=_SILENT_SECONDS)[0]
        except subprocess.TimeoutExpired:
            output = child.communicate(timeout=_PROMPTING_SECONDS - _SILENT_SECONDS if errors else 0)[0]
        finally:
            processes.end(child)
    return subprocess.CompletedProcess(command, child.returncode, output)


@contextmanager
def _relayed_stderr(tail: bytearray) -> Iterator[int]:
    """Yields a descriptor whose input is copied to our stderr. `tail` keeps the end of it for an error message."""
    reader, writer = os.pipe()

    def relay() -> None:
        with open(reader, "rb", buffering=0) as stream:
            while chunk := stream.read(_KEPT_BYTES):
                tail[:] = (tail + chunk)[-_KEPT_BYTES:]
                with suppress(OSError):
                    os.write(_STDERR, chunk)

    thread = threads.start("plugin-stderr", relay)
    try:
        yield writer
    finally:
        os.close(writer)
        thread.join(1)  # A browser that the plugin started may keep the pipe open.


def _cluster_info(cluster: Manifest) -> Manifest:
    info = {key: cluster[key] for key in _CLUSTER_KEYS if key in cluster}
    if authority := file_or_data(cluster, "certificate-authority"):
        info["certificate-authority-data"] = base64.b64encode(authority).decode()
    for extension in mappings(cluster.get("extensions")):
        if extension.get("name") == "client.authentication.k8s.io/exec":
            info["config"] = extension.get("extension")
    return info
