"""Decides whether a kind that the cluster does not serve may be defined by a controller later in the same run."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from msgspec import Struct

from gitops.core import hooks, metadata
from gitops.core.fieldpath import leaves
from gitops.model import CRD, Manifest, dig, group_of, mappings

_ORDERED_BY = (
    metadata.DEPENDS_ON,
    "config.kubernetes.io/depends-on",
    hooks.WAVE,
    hooks.ARGO,
    hooks.HELM,
    "kapp.k14s.io/change-rule",
)
_SKIPS_DRY_RUN = "SkipDryRunOnMissingResource=true"
# These install packages, which may bring any kind.
_INSTALLERS = frozenset(
    {
        ("argoproj.io", "Application"),
        ("helm.cattle.io", "HelmChart"),
        ("helm.toolkit.fluxcd.io", "HelmRelease"),
        ("kustomize.toolkit.fluxcd.io", "Kustomization"),
        ("operators.coreos.com", "Subscription"),
        ("pkg.crossplane.io", "Configuration"),
        ("pkg.crossplane.io", "Provider"),
    }
)


class LateKinds(Struct, frozen=True, dict=True):
    """Without a sign that something will define it, an unknown kind is a mistake, and stops the run."""

    manifests: Sequence[Manifest]  # Everything that the run applies to the cluster.

    def may_appear(self, manifest: Manifest, seems_misspelt: bool, has_dependencies: bool) -> bool:
        """`has_dependencies` says whether the manifest's App depends on others."""
        annotations = manifest["metadata"].get("annotations", {})
        if manifest["kind"] in self._named_kinds or any(_SKIPS_DRY_RUN in text for text in annotations.values()):
            return True
        is_ordered = has_dependencies or any(key.startswith(_ORDERED_BY) for key in annotations)
        return not seems_misspelt and (is_ordered or self._has_installer)

    @cached_property
    def _has_installer(self) -> bool:
        kinds = {(group_of(manifest["apiVersion"]), manifest["kind"]) for manifest in self.manifests}
        return not kinds.isdisjoint(_INSTALLERS) or any(map(_may_create_crds, self.manifests))

    @cached_property
    def _named_kinds(self) -> set[str]:
        """A template for a CRD, such as Gatekeeper's, Crossplane's or kro's, names its kind."""
        places = (("crd", "spec", "names"), ("names",), ("claimNames",), ("schema",))
        templates = (manifest for manifest in self.manifests if manifest["kind"] != CRD[1])
        return {str(dig(manifest, "spec", *place, "kind")) for manifest in templates for place in places}


def _may_create_crds(manifest: Manifest) -> bool:
    if manifest["kind"] == "ClusterRoleBinding":
        return bool(dig(manifest, "roleRef", "name") == "cluster-admin")
    return manifest["kind"] == "ClusterRole" and any(
        {"*", "apiextensions.k8s.io"} & set(leaves(rule.get("apiGroups")))
        and {"*", "create"} & set(leaves(rule.get("verbs")))
        for rule in mappings(manifest.get("rules"))
    )
