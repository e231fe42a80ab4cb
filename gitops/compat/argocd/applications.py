"""An Application as Apps, one for each of its sources."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from gitops.apps.value_paths import typed
from gitops.apps.values import mapping_in, merged
from gitops.compat.argocd.clusters import destination_name
from gitops.compat.argocd.helm import HelmSource
from gitops.compat.fields import unsupported_fields
from gitops.compat.named_paths import plugin_inputs
from gitops.compat.objects import FINALIZER, Unfollowable, as_text, given, picked, section, texts
from gitops.compat.paths import file_at, plain_path
from gitops.compat.pruning import Pruning, Tool
from gitops.compat.translation import Context, Translation
from gitops.errors import Cause
from gitops.model import Manifest, ObjectId, mappings
from gitops.sources.remote.versions import is_range
from gitops.sources.scan import KUSTOMIZATIONS, SUFFIXES
from gitops.sources.tree import is_within

_EDITS = ("namespace", "namePrefix", "nameSuffix", "commonLabels", "commonAnnotations", "patches", "components")
_IMAGE = re.compile(r"(?:(?P<name>[^=]+)=)?(?P<newName>.+?)(?::(?P<newTag>[^:/@]+))?(?:@(?P<digest>.+))?")
_CARRIED_OPTIONS = ("CreateNamespace", "ServerSideApply")


def translate_application(id: ObjectId, manifest: Manifest, context: Context) -> list[Translation]:
    spec = section(manifest, "spec")
    dry_source = section(spec, "sourceHydrator", "drySource")
    sources = [dry_source] if dry_source else mappings(spec.get("sources")) or [section(spec, "source")]
    if not all(source.get("repoURL") for source in sources):
        raise Unfollowable("it names no repoURL to read")
    destination, policy = section(spec, "destination"), section(spec, "syncPolicy")
    options = texts(policy.get("syncOptions"))
    shared = given({"namespace": destination.get("namespace"), "createNamespace": "CreateNamespace=true" in options})
    lost = [
        *picked(spec, ["ignoreDifferences"]),
        *(f"the sync option {option}" for option in options if not option.startswith(_CARRIED_OPTIONS)),
        *([] if "automated" in policy else ["syncing by hand"]),
    ]
    has_finalizer = any(name.startswith(FINALIZER) for name in texts(manifest["metadata"].get("finalizers")))
    pruning = Pruning(
        Tool.ARGO_CD,
        "Prune=false" not in options,
        has_finalizer and "Delete=false" not in options,
        "Force=true" in options,
    )
    refs = {str(source["ref"]): source for source in sources if source.get("ref")}
    return [
        Translation(
            _Source(context, id, spec, source, refs).app() | shared,
            pruning,
            destination_name(destination, context),
            lost=lost,
            unsupported=unsupported_fields(manifest),
        )
        for source in sources
        if source.get("path") or source.get("chart") or not source.get("ref")
    ]


class _Source(Struct):
    context: Context
    id: ObjectId
    application: Manifest  # Its spec.
    source: Manifest
    refs: dict[str, Manifest]

    @property
    def path(self) -> str:
        return plain_path(self.source.get("path"))

    @property
    def revision(self) -> str:
        return "" if (revision := as_text(self.source.get("targetRevision"))) == "HEAD" else revision

    @property
    def is_own(self) -> bool:
        repository = self.context.repository
        is_here = repository.is_own(self.source["repoURL"]) and not repository.is_pinned(self.revision)
        return is_here and not self.source.get("chart")

    def app(self) -> dict[str, Any]:
        if self.is_own:
            self.source = merged([self.source, *self._overrides()])
        renderer, app = self._renderer(), {"source": self._place()}
        if renderer == "kustomize":
            kustomize = section(self.source, "kustomize")
            return {**app, "kustomize": self._edits(kustomize), **picked(kustomize, ("apiVersions", "kubeVersion"))}
        if renderer == "directory":
            return {**app, "directory": self._directory()}
        if self.is_own and any(map(self._has, KUSTOMIZATIONS)):
            app["source"] = {"path": self.context.repository.from_root(f"{self.path}/Chart.yaml")}
        helm = HelmSource(self.context, self.source, self.is_own, self.refs, self._fill).settings()
        release = section(self.source, "helm").get("releaseName") or self.id.name
        return {**app, **helm, "releaseName": release, **({} if renderer else {"directory": self._directory()})}

    def _place(self) -> dict[str, Any]:
        url, revision, path = str(self.source["repoURL"]), self.revision, self.path
        if chart := self.source.get("chart"):
            repo = url if "://" in url else f"oci://{url}"
            return {"helm": given({"repo": repo, "chart": chart, "version": revision.strip("*") and revision})}
        if self.is_own:
            return {"path": self.context.repository.from_root(path)}
        if not url.startswith("oci://"):
            return {"git": given({"url": url, "ref": revision, "path": path})}
        if is_range(revision):
            return {"oci": given({"ref": url, "semver": revision, "path": path})}
        separator = "@" if revision.startswith("sha256:") else ":"
        return {"oci": given({"ref": f"{url}{separator}{revision or 'latest'}", "path": path})}

    def _renderer(self) -> str:
        """helm, kustomize or directory. Empty for a remote source, where the files will show which."""
        if "plugin" in self.source:
            return self._in_place_of_plugin()
        if self.source.get("chart") or (self.is_own and section(self.source, "helm") and self._has("Chart.yaml")):
            return "helm"
        return "kustomize" if given(section(self.source, "kustomize")) else self._by_files()

    def _by_files(self) -> str:
        if not self.is_own:
            return ""
        if any(self._has(name) for name in KUSTOMIZATIONS):
            return "kustomize"
        return "helm" if self._has("Chart.yaml") else "directory"

    def _in_place_of_plugin(self) -> str:
        name = str(section(self.source, "plugin").get("name") or "")
        title = f"the plugin {name}" if name else "a plugin"
        self.context.plugin_inputs.update(plugin_inputs(self.source, self.context.index) if self.is_own else ())
        if configured := self.context.index.project.config.argocd.plugins.get(name):
            return configured
        renderer = "helm" if self.source.get("chart") else self._by_files()
        if not renderer or (renderer == "directory" and not self._is_plain_directory()):
            message = f"it is rendered by {title}, which is never run. If it only builds, name it under argocd.plugins"
            raise Unfollowable(f"{message} in gitops.yaml", Cause("rendered by a plugin, which is never run", name))
        shown = {"helm": "a chart", "kustomize": "a kustomization", "directory": "plain manifests"}[renderer]
        self.context.notes.append(("PluginNotRun", f"{title} is not run, and its folder is rendered as {shown}"))
        return renderer

    def _is_plain_directory(self) -> bool:
        files = self.context.index.files
        names = [name for name in files if is_within(name, self.path) and "/." not in name and not name.endswith(".md")]
        return bool(names) and all(
            name.endswith(SUFFIXES) and b"apiVersion" in self.context.index.read(files[name]) for name in names
        )

    def _has(self, name: str) -> bool:
        return self.context.repository.has(posixpath.join(self.path, name))

    def _overrides(self) -> Iterator[Manifest]:
        tree = self.context.tree
        for name in (".argocd-source.yaml", f".argocd-source-{self.id.name}.yaml"):
            if path := file_at(tree, posixpath.join(self.path, name)):
                yield picked(
                    mapping_in(self.context.read(tree, path), name), ("helm", "kustomize", "directory", "plugin")
                )

    def _fill(self, text: object) -> str:
        """The commit's own hash stays as it is written, or every commit would change every object that has it."""
        variables = {
            "ARGOCD_APP_NAME": self.id.name,
            "ARGOCD_APP_NAMESPACE": section(self.application, "destination").get("namespace"),
            "ARGOCD_APP_PROJECT_NAME": self.application.get("project"),
            "ARGOCD_APP_SOURCE_REPO_URL": self.source["repoURL"],
            "ARGOCD_APP_SOURCE_PATH": self.source.get("path"),
            "ARGOCD_APP_SOURCE_TARGET_REVISION": self.source.get("targetRevision"),
        }
        return re.sub(
            r"\$(\$)|\$\{(ARGOCD_\w+)\}|\$(ARGOCD_\w+)",
            lambda match: match[1] or as_text(variables.get(match[2] or match[3], match[0])),
            str(text),
        )

    def _directory(self) -> dict[str, Any]:
        directory = section(self.source, "directory")
        jsonnet: dict[str, Any] = {
            key: [
                {"name": item.get("name"), "value": self._fill(as_text(item.get("value"))), **picked(item, ["code"])}
                for item in mappings(section(directory, "jsonnet").get(key))
            ]
            for key in ("extVars", "tlas")
        }
        libs = texts(section(directory, "jsonnet").get("libs"))
        jsonnet["libs"] = [
            self.context.repository.from_root(lib) if self.is_own else plain_path(lib) or "." for lib in libs
        ]
        return {**picked(directory, ("recurse", "include", "exclude")), "jsonnet": given(jsonnet)}

    def _edits(self, kustomize: Manifest) -> dict[str, Any]:
        edits = picked(kustomize, _EDITS)
        for key in ("commonLabels", *(["commonAnnotations"] if kustomize.get("commonAnnotationsEnvsubst") else [])):
            edits[key] = {name: self._fill(as_text(text)) for name, text in section(kustomize, key).items()}
        if kustomize.get("labelWithoutSelector") and (labels := edits.pop("commonLabels")):
            edits["labels"] = [{"pairs": labels, "includeTemplates": bool(kustomize.get("labelIncludeTemplates"))}]
        if kustomize.get("ignoreMissingComponents") and self.is_own:
            edits["components"] = list(filter(self._has, texts(kustomize.get("components"))))
        images = (
            match.groupdict()
            for text in texts(kustomize.get("images"))
            if (match := _IMAGE.fullmatch(self._fill(text)))
        )
        edits["images"] = [
            given(image if image["name"] else {**image, "name": image["newName"], "newName": ""}) for image in images
        ]
        edits["replicas"] = [
            {"name": item.get("name"), "count": typed(str(item.get("count")))}
            for item in mappings(kustomize.get("replicas"))
        ]
        return given(edits)
