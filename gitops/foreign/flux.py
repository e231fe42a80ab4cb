"""A Flux Kustomization or HelmRelease as an App. See docs/flux-and-argo.md."""

from __future__ import annotations

import hashlib
import json
import posixpath
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from gitops.foreign.steps import KUSTOMIZATION, SOURCES, Step, Unfollowable, given, picked, section, texts
from gitops.foreign.this_repo import ThisRepo, plain_path
from gitops.model import Manifest, ObjectId, mappings
from gitops.sources.tree import relative

_EDITS = ("namePrefix", "nameSuffix", "patches", "patchesStrategicMerge", "patchesJson6902", "images", "components")
_NOT_CARRIED = ("serviceAccountName", "healthChecks", "healthCheckExprs", "driftDetection", "force", "test")
_LONGEST_RELEASE, _HASHED = 53, 12


class Flux(Struct, frozen=True):
    this_repo: ThisRepo
    find: Callable[[ObjectId], Manifest | None]

    def steps(self, id: ObjectId, manifest: Manifest) -> list[Step]:
        spec = section(manifest, "spec")
        step = Step({}, str(section(spec, "kubeConfig", "secretRef").get("name") or ""), spec.get("prune") is not False)
        step.after = [
            id._replace(namespace=str(one.get("namespace") or id.namespace), name=str(one.get("name")))
            for one in mappings(spec.get("dependsOn"))
        ]
        step.lost = [*picked(spec, _NOT_CARRIED), *([] if step.prunes else ["prune: false"])]
        own = self._kustomization(id, spec, step) if id.group_kind == KUSTOMIZATION else self._release(id, spec, step)
        step.spec = own | picked(spec, ("commonMetadata", "suspend"))
        return [step]

    def _kustomization(self, id: ObjectId, spec: Manifest, step: Step) -> dict[str, Any]:
        path, post = plain_path(spec.get("path")), section(spec, "postBuild")
        source = self._source(id, section(spec, "sourceRef"), path, step)
        edits = _edits(spec) | given({"namespace": spec.get("targetNamespace")})
        if spec.get("ignoreMissingComponents") and "path" in source:
            edits["components"] = [
                one for one in texts(edits.get("components")) if self.this_repo.has(posixpath.join(path, one))
            ]
        variables = {
            "substitute": section(post, "substitute"),
            "substituteFrom": [_reference(id, one) for one in mappings(post.get("substituteFrom"))],
        }
        return {"source": source, "kustomize": edits, **given({"postBuild": given(variables)})}

    def _release(self, id: ObjectId, spec: Manifest, step: Step) -> dict[str, Any]:
        ref, chart, owner = section(spec, "chartRef"), section(spec, "chart", "spec"), id
        if ref.get("kind") == "HelmChart":
            owner, chart = self._resolve(id, ref, step)
        if chart:
            source = self._source(
                owner, section(chart, "sourceRef"), str(chart.get("chart") or ""), step, str(chart.get("version") or "")
            )
        else:
            source = self._source(id, ref, "", step)
        is_packaged = "helm" in source
        optional = picked(chart, ["ignoreMissingValuesFiles"]) and {"optional": True}
        files = (
            one if is_packaged else relative(plain_path(one), plain_path(chart.get("chart")))
            for one in texts(chart.get("valuesFiles"))
        )
        values = [
            {**_reference(id, one), "key": one.get("valuesKey") or "values.yaml", **picked(one, ["targetPath"])}
            for one in mappings(spec.get("valuesFrom"))
        ]
        target, install = spec.get("targetNamespace"), section(spec, "install")
        settings = {
            "namespace": target or id.namespace,
            "createNamespace": install.get("createNamespace"),
            "releaseName": _shortened(str(spec.get("releaseName") or (f"{target}-{id.name}" if target else id.name))),
            "valuesFrom": [*({"sourceFile": one, **optional} for one in files), *values],
            "values": spec.get("values"),
            "postRenderers": [_edits(section(one, "kustomize")) for one in mappings(spec.get("postRenderers"))],
            "skipCrds": install.get("crds") == "Skip" or install.get("skipCRDs"),
        }
        return {"source": source, **given(settings)}

    def _resolve(self, owner: ObjectId, ref: Manifest, step: Step) -> tuple[ObjectId, Manifest]:
        if not ref.get("kind") or not ref.get("name"):
            raise Unfollowable("it names no source")
        id = ObjectId(SOURCES, str(ref["kind"]), str(ref.get("namespace") or owner.namespace), str(ref["name"]))
        if (found := self.find(id)) is None:
            raise Unfollowable(f"its source {id.kind}/{id.namespace}/{id.name} is not in Git")
        step.uses.append(id)
        return id, section(found, "spec")

    def _source(self, owner: ObjectId, ref: Manifest, path: str, step: Step, version: str = "") -> dict[str, Any]:
        """For a HelmRepository, `path` is the chart's name."""
        try:
            id, spec = self._resolve(owner, ref, step)
        except Unfollowable:
            # The source that a cluster is bootstrapped with is often made by something else than Git.
            is_bootstrap = ref.get("name") == "flux-system" or (
                ref.get("kind") == "GitRepository" and self.this_repo.has(path)
            )
            if is_bootstrap and ref.get("kind") != "HelmRepository":
                return {"path": self.this_repo.from_root(path)}
            raise
        url, at = str(spec.get("url") or ""), section(spec, "ref")
        revision = next(
            (str(at[key]) for key in ("commit", "digest", "name", "semver", "tag", "branch") if at.get(key)), ""
        )
        # The tag of an artifact that is built from this repository follows its branch.
        follows = id.kind == "OCIRepository" and not (at.get("digest") or at.get("semver"))
        if (
            id.kind != "HelmRepository"
            and self.this_repo.is_own(url)
            and (follows or not self.this_repo.is_pinned(revision))
        ):
            return {"path": self.this_repo.from_root(path)}
        step.lost += [
            f"{key} of its {id.kind}" for key in picked(spec, ("verify", "certSecretRef", "proxySecretRef", "include"))
        ]
        secret = section(spec, "secretRef").get("name")
        return _remote(id.kind, spec, path, version, revision) | given(
            {"secretRef": secret and f"{id.namespace}/{secret}"}
        )


def _remote(kind: str, spec: Manifest, path: str, version: str, revision: str) -> dict[str, Any]:
    url, at, insecure = str(spec.get("url") or ""), section(spec, "ref"), picked(spec, ["insecure"])
    if kind == "HelmRepository":
        return {"helm": {"repo": url, "chart": path, **given({"version": version.strip("*") and version}), **insecure}}
    path = plain_path(path)
    if kind == "GitRepository":
        return {"git": given({"url": url, "ref": revision or "master", "path": path})}
    if kind == "OCIRepository" and at.get("semver") and not at.get("digest"):
        if path or at.get("semverFilter"):
            raise Unfollowable("a semver range of an OCIRepository is followed only with no path and no semverFilter")
        return {
            "helm": {
                "repo": posixpath.dirname(url),
                "chart": posixpath.basename(url),
                "version": str(at["semver"]),
                **insecure,
            }
        }
    if kind == "OCIRepository":
        return {
            "oci": given(
                {"ref": f"{url}{'@' if at.get('digest') else ':'}{revision or 'latest'}", "path": path, **insecure}
            )
        }
    if kind == "Bucket" and spec.get("provider") in (None, "generic", "aws"):
        endpoint = f"{'http' if insecure else 'https'}://{spec.get('endpoint')}"
        return {
            "s3": given(
                {"bucket": spec.get("bucketName"), "endpoint": endpoint, "prefix": path, "region": spec.get("region")}
            )
        }
    raise Unfollowable(f"a source of the kind {kind}{' from that provider' * (kind == 'Bucket')} is not followed")


def _edits(spec: Manifest) -> dict[str, Any]:
    """Flux has the older kinds of patch as objects, and kustomize as text."""
    edits = picked(spec, _EDITS)
    if merges := mappings(edits.pop("patchesStrategicMerge", None)):
        edits["patchesStrategicMerge"] = [json.dumps(one) for one in merges]
    if operations := mappings(edits.pop("patchesJson6902", None)):
        edits["patchesJson6902"] = [{**one, "patch": json.dumps(one.get("patch"))} for one in operations]
    return edits


def _reference(owner: ObjectId, one: Manifest) -> dict[str, Any]:
    key = "secretRef" if one.get("kind") == "Secret" else "configMapRef"
    return {key: f"{owner.namespace}/{one.get('name')}", **picked(one, ["optional"])}


def _shortened(release: str) -> str:
    if len(release) <= _LONGEST_RELEASE:
        return release
    return f"{release[: _LONGEST_RELEASE - _HASHED - 1]}-{hashlib.sha256(release.encode()).hexdigest()[:_HASHED]}"
