"""Widely used kinds that have no namespace, and that neither the built-in schemas nor a CRD in Git may describe.

Kinds whose name starts with `Cluster`, such as ClusterIssuer, need no entry.
"""

from __future__ import annotations

from gitops.model import GroupKind

_BY_GROUP = {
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
_KINDS = frozenset((group, kind) for group, kinds in _BY_GROUP.items() for kind in kinds.split())
_WHOLE_GROUPS = frozenset({"constraints.gatekeeper.sh"})


def is_known_cluster_wide(group_kind: GroupKind) -> bool:
    return group_kind in _KINDS or group_kind[0] in _WHOLE_GROUPS
