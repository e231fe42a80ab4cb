"""The settings in `argocd-cm` that change what every Application deploys."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from gitops.model import CONFIG_MAP, Manifest, mappings
from gitops.readers.nodes import NodeContext
from gitops.readers.objects import as_text, section, strings
from gitops.sources.parse import load_first

_IGNORE = "resource.customizations.ignoreDifferences."


class Settings(NamedTuple):
    omit: list[str]  # Globs for the IDs of the excluded kinds.
    ignore_differences: list[Manifest]  # As in an Application.
    impersonates: bool


def settings_of(namespace: str, context: NodeContext) -> Settings:
    """Argo CD sees the ConfigMap only if it has this label."""
    found = context.find_everywhere(CONFIG_MAP, namespace, "app.kubernetes.io/part-of")
    data = next((section(each, "data") for id, each in found.items() if id.name == "argocd-cm"), {})
    if _parsed(data.get("resource.inclusions")):
        context.refuse("resource.inclusions in argocd-cm", "List the other kinds under resource.exclusions.")
    impersonates = as_text(data.get("application.sync.impersonation.enabled")) == "true"
    return Settings(sorted(set(_excluded(data, context))), list(_ignored(data)), impersonates)


def _parsed(text: object) -> Any:
    return load_first(as_text(text).encode())


def _excluded(data: Manifest, context: NodeContext) -> Iterator[str]:
    for rule in mappings(_parsed(data.get("resource.exclusions"))):
        if "*" not in (strings(rule.get("clusters")) or ["*"]):
            context.refuse("resource.exclusions for only some clusters, in argocd-cm,", "Remove its clusters.")
        for group in strings(rule.get("apiGroups")) or ["*"]:
            for kind in strings(rule.get("kinds")) or ["*"]:
                if group not in ("", "*"):
                    yield f"{kind}.{group}/*"
                elif "*" not in kind:
                    yield f"{kind}[./]*" if group else f"{kind}[/]*"
                else:
                    context.refuse("excluding every kind of the core group, in argocd-cm,", "Name the kinds.")


def _ignored(data: Manifest) -> Iterator[Manifest]:
    for key, text in data.items():
        if key.startswith(_IGNORE):
            name = key.removeprefix(_IGNORE)
            group, _, kind = ("*_*" if name == "all" else name).rpartition("_")
            yield {**section(_parsed(text)), "group": group, "kind": kind}
    for name, settings in section(_parsed(data.get("resource.customizations"))).items():
        if rule := section(_parsed(section(settings).get("ignoreDifferences"))):
            group, _, kind = name.rpartition("/")
            yield {**rule, "group": group, "kind": kind}
