"""Gives each document its ID, and rejects an apiVersion or kind that cannot be right.

A misspelt kind is a new ID, so the old object would be pruned. It must be caught here, even without a cluster.
"""

from __future__ import annotations

import builtins
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache

from msgspec.structs import replace

from gitops.core import metadata
from gitops.core.hooks import hook_of
from gitops.core.wording import suggestion
from gitops.errors import Problem
from gitops.model import Document, GroupKind, Manifest, ObjectId, Resource, group_of
from gitops.reconcile.schema.kinds import Kinds, builtin_kinds
from gitops.reconcile.schema.removed import REMOVED
from gitops.reconcile.schema.repeats import merge_repeated

_PRERELEASE = re.compile(r"v\d+(alpha|beta)\d+")
_VERSION = re.compile(r"v\d+((alpha|beta)\d+)?")

_LATE_KIND_HINT = f"\nIf a controller defines it during the run, add the annotation {metadata.DEPENDS_ON}."
# Widely used cluster-scoped kinds, whose CRDs may not be in Git. Kinds such as ClusterIssuer need no entry.
_CLUSTER_SCOPED = {
    "admissionregistration.k8s.io": "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding",
    "apiextensions.crossplane.io": "CompositeResourceDefinition Composition EnvironmentConfig",
    "pkg.crossplane.io": "Configuration ControllerConfig DeploymentRuntimeConfig Function ImageConfig Provider",
    "capsule.clastix.io": "CapsuleConfiguration GlobalTenantResource Tenant",
    "cilium.io": "CiliumBGPAdvertisement CiliumBGPClusterConfig CiliumBGPNodeConfigOverride CiliumBGPPeerConfig "
    "CiliumBGPPeeringPolicy CiliumCIDRGroup CiliumClusterwideEnvoyConfig CiliumClusterwideNetworkPolicy "
    "CiliumEgressGatewayPolicy CiliumL2AnnouncementPolicy CiliumLoadBalancerIPPool CiliumPodIPPool TracingPolicy",
    "crd.projectcalico.org": "BGPConfiguration BGPPeer FelixConfiguration GlobalNetworkPolicy GlobalNetworkSet IPPool",
    "projectcalico.org": "BGPConfiguration BGPPeer FelixConfiguration GlobalNetworkPolicy GlobalNetworkSet IPPool",
    "elbv2.k8s.aws": "IngressClassParams",
    "gateway.networking.k8s.io": "GatewayClass",
    "groupsnapshot.storage.k8s.io": "VolumeGroupSnapshotClass VolumeGroupSnapshotContent",
    "snapshot.storage.k8s.io": "VolumeSnapshotClass VolumeSnapshotContent",
    "karpenter.azure.com": "AKSNodeClass",
    "karpenter.k8s.aws": "AWSNodeTemplate EC2NodeClass",
    "karpenter.sh": "NodeClaim NodePool Provisioner",
    "kueue.x-k8s.io": "AdmissionCheck ResourceFlavor WorkloadPriorityClass",
    "kyverno.io": "GlobalContextEntry",
    "policies.kyverno.io": "DeletingPolicy GeneratingPolicy ImageValidatingPolicy MutatingPolicy ValidatingPolicy",
    "mutations.gatekeeper.sh": "Assign AssignImage AssignMetadata ModifySet",
    "templates.gatekeeper.sh": "ConstraintTemplate",
    "nfd.k8s-sigs.io": "NodeFeatureRule",
    "operator.tigera.io": "APIServer Installation",
    "policy.cert-manager.io": "CertificateRequestPolicy",
    "trust.cert-manager.io": "Bundle",
    "policy.networking.k8s.io": "AdminNetworkPolicy BaselineAdminNetworkPolicy",
    "project.openshift.io": "Project",
    "security.openshift.io": "SecurityContextConstraints",
    "user.openshift.io": "Group User",
    "tailscale.com": "Connector DNSConfig ProxyClass ProxyGroup Recorder",
}


def resolve(
    documents: Sequence[Document],
    kinds: Kinds,
    namespace: str,
    may_appear: Callable[[Manifest, bool], bool] = lambda *_: False,
    known: Mapping[int, Resource] = {},
) -> tuple[list[Resource], list[Problem]]:
    """`kinds` must include the kinds that the documents define. `may_appear` says if a controller may define one.

    `known` has resources that were resolved with the same kinds, by the `id` of their manifest.
    """
    resources: dict[ObjectId, Resource] = {}
    problems = []

    @cache
    def type_of(api_version: str, name: str, names_a_namespace: bool) -> tuple[str, bool, str, str]:
        group = group_of(api_version)
        return group, is_namespaced((group, name), kinds, names_a_namespace), *_type_error(api_version, name, kinds)

    for manifest, location in documents:
        if (old := known.get(builtins.id(manifest))) and old.location is location and old.id not in resources:
            resources[old.id] = old
            continue
        name, meta = manifest["kind"], manifest["metadata"]
        group, has_namespace, field, message = type_of(manifest["apiVersion"], name, "namespace" in meta)
        if message and kinds.lacks((group, name)) and not _is_builtin_group(group):
            # What would be an error even with no cluster to ask is a likely misspelling.
            seems_misspelt = bool(_type_error(manifest["apiVersion"], name, replace(kinds, complete=False))[1])
            message = "" if may_appear(manifest, seems_misspelt) else message + _LATE_KIND_HINT * (not seems_misspelt)
        if message:
            problems.append(Problem("UnknownKind", message, location, None, (field,)))
            continue
        if has_namespace and not meta.get("namespace"):
            manifest = {**manifest, "metadata": {**meta, "namespace": namespace}}
        elif not has_namespace and "namespace" in meta:
            manifest = {**manifest, "metadata": {key: value for key, value in meta.items() if key != "namespace"}}
        id = ObjectId(group, name, manifest["metadata"].get("namespace", ""), meta["name"])
        if (first := resources.get(id)) is None:
            resources[id] = Resource(id, manifest, location)
        elif merged := merge_repeated(first.manifest, manifest):
            is_plain_copy = hook_of(first.manifest) and not hook_of(manifest)
            resources[id] = Resource(id, merged, location if is_plain_copy else first.location)
        else:
            problems.append(Problem("Duplicate", f"it is also defined at {first.location}", location, id))
    return list(resources.values()), problems


def is_namespaced(group_kind: GroupKind, kinds: Kinds, names_a_namespace: bool) -> bool:
    """Without a CRD, well-known kinds and then convention decide: ClusterIssuer is cluster-wide, Issuer is not."""
    if kind := kinds.known.get(group_kind):
        return kind.namespaced
    seems_namespaced = names_a_namespace or not re.match("Cluster[A-Z]", group_kind[1])
    return seems_namespaced and not _is_known_cluster_scoped(group_kind)


def _is_known_cluster_scoped(group_kind: GroupKind) -> bool:
    group, kind = group_kind
    return kind in _CLUSTER_SCOPED.get(group, "").split() or group == "constraints.gatekeeper.sh"


def _is_builtin_group(group: str) -> bool:
    return group == "extensions" or any(group == known for known, _ in builtin_kinds().known)


def misspelt_since(wanted: Mapping[ObjectId, Resource], recorded: Iterable[ObjectId], kinds: Kinds) -> list[Problem]:
    """Finds the objects of an unknown type that would replace an inventory entry of a very similar type."""
    unknown = [resource for id, resource in wanted.items() if id[:2] not in kinds.known]
    if not unknown:
        return []
    recorded = set(recorded)
    recorded_types = {id.group_kind for id in recorded}
    gone: dict[tuple[str, str], list[ObjectId]] = {}
    for id in recorded - wanted.keys():
        gone.setdefault((id.namespace, id.name), []).append(id)
    problems = []
    for id, _, location in unknown:
        if id.group_kind in recorded_types:
            continue
        for old in gone.get((id.namespace, id.name), ()):
            is_builtin_lookalike = old.group_kind in builtin_kinds().known and (
                id.group == "extensions" or id.group.endswith(".k8s.io") or id.group.startswith(f"{old.group}.")
            )
            if old.kind == id.kind and (is_builtin_lookalike or suggestion(id.group, [old.group], 0.85)):
                field = "apiVersion"
            elif old.group == id.group and suggestion(id.kind, [old.kind], 0.88):
                field = "kind"
            else:
                continue
            message = f"it would take the place of {old}. Fix its {field}, or add the CRD that defines the new type."
            problems.append(Problem("UnknownKind", message, location, id, (field,)))
    return problems


def _type_error(api_version: str, name: str, kinds: Kinds) -> tuple[str, str]:
    """The field that is wrong and a message, or two empty strings."""
    group, _, version = api_version.rpartition("/")
    if group == "gitops":
        return "kind", f"this version of gitops does not expand {api_version} {name}"
    kind = kinds.known.get((group, name))
    if (kind and version in kind.versions) or group in kinds.failed_groups or (api_version, name) in REMOVED:
        return "", ""
    # Without a cluster, allow alpha and beta versions of built-in groups: another Kubernetes release may serve them.
    is_builtin_group = _is_builtin_group(group)
    if not kinds.complete and is_builtin_group and group and _PRERELEASE.fullmatch(version):
        return "", ""
    if kind:
        served = ", ".join(map(kind.api_version, kind.versions)) or "none"
        return "apiVersion", f"{name} is not served at {api_version}. Its versions are: {served}"
    siblings = [other for known, other in kinds.known if known == group]
    near_kind = suggestion(name, siblings, 0.9)
    served_at = [k.api_version(k.versions[0]) for k in kinds.known.values() if k.name == name and k.versions]
    is_near_group = any(suggestion(group, [group_of(other)], 0.85) for other in served_at)
    is_open_group = not is_builtin_group or _is_known_cluster_scoped((group, name))
    could_be_custom = "." in group and is_open_group and _VERSION.match(version)
    if not kinds.complete and could_be_custom and not near_kind and not is_near_group:
        return "", ""
    subject = "the cluster does not serve" if kinds.complete else "Kubernetes has no"
    message = f"{subject} {name} in {api_version}, and no CRD here defines it."
    if served_at and not near_kind:
        return "apiVersion", message + suggestion(api_version, served_at, 0)
    return "kind", message + (near_kind or suggestion(name, siblings))
