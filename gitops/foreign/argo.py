"""An Argo CD Application as Apps, one for each of its sources. See docs/flux-and-argo.md."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct

from gitops.apps.setting import typed, with_setting
from gitops.apps.values import mapping_in, merged
from gitops.foreign.steps import FINALIZER, Step, Unfollowable, given, picked, section, texts
from gitops.foreign.this_repo import ThisRepo, plain_path
from gitops.model import Manifest, ObjectId, mappings
from gitops.sources.scan import KUSTOMIZATIONS
from gitops.sources.tree import Entry, Tree, follow, relative

_IN_CLUSTER = ("", "in-cluster", "https://kubernetes.default.svc")
_EDITS = ("namespace", "namePrefix", "nameSuffix", "commonLabels", "commonAnnotations", "patches", "components")
_IMAGE = re.compile(r"(?:(?P<name>[^=]+)=)?(?P<newName>.+?)(?::(?P<newTag>[^:/@]+))?(?:@(?P<digest>.+))?")


class Argo(Struct, frozen=True):
    this_repo: ThisRepo
    open: Callable[[object, object], Tree]  # A repository, at a revision.
    note: Callable[[Tree, str], None]  # Told of each file that is read.

    def steps(self, id: ObjectId, manifest: Manifest) -> list[Step]:
        spec = section(manifest, "spec")
        sources = mappings(spec.get("sources")) or [section(spec, "source")]
        destination = section(spec, "destination")
        if spec.get("sourceHydrator") or not all(one.get("repoURL") for one in sources):
            raise Unfollowable("it names no repoURL to read")
        options = texts(section(spec, "syncPolicy").get("syncOptions"))
        shared = given(
            {"namespace": destination.get("namespace"), "createNamespace": "CreateNamespace=true" in options}
        )
        lost = [
            *picked(spec, ["ignoreDifferences"]),
            *(
                f"the sync option {one}"
                for one in options
                if not one.startswith(("CreateNamespace", "ServerSideApply"))
            ),
        ]
        lost += [] if "automated" in section(spec, "syncPolicy") else ["syncing by hand"]
        where = str(destination.get("name") or destination.get("server") or "").rstrip("/")
        cascades = any(one.startswith(FINALIZER) for one in texts(manifest["metadata"].get("finalizers")))
        refs = {str(one["ref"]): one for one in sources if one.get("ref")}
        deployed = (one for one in sources if one.get("path") or one.get("chart") or not one.get("ref"))
        variables = {"ARGOCD_APP_NAME": id.name, "ARGOCD_APP_NAMESPACE": str(destination.get("namespace") or "")}
        return [
            Step(
                self._app(id, one, refs, variables) | shared,
                "" if where in _IN_CLUSTER else where,
                lost=lost,
                cascades=cascades,
            )
            for one in deployed
        ]

    def _app(
        self, id: ObjectId, source: Manifest, refs: dict[str, Manifest], variables: dict[str, str]
    ) -> dict[str, Any]:
        url = str(source["repoURL"])
        revision = _revision(source)
        path = plain_path(source.get("path"))
        is_own = not source.get("chart") and self._is_own(source)
        if is_own:
            source = merged([source, *self._overrides(path, id.name)])
        if "plugin" in source:
            raise Unfollowable("it is rendered by a plugin")
        place: dict[str, Any]
        if source.get("chart"):
            repo = url if "://" in url else f"oci://{url}"
            place = {
                "helm": given({"repo": repo, "chart": source["chart"], "version": revision.strip("*") and revision})
            }
        elif url.startswith("oci://"):
            separator = "@" if revision.startswith("sha256:") else ":"
            place = {"oci": given({"ref": f"{url}{separator}{revision or 'latest'}", "path": path})}
        elif is_own:
            place = {"path": self.this_repo.from_root(path)}
        else:
            place = {"git": given({"url": url, "ref": revision, "path": path})}
        app = {"source": place, **self._helm(source, refs, variables, is_own)}
        has = {
            name
            for name in ("Chart.yaml", *KUSTOMIZATIONS)
            if is_own and self.this_repo.has(posixpath.join(path, name))
        }
        if source.get("chart") or "Chart.yaml" in has or not is_own:
            app["releaseName"] = section(source, "helm").get("releaseName") or id.name
        if edits := _edits(section(source, "kustomize")):
            app["kustomize"] = edits
        elif not has and not source.get("chart"):
            app["directory"] = picked(source.get("directory"), ("recurse", "include", "exclude"))
        return app

    def _helm(
        self, source: Manifest, refs: dict[str, Manifest], variables: dict[str, str], is_own: bool
    ) -> dict[str, Any]:
        def filled(text: object) -> str:
            return re.sub(r"\$\{?(ARGOCD_\w+)\}?", lambda match: variables.get(match[1], match[0]), str(text))

        helm = section(source, "helm")
        if helm.get("fileParameters"):
            raise Unfollowable("fileParameters are not followed")
        optional = {"optional": True} if helm.get("ignoreMissingValueFiles") else {}
        files = [
            self._values_file(filled(name), source, refs, bool(optional), is_own) | optional
            for name in texts(helm.get("valueFiles"))
        ]
        # With both, Argo CD takes the object alone.
        values = section(helm, "valuesObject") or mapping_in(str(helm.get("values") or "").encode(), "helm.values")
        for one in mappings(helm.get("parameters")):
            text = (
                str(one.get("value", "")).lower()
                if isinstance(one.get("value"), bool)
                else filled(one.get("value", ""))
            )
            values = with_setting(values, str(one.get("name")), text if one.get("forceString") else typed(text))
        return given(
            {"valuesFrom": files, "values": values, **picked(helm, ("skipCrds", "apiVersions", "kubeVersion"))}
        )

    def _values_file(
        self, name: str, source: Manifest, refs: dict[str, Manifest], is_optional: bool, is_own: bool
    ) -> dict[str, Any]:
        if "://" in name:
            raise Unfollowable("a values file at a URL is not followed")
        if not name.startswith("$"):
            path = plain_path(name if name.startswith("/") else posixpath.join(str(source.get("path") or ""), name))
            if is_own:
                return {"file": self.this_repo.from_root(path)}
            return {"sourceFile": relative(path, plain_path(source.get("path")))}
        ref, _, path = name[1:].partition("/")
        if ref not in refs:
            raise Unfollowable(f"no source has the ref {ref}")
        if self._is_own(refs[ref]):
            return {"file": self.this_repo.from_root(path)}
        tree = self.open(refs[ref]["repoURL"], _revision(refs[ref]))
        real, entry = follow(tree, plain_path(path))
        if entry is not Entry.FILE and not is_optional:
            raise Unfollowable(f"the source {ref} has no {path}")
        return {"values": mapping_in(tree.read(real), name) if entry is Entry.FILE else {}}

    def _is_own(self, source: Manifest) -> bool:
        return self.this_repo.is_own(source["repoURL"]) and not self.this_repo.is_pinned(_revision(source))

    def _overrides(self, folder: str, app: str) -> Iterator[Manifest]:
        tree = self.this_repo.source.tree
        for name in (".argocd-source.yaml", f".argocd-source-{app}.yaml"):
            path, entry = follow(tree, posixpath.join(folder, name))
            if entry is Entry.FILE:
                self.note(tree, path)
                yield picked(mapping_in(tree.read(path), name), ("helm", "kustomize", "directory", "plugin"))


def _revision(source: Manifest) -> str:
    return "" if (revision := str(source.get("targetRevision") or "")) == "HEAD" else revision


def _edits(kustomize: Manifest) -> dict[str, Any]:
    edits = picked(kustomize, _EDITS)
    if kustomize.get("labelWithoutSelector") and "commonLabels" in edits:
        edits["labels"] = [
            {"pairs": edits.pop("commonLabels"), "includeTemplates": bool(kustomize.get("labelIncludeTemplates"))}
        ]
    images = (match.groupdict() for text in texts(kustomize.get("images")) if (match := _IMAGE.fullmatch(text)))
    edits["images"] = [given(one if one["name"] else {**one, "name": one["newName"], "newName": ""}) for one in images]
    edits["replicas"] = [
        {"name": one.get("name"), "count": typed(str(one.get("count")))} for one in mappings(kustomize.get("replicas"))
    ]
    return given(edits)
