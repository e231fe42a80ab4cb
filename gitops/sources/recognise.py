"""Tells manifests from the other YAML and JSON in a repository.

A manifest taken for something else would be pruned, so whatever comes near to being one is an error.
"""

from __future__ import annotations

import re
from typing import Any

from gitops.model import Manifest, dig, group_of

API_VERSION = re.compile(r"([a-z0-9]([a-z0-9.-]*[a-z0-9])?/)?[a-z]([a-z0-9-]*[a-z0-9])?")
_USUAL_API_VERSION = re.compile(r"([a-z0-9.-]+/)?v\d+((alpha|beta)\d+)?")
_DEPLOYER_GROUP = re.compile(rb"(toolkit\.fluxcd|argoproj|fluxcd\.controlplane)\.io/v")
_DEPLOYER_KIND = re.compile(rb"""kind["']?: *["']?(Kustomization|HelmRelease|ResourceSet|Application(Set)?)\b""")
_BODY_KEYS = frozenset({"spec", "data", "stringData", "rules", "roleRef", "subjects", "webhooks", "items"})

# Settings files that borrow the form of a manifest, and that no cluster serves.
_TOOL_GROUPS = frozenset(
    {
        "skaffold",
        "backstage.io",
        "eksctl.io",
        "k3d.io",
        "ctlptl.dev",
        "kind.x-k8s.io",
        "kpt.dev",
        "audit.k8s.io",
        "kubeadm.k8s.io",
        "apiserver.config.k8s.io",
        "kubelet.config.k8s.io",
        "kubeproxy.config.k8s.io",
        "kubescheduler.config.k8s.io",
    }
)


def is_manifest(value: Any) -> bool:
    return isinstance(value, dict) and "apiVersion" in value and "kind" in value


def is_tool_settings(manifest: Manifest) -> bool:
    api_version = str(manifest["apiVersion"])
    return (
        group_of(api_version) in _TOOL_GROUPS
        or (api_version == "v1" and manifest["kind"] == "Config" and "metadata" not in manifest)
        or dig(manifest, "metadata", "annotations", "config.kubernetes.io/local-config") in ("true", True)
    )


def near_miss(value: Any) -> str:
    """Why a document that is not a manifest was surely meant as one, or nothing."""
    if not isinstance(value, dict):
        # Without the space after its colon, a whole document can read as one string.
        is_run_on = isinstance(value, str) and value.startswith(("apiVersion:", "kind:"))
        return "a space must follow the colon of each key" if is_run_on else ""
    version_key, kind_key = _spelling_of("apiversion", value), _spelling_of("kind", value)
    has_name = isinstance(dig(value, "metadata", "name"), str)
    has_body = not _BODY_KEYS.isdisjoint(value)
    signs = bool(version_key) + bool(kind_key) + has_name
    if signs == 1 and version_key:
        is_cut_short = len(value) == 1 or has_body or "metadata" in value
        signs += is_cut_short and bool(_USUAL_API_VERSION.fullmatch(str(value[version_key])))
    elif signs == 1:
        signs += (has_body or len(value) == 1 or (bool(kind_key) and "metadata" in value)) and (
            has_name or str(value[kind_key])[:1].isupper()
        )
    if signs < 2:
        return ""
    faults = [
        f"it has no {key}" + (f" (is {found} a misspelling?)" if found else "")
        for key, found in (("apiVersion", version_key), ("kind", kind_key))
        if key not in value
    ]
    return " and ".join(faults)


def _spelling_of(word: str, mapping: Manifest) -> str:
    from difflib import SequenceMatcher

    for key in mapping:
        letters = re.sub(r"[^a-z]", "", key.lower())
        if letters == word or (
            abs(len(letters) - len(word)) <= 1
            and letters[:1] == word[0]
            and SequenceMatcher(None, letters, word).ratio() >= (0.75 if len(word) < 5 else 0.85)
        ):
            return key
    return ""


def mentions_deployers(data: bytes) -> bool:
    """Whether it may hold an object that has Flux or Argo CD deploy something else."""
    return b".io/v" in data and bool(_DEPLOYER_GROUP.search(data) and _DEPLOYER_KIND.search(data))
