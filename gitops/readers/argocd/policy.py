"""Reads when and how Argo CD syncs an Application, from its own fields and its AppProject, as the policy of an App."""

from __future__ import annotations

from typing import Any

from gitops.core import metadata
from gitops.model import CRD, Manifest, ObjectId, dig, mappings
from gitops.readers.argocd.projects import Project
from gitops.readers.argocd.settings import settings_of
from gitops.readers.ignore_rules import argo_rules
from gitops.readers.nodes import NodeContext, Translation
from gitops.readers.objects import FINALIZER, compact, section, strings
from gitops.readers.pruning import Pruning, Tool

# These are read here or with the source, or else only choose how the same objects are sent.
_KNOWN_OPTIONS = (
    *("Prune", "Delete", "CreateNamespace", "RespectIgnoreDifferences", "ServerSideApply", "ClientSideApplyMigration"),
    *("Validate", "ApplyOutOfSyncOnly", "PruneLast", "PrunePropagationPolicy", "Replace", "Force"),
    *("SkipDryRunOnMissingResource", "FailOnSharedResource"),
)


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
    }
    translation.policy |= policy | compact(settings) | Project(id, spec, context).settings(shared.impersonates)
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
