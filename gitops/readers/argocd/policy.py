"""Reads when and how Argo CD syncs an Application, from its own fields and its AppProject, as the policy of an App."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from gitops.apps.renderer import matches_with_braces
from gitops.core import metadata
from gitops.model import CRD, Manifest, ObjectId, dig, mappings
from gitops.readers.argocd.clusters import IN_CLUSTER, known_clusters
from gitops.readers.argocd.settings import settings_of
from gitops.readers.ignore_rules import argo_rules
from gitops.readers.nodes import NodeContext, Translation
from gitops.readers.objects import APP_PROJECT, FINALIZER, as_text, compact, pick, section, strings
from gitops.readers.pruning import Pruning, Tool
from gitops.readers.shapes import malformed

# These are read here or with the source, or else only choose how the same objects are sent.
_KNOWN_OPTIONS = (
    *("Prune", "Delete", "CreateNamespace", "RespectIgnoreDifferences", "ServerSideApply", "ClientSideApplyMigration"),
    *("Validate", "ApplyOutOfSyncOnly", "PruneLast", "PrunePropagationPolicy", "Replace", "Force"),
    *("SkipDryRunOnMissingResource", "FailOnSharedResource"),
)
_LIMITS = (
    *("clusterResourceBlacklist", "namespaceResourceBlacklist", "signatureKeys", "sourceIntegrity"),
    *("destinationServiceAccounts", "permitOnlyProjectScopedClusters"),
)
_UNTIL_TENANTS = "gitops would deploy with its own rights, and cannot enforce that limit."


def pruning_of(manifest: Manifest) -> Pruning:
    options = strings(dig(manifest, "spec", "syncPolicy", "syncOptions"))
    has_finalizer = any(name.startswith(FINALIZER) for name in strings(manifest["metadata"].get("finalizers")))
    return Pruning(Tool.ARGO_CD, "Prune=false" not in options, has_finalizer and "Delete=false" not in options)


def read_policy(id: ObjectId, manifest: Manifest, translation: Translation, context: NodeContext) -> None:
    spec, pruning = section(manifest, "spec"), translation.pruning
    sync, options = section(spec, "syncPolicy"), strings(dig(spec, "syncPolicy", "syncOptions"))
    for number, option in enumerate(options):
        # In another letter case, Argo CD ignores an option.
        is_known = option.partition("=")[0].strip().lower() in map(str.lower, _KNOWN_OPTIONS)
        if not is_known or option == "PrunePropagationPolicy=orphan":
            context.refuse(f"the sync option {option}", "Remove it.", "spec", "syncPolicy", "syncOptions", number)
    is_automated = sync.get("automated") is not None and dig(sync, "automated", "enabled") is not False
    automated = section(sync, "automated") if is_automated else {}
    policy: dict[str, Any] = {} if is_automated else {"approval": "manual"}
    if not (automated.get("prune") is True and pruning.prunes):
        policy["prune"] = False
    elif "Prune=confirm" in options:
        policy["prune"] = "confirm"
    if not automated.get("selfHeal"):
        policy["selfHeal"] = False
    shared = settings_of(id.namespace, context)
    ignored = {"ignoreDifferences": [*mappings(spec.get("ignoreDifferences")), *shared.ignore_differences]}
    settings = {
        "suspend": metadata.annotation(manifest, "argocd.argoproj.io/skip-reconcile") == "true",
        "onRemove": "Delete=confirm" in options and "confirm" if pruning.cascades else "orphan",
        "keep": [f"{CRD[1]}.{CRD[0]}/*"],
        "ignore": list(argo_rules(ignored, "RespectIgnoreDifferences=true" in options, context)),
        "windows": list(_windows(id, spec, _project(id, spec, context), context)),
    }
    translation.policy |= policy | compact(settings)
    translation.spec |= compact({"omit": shared.omit})
    translation.awaits_children = True


def read_set_policy(manifest: Manifest, translation: Translation, context: NodeContext) -> None:
    spec = section(manifest, "spec")
    translation.policy, translation.awaits_children = {} if translation.pruning.prunes else {"prune": False}, True
    if dig(spec, "strategy", "type") not in (None, "AllAtOnce"):
        remedy = "Remove it, or convert the repository and give the App a rollout."
        context.refuse(f"the strategy {spec['strategy']['type']}", remedy, "spec", "strategy")
    if (mode := dig(spec, "syncPolicy", "applicationsSync")) in ("create-only", "create-delete"):
        remedy = "gitops keeps no Application's earlier spec. Use create-update or sync."
        context.refuse(f"applicationsSync: {mode}", remedy, "spec", "syncPolicy", "applicationsSync")


def _project(id: ObjectId, spec: Manifest, context: NodeContext) -> Manifest:
    """The spec of its AppProject. The default one allows everything, unless it is defined."""
    name = as_text(spec.get("project")) or "default"
    found = {
        other: each for other, each in context.find_everywhere(APP_PROJECT, id.namespace).items() if other.name == name
    }
    if not found:
        if name != "default":
            remedy = "Its limits and sync windows are unknown. Add it to the files of this entry point."
            context.refuse(f"an AppProject that is not in Git, {name},", remedy, "spec", "project")
        return {}
    chosen = max(found, key=lambda other: other.namespace == id.namespace)
    project, document = section(found[chosen], "spec"), context.document_of(chosen)
    for steps, message in malformed(found[chosen]):
        context.reject(f"in the AppProject {name}, {message}", *steps, document=document)
    if key := next(_limits(project), ""):
        field = ("spec", key if document else "project")
        remedy = f"{_UNTIL_TENANTS} Put the Application into a project that allows everything."
        context.refuse(f"the limit that the AppProject {name} sets with {key}", remedy, *field, document=document)
    return project


def _limits(project: Manifest) -> Iterator[str]:
    """The fields by which an AppProject allows less than everything."""
    repositories, destinations = strings(project.get("sourceRepos")), mappings(project.get("destinations"))
    if "*" not in repositories or any(url.startswith("!") for url in repositories):
        yield "sourceRepos"
    is_open = any(
        each.get("namespace") == "*" and "*" in (each.get("server"), each.get("name")) for each in destinations
    )
    if not is_open or any(str(value).startswith("!") for each in destinations for value in each.values()):
        yield "destinations"
    everything = {"group": "*", "kind": "*"}
    if everything not in mappings(project.get("clusterResourceWhitelist")):
        yield "clusterResourceWhitelist"
    if everything not in (mappings(project.get("namespaceResourceWhitelist")) or [everything]):
        yield "namespaceResourceWhitelist"
    yield from pick(project, _LIMITS)


def _windows(id: ObjectId, spec: Manifest, project: Manifest, context: NodeContext) -> Iterator[dict[str, Any]]:
    if not (windows := mappings(project.get("syncWindows"))):
        return
    destination = section(spec, "destination")
    addresses = {as_text(destination.get(key)).rstrip("/") for key in ("name", "server")} - {""}
    for cluster in (IN_CLUSTER, *known_clusters(context, id.namespace)):
        addresses |= {cluster.name, cluster.server} if addresses & {cluster.name, cluster.server} else set()
    names = {"applications": {id.name}, "namespaces": {as_text(destination.get("namespace"))}, "clusters": addresses}
    for window in windows:
        matches = [
            any(matches_with_braces(name, glob) for name in own for glob in globs)
            for key, own in names.items()
            if (globs := strings(window.get(key)))
        ]
        if matches and (all(matches) if window.get("andOperator") else any(matches)):
            schedule = as_text(window.get("schedule")).replace("?", "*")
            yield pick(window, ("kind", "duration", "timeZone")) | {"schedule": schedule}
