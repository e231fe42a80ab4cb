"""Translates an Application into Apps, one for each of its sources, and resolves its destination cluster."""

from __future__ import annotations

import base64
import posixpath
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec import Struct

from gitops.apps.values import merge_values, parse_set_value, parse_values
from gitops.compat.fields import unsupported_fields
from gitops.compat.nodes import NodeContext, Translation
from gitops.compat.pruning import Pruning, Tool
from gitops.core.fieldpath import leaves
from gitops.core.structs import replace
from gitops.core.text import decode
from gitops.deployers.objects import FINALIZER, NotExpandedError, as_text, compact, pick, section, strings
from gitops.deployers.paths import clean_path, file_at, is_glob, matches_glob
from gitops.errors import Cause
from gitops.model import SECRET, Manifest, ObjectId, dig, mappings
from gitops.project.config import ArgoCluster
from gitops.render.sops import is_stand_in
from gitops.sources.remote.versions import is_range
from gitops.sources.scan import KUSTOMIZATIONS, SUFFIXES
from gitops.sources.tree import Tree, is_within, relative

IN_CLUSTER = ArgoCluster("in-cluster", "https://kubernetes.default.svc", {}, {})
_SECRET_TYPE = "argocd.argoproj.io/secret-type"
_EDITS = ("namespace", "namePrefix", "nameSuffix", "commonLabels", "commonAnnotations", "patches", "components")
_IMAGE = re.compile(r"(?:(?P<name>[^=]+)=)?(?P<newName>.+?)(?::(?P<newTag>[^:/@]+))?(?:@(?P<digest>.+))?")
_VARIABLE = re.compile(r"\$(\$)|\$\{(ARGOCD_\w+)\}|\$(ARGOCD_\w+)")
# The prefix of a values file that the helm-secrets plugin decrypts. gitops decrypts any SOPS file without it.
_HELM_SECRETS = re.compile(r"secrets(://|\+[\w-]+://[^?]*\?)")
_CONVERTED_OPTIONS = ("CreateNamespace", "ServerSideApply", "Prune=false", "Delete=false")


def translate_application(id: ObjectId, manifest: Manifest, context: NodeContext) -> list[Translation]:
    spec = section(manifest, "spec")
    dry_source = section(spec, "sourceHydrator", "drySource")
    sources = [dry_source] if dry_source else mappings(spec.get("sources")) or [section(spec, "source")]
    if not all(source.get("repoURL") for source in sources):
        raise NotExpandedError("it has a source without a repoURL")
    destination, policy = section(spec, "destination"), section(spec, "syncPolicy")
    options = strings(policy.get("syncOptions"))
    shared = compact({"namespace": destination.get("namespace"), "createNamespace": "CreateNamespace=true" in options})
    lost = [
        *pick(spec, ["ignoreDifferences"]),
        *(f"the sync option {option}" for option in options if not option.startswith(_CONVERTED_OPTIONS)),
        *([] if "automated" in policy and dig(policy, "automated", "enabled") is not False else ["manual sync"]),
    ]
    has_finalizer = any(name.startswith(FINALIZER) for name in strings(manifest["metadata"].get("finalizers")))
    cascades = has_finalizer and "Delete=false" not in options
    pruning = Pruning(Tool.ARGO_CD, "Prune=false" not in options, cascades)
    automated = section(policy, "automated") if dig(policy, "automated", "enabled") is not False else {}
    app_policy = {
        **({} if automated.get("prune") and pruning.prunes else {"prune": False}),
        **({} if automated.get("selfHeal") else {"selfHeal": False}),
        **({} if cascades else {"onRemove": "orphan"}),
    }
    refs = {str(source["ref"]): source for source in sources if source.get("ref")}
    deployed = (source for source in sources if source.get("path") or source.get("chart") or not source.get("ref"))
    apps = [_ApplicationSource(context, id, spec, source, refs).app() | shared for source in deployed]
    cluster, unsupported = _destination_name(destination, context), unsupported_fields(manifest)
    return [Translation(app, pruning, cluster, policy=app_policy, lost=lost, unsupported=unsupported) for app in apps]


def known_clusters(context: NodeContext) -> list[ArgoCluster]:
    """Argo CD's cluster Secrets that are in Git, and the clusters in `gitops.yaml`."""
    secrets = context.find_all(SECRET, with_label=_SECRET_TYPE).values()
    clusters = [_cluster_in(secret) for secret in secrets if is_cluster_secret(secret)]
    for cluster in context.index.project.config.argocd.clusters:
        clusters.append(replace(cluster, labels={_SECRET_TYPE: "cluster", **cluster.labels}))
    return list({cluster.name: cluster for cluster in clusters}.values())


def is_cluster_secret(secret: Manifest) -> bool:
    return section(secret, "metadata", "labels").get(_SECRET_TYPE) == "cluster"


def _destination_name(destination: Manifest, context: NodeContext) -> str:
    """Empty for the cluster that Argo CD runs on. A known cluster gets its name, even if it is addressed by URL."""
    address = str(destination.get("name") or destination.get("server") or "").rstrip("/")
    if address in ("", IN_CLUSTER.name, IN_CLUSTER.server):
        return ""
    for cluster in known_clusters(context):
        if address in (cluster.name, cluster.server.rstrip("/")):
            return "" if cluster.server == IN_CLUSTER.server else cluster.name
    return address


def _cluster_in(secret: Manifest) -> ArgoCluster:
    """The Secret's own name replaces any field that is encrypted."""
    meta = secret["metadata"]

    def field(key: str) -> str:
        encoded = str(dig(secret, "data", key) or "")
        text = base64.b64decode(encoded).decode(errors="replace")
        return str(meta["name"]) if not text or is_stand_in(encoded) or is_stand_in(text) else text

    return ArgoCluster(field("name"), field("server"), meta["labels"], meta.get("annotations", {}))


class _ValuesFile(NamedTuple):
    tree: Tree | None  # None for a file in a remote source that has not been fetched yet.
    path: str


class _ApplicationSource(Struct):
    context: NodeContext
    id: ObjectId
    spec: Manifest  # The Application's.
    source: Manifest
    refs: dict[str, Manifest]  # The Application's sources, by their `ref`.

    @property
    def path(self) -> str:
        return clean_path(self.source.get("path"))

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
            self.source = merge_values([self.source, *self._overrides()])
        renderer, app = self._renderer(), {"source": self._app_source()}
        if renderer == "kustomize":
            kustomize = section(self.source, "kustomize")
            return {**app, "kustomize": self._edits(kustomize), **pick(kustomize, ("apiVersions", "kubeVersion"))}
        if renderer == "directory":
            return {**app, "directory": self._directory()}
        if self.is_own and any(map(self._has, KUSTOMIZATIONS)):
            app["source"] = {"path": self.context.repository.name_of(f"{self.path}/Chart.yaml")}
        return {**app, **self._helm(), **({} if renderer else {"directory": self._directory()})}

    def _app_source(self) -> dict[str, Any]:
        url, revision, path = str(self.source["repoURL"]), self.revision, self.path
        if chart := self.source.get("chart"):
            repo = url if "://" in url else f"oci://{url}"
            return {"helm": compact({"repo": repo, "chart": chart, "version": revision.strip("*") and revision})}
        if self.is_own:
            return {"path": self.context.repository.name_of(path)}
        if not url.startswith("oci://"):
            return {"git": compact({"url": url, "ref": revision, "path": path})}
        if is_range(revision):
            return {"oci": compact({"ref": url, "semver": revision, "path": path})}
        separator = "@" if revision.startswith("sha256:") else ":"
        return {"oci": compact({"ref": f"{url}{separator}{revision or 'latest'}", "path": path})}

    def _renderer(self) -> str:
        """`helm`, `kustomize` or `directory`. Empty for a remote source, whose files decide once it is fetched."""
        if "plugin" in self.source:
            return self._renderer_for_plugin()
        if self.source.get("chart") or (self.is_own and section(self.source, "helm") and self._has("Chart.yaml")):
            return "helm"
        return "kustomize" if compact(section(self.source, "kustomize")) else self._renderer_for_files()

    def _renderer_for_files(self) -> str:
        if not self.is_own:
            return ""
        if any(map(self._has, KUSTOMIZATIONS)):
            return "kustomize"
        return "helm" if self._has("Chart.yaml") else "directory"

    def _renderer_for_plugin(self) -> str:
        name = str(dig(self.source, "plugin", "name") or "")
        title = f"the plugin {name}" if name else "a plugin"
        self.context.plugin_inputs.update(self._plugin_inputs() if self.is_own else ())
        if configured := self.context.index.project.config.argocd.plugins.get(name):
            return configured
        renderer = "helm" if self.source.get("chart") else self._renderer_for_files()
        if not renderer or (renderer == "directory" and not self._is_plain_directory()):
            message = f"it is rendered by {title}, which is never run. If it only builds, name it under argocd.plugins"
            raise NotExpandedError(f"{message} in gitops.yaml", Cause("rendered by a plugin, which is never run", name))
        shown = {"helm": "a chart", "kustomize": "a kustomization", "directory": "plain manifests"}[renderer]
        self.context.warnings.append(("PluginNotRun", f"{title} is not run, and its folder is rendered as {shown}"))
        return renderer

    def _plugin_inputs(self) -> set[str]:
        """The source's folder, and each word in the plugin's settings that is an existing path."""
        settings = " ".join(map(str, leaves(self.source.get("plugin"))))
        words = re.findall(r"[\w./-]*[./][\w./-]*\w", settings)
        paths = (clean_path(posixpath.join(base, word)) for word in words for base in (self.path, ""))
        return {self.path, *(path for path in paths if path and self.context.repository.has(path))}

    def _is_plain_directory(self) -> bool:
        index = self.context.index
        below = (name for name in index.files if is_within(name, self.path))
        names = [name for name in below if "/." not in name and not name.endswith(".md")]
        are_manifests = (name.endswith(SUFFIXES) and b"apiVersion" in index.read(index.files[name]) for name in names)
        return bool(names) and all(are_manifests)

    def _has(self, name: str) -> bool:
        return self.context.repository.has(posixpath.join(self.path, name))

    def _overrides(self) -> Iterator[Manifest]:
        for name in (".argocd-source.yaml", f".argocd-source-{self.id.name}.yaml"):
            if path := file_at(self.context.tree, posixpath.join(self.path, name)):
                settings = parse_values(self.context.read(self.context.tree, path), name)
                yield pick(settings, ("helm", "kustomize", "directory", "plugin"))

    def _substitute(self, text: str) -> str:
        """Fills in the build environment, except the commit hash: with it, every commit would change these objects."""
        variables = {
            "ARGOCD_APP_NAME": self.id.name,
            "ARGOCD_APP_NAMESPACE": dig(self.spec, "destination", "namespace"),
            "ARGOCD_APP_PROJECT_NAME": self.spec.get("project"),
            "ARGOCD_APP_SOURCE_REPO_URL": self.source["repoURL"],
            "ARGOCD_APP_SOURCE_PATH": self.source.get("path"),
            "ARGOCD_APP_SOURCE_TARGET_REVISION": self.source.get("targetRevision"),
        }
        return _VARIABLE.sub(lambda match: match[1] or as_text(variables.get(match[2] or match[3], match[0])), text)

    def _parameters(self, items: Any, flag: str) -> list[dict[str, Any]]:
        return [
            {"name": item.get("name"), "value": self._substitute(as_text(item.get("value"))), **pick(item, [flag])}
            for item in mappings(items)
        ]

    def _directory(self) -> dict[str, Any]:
        directory = section(self.source, "directory")
        jsonnet = {key: self._parameters(dig(directory, "jsonnet", key), "code") for key in ("extVars", "tlas")}
        libs = strings(dig(directory, "jsonnet", "libs"))
        libs = [self.context.repository.name_of(lib) if self.is_own else clean_path(lib) or "." for lib in libs]
        return {**pick(directory, ("recurse", "include", "exclude")), "jsonnet": compact({**jsonnet, "libs": libs})}

    def _edits(self, kustomize: Manifest) -> dict[str, Any]:
        edits = pick(kustomize, _EDITS)
        for key in ("commonLabels", *(["commonAnnotations"] if kustomize.get("commonAnnotationsEnvsubst") else [])):
            edits[key] = {name: self._substitute(as_text(text)) for name, text in section(kustomize, key).items()}
        if kustomize.get("labelWithoutSelector") and (labels := edits.pop("commonLabels")):
            edits["labels"] = [{"pairs": labels, "includeTemplates": bool(kustomize.get("labelIncludeTemplates"))}]
        if kustomize.get("ignoreMissingComponents") and self.is_own:
            edits["components"] = list(filter(self._has, strings(kustomize.get("components"))))
        matches = (_IMAGE.fullmatch(self._substitute(text)) for text in strings(kustomize.get("images")))
        images = (match.groupdict() for match in matches if match)
        edits["images"] = [
            compact(image if image["name"] else {**image, "name": image["newName"], "newName": ""}) for image in images
        ]
        replicas = mappings(kustomize.get("replicas"))
        edits["replicas"] = [
            {"name": item.get("name"), "count": parse_set_value(str(item.get("count")))} for item in replicas
        ]
        return compact(edits)

    def _helm(self) -> dict[str, Any]:
        helm = section(self.source, "helm")
        is_optional = bool(helm.get("ignoreMissingValueFiles"))
        files = self._expand_globs([self._locate(name) for name in strings(helm.get("valueFiles"))], is_optional)
        parameters = self._parameters(helm.get("parameters"), "forceString")
        for item in mappings(helm.get("fileParameters")):
            text = self._read(self._locate(str(item.get("path"))))
            parameters.append({"name": item.get("name"), "value": text, "literal": True})
        # Argo CD ignores `values` if `valuesObject` is set.
        values = section(helm, "valuesObject") or parse_values(str(helm.get("values") or "").encode(), "helm.values")
        settings = {
            "valuesFrom": [self._values_source(file, is_optional) for file in files],
            "values": values,
            "helm": compact({"parameters": parameters, **pick(helm, ("namespace", "skipSchemaValidation"))}),
            **pick(helm, ("skipCrds", "apiVersions", "kubeVersion")),
            "releaseName": helm.get("releaseName") or self.id.name,
        }
        return compact(settings)

    def _locate(self, written: str) -> _ValuesFile:
        if "://" in (name := _HELM_SECRETS.sub("", self._substitute(written))):
            raise NotExpandedError("a values file at a URL is not supported")
        if name.startswith("$"):
            ref, _, path = name[1:].partition("/")
            if (source := self.refs.get(ref)) is None:
                raise NotExpandedError(f"no source has the ref {ref}")
            return _ValuesFile(self.context.open(source["repoURL"], source.get("targetRevision")), clean_path(path))
        return _ValuesFile(self.context.tree if self.is_own else None, clean_path(posixpath.join(self.path, name)))

    def _expand_globs(self, files: list[_ValuesFile], is_optional: bool) -> list[_ValuesFile]:
        """A file that is also listed by name keeps that position in the order."""
        expanded = []
        for file in files:
            if not is_glob(file.path):
                expanded.append(file)
                continue
            if file.tree is None:
                raise NotExpandedError(f"the glob {file.path} is not supported in a remote source")
            paths = [path for path in self.context.files_of(file.tree) if matches_glob(path, file.path)]
            if not paths and not is_optional:
                raise NotExpandedError(f"no values file matches {file.path}", Cause("no such file", file.path))
            paths.sort(key=lambda path: (path.split("/")[:-1], path))
            expanded += [_ValuesFile(file.tree, path) for path in paths if (file.tree, path) not in files]
        return list(dict.fromkeys(expanded))

    def _values_source(self, file: _ValuesFile, is_optional: bool) -> dict[str, Any]:
        optional = compact({"optional": is_optional})
        if file.tree is None:
            return {"sourceFile": relative(file.path, self.path), **optional}
        if file.tree is self.context.tree:
            return {"file": self.context.repository.name_of(file.path), **optional}
        is_absent = is_optional and file_at(file.tree, file.path) is None
        return {"values": {} if is_absent else parse_values(self._read(file).encode(), file.path)}

    def _read(self, file: _ValuesFile) -> str:
        if file.tree is None:
            raise NotExpandedError("fileParameters are not supported in a remote source")
        if (path := file_at(file.tree, file.path)) is None:
            self.context.build.record_reads(file.tree, [file.path])
            raise NotExpandedError(f"{file.path}: no such file", Cause("no such file", file.path))
        return decode(self.context.read(file.tree, path), file.path)
