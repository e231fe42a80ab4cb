"""Translates an Application into an App."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec import Struct

from gitops.apps.values import merge_values, parse_set_value, parse_values
from gitops.core.fieldpath import leaves
from gitops.core.text import decode
from gitops.errors import Cause
from gitops.model import Manifest, ObjectId, dig, mappings
from gitops.readers.argocd.clusters import destination_of, login_secret
from gitops.readers.argocd.policy import pruning_of, read_policy
from gitops.readers.fields import unsupported_fields
from gitops.readers.nodes import NodeContext, Translation
from gitops.readers.objects import NotExpandedError, as_text, compact, pick, section, strings
from gitops.readers.paths import clean_path, file_at, is_glob, matches_glob
from gitops.sources.remote.versions import is_range
from gitops.sources.scan import KUSTOMIZATIONS, SUFFIXES
from gitops.sources.tree import Tree, is_within, relative

_EDITS = ("namespace", "namePrefix", "nameSuffix", "commonLabels", "commonAnnotations", "patches", "components")
_IMAGE = re.compile(r"(?:(?P<name>[^=]+)=)?(?P<newName>.+?)(?::(?P<newTag>[^:/@]+))?(?:@(?P<digest>.+))?")
_VARIABLE = re.compile(r"\$(\$)|\$\{([^}]*)\}|\$([*#@!?0-9-]|\w+)", re.ASCII)  # As in Go's os.Expand.
_REVISIONS = {"ARGOCD_APP_REVISION": 40, "ARGOCD_APP_REVISION_SHORT": 7, "ARGOCD_APP_REVISION_SHORT_8": 8}
# The prefix of a values file that the helm-secrets plugin decrypts. gitops decrypts any SOPS file without it.
_HELM_SECRETS = re.compile(r"secrets(://|\+[\w-]+://[^?]*\?)")


def translate_application(id: ObjectId, manifest: Manifest, context: NodeContext) -> Translation:
    spec = section(manifest, "spec")
    dry_source = section(spec, "sourceHydrator", "drySource")
    sources = [dry_source] if dry_source else mappings(spec.get("sources")) or [section(spec, "source")]
    if not all(source.get("repoURL") for source in sources):
        raise NotExpandedError("it has a source without a repoURL")
    destination, sync = section(spec, "destination"), section(spec, "syncPolicy")
    translation = Translation(pruning=pruning_of(manifest), unsupported=unsupported_fields(manifest))
    translation.destination, translation.cluster = destination_of(destination, id.namespace, context)
    if context.reads_policy:
        read_policy(id, manifest, translation, context)
    refs = {str(source["ref"]): source for source in sources if source.get("ref")}
    deployed = (source for source in sources if source.get("path") or source.get("chart") or not source.get("ref"))
    if not (parts := [_ApplicationSource(context, id, spec, source, refs).app() for source in deployed]):
        raise NotExpandedError("each of its sources is only a ref")
    creates_namespace = "CreateNamespace=true" in strings(sync.get("syncOptions"))
    tags = pick(section(sync, "managedNamespaceMetadata"), ("labels", "annotations"))
    shared = {
        "namespace": destination.get("namespace"),
        "createNamespace": creates_namespace,
        "namespaceMetadata": creates_namespace and destination.get("namespace") and tags,
    }
    translation.spec |= (parts[0] if len(parts) == 1 else {"sources": parts}) | compact(shared)
    return translation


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
        is_here = not self.source.get("chart") and self.context.is_own(self.source["repoURL"])
        return is_here and not self.context.repository.is_pinned(self.revision)

    def app(self) -> dict[str, Any]:
        if self.is_own:
            self.source = merge_values([self.source, *self._overrides()])
        renderer, app = self._renderer(), {"source": self._app_source()}
        if not self.is_own and (secret := login_secret(self.source["repoURL"], self.id.namespace, self.context)):
            app["source"]["secretRef"] = {"name": secret, "optional": True}
        if self.is_own and self.context.is_deploy and "plugin" not in self.source:
            self._check_folder(renderer)
        if renderer == "kustomize":
            kustomize = section(self.source, "kustomize")
            settings = {"kustomize": self._edits(kustomize), "helm": {"release": False}}
            return {**app, **settings, **pick(kustomize, ("apiVersions", "kubeVersion"))}
        if renderer == "directory":
            return {**app, "directory": self._directory()}
        if self.is_own and any(map(self._has, KUSTOMIZATIONS)):
            app["source"] = {"path": self.context.repository.name_of(f"{self.path}/Chart.yaml")}
        return {**app, **self._helm(), **({} if renderer else {"directory": self._directory()})}

    def _check_folder(self, renderer: str) -> None:
        if not self.context.repository.has(self.path):
            return
        if self.path in self.context.index.files:
            self.context.reject(f"its path {self.path} is a file, and must be a folder", "spec", "source", "path")
        elif renderer == "kustomize" and not any(map(self._has, KUSTOMIZATIONS)):
            self.context.reject(f"it sets kustomize, and {self.path} has no kustomization", "spec", "source")
        elif renderer == "directory" and compact(section(self.source, "helm")):
            self.context.reject(f"it sets helm, and {self.path} has no Chart.yaml", "spec", "source")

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
        remedy = "If it only runs Helm or kustomize, list it under argocd.plugins in gitops.yaml."
        self.context.refuse(title, remedy, "spec", "source", "plugin")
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
        """Fills in the build environment. Any other variable becomes empty."""
        variables = {
            "ARGOCD_APP_NAME": self.id.name,
            "ARGOCD_APP_NAMESPACE": dig(self.spec, "destination", "namespace"),
            "ARGOCD_APP_PROJECT_NAME": self.spec.get("project"),
            "ARGOCD_APP_SOURCE_REPO_URL": self.source["repoURL"],
            "ARGOCD_APP_SOURCE_PATH": self.source.get("path"),
            "ARGOCD_APP_SOURCE_TARGET_REVISION": self.source.get("targetRevision"),
        }

        def value_of(match: re.Match[str]) -> str:
            name = match[2] or match[3]
            if name in _REVISIONS or name in ("KUBE_VERSION", "KUBE_API_VERSIONS"):
                return self._revision(name) or match[0]
            return match[1] or as_text(variables.get(name))

        return _VARIABLE.sub(value_of, text)

    def _revision(self, name: str) -> str:
        """Only a deploy has one. In a review, every commit would change each object that uses it."""
        commit = self.context.lookup.commit
        if name in _REVISIONS and self.is_own and self.context.is_deploy and commit:
            return commit[: _REVISIONS[name]]
        if not self.context.index.project.options.base:
            self.context.refuse(f"the variable ${name} here", "Write the value itself.", "spec", "source")
        return ""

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
            "helm": {
                "release": False,
                **compact({"parameters": parameters}),
                **pick(helm, ("namespace", "skipSchemaValidation")),
            },
            **pick(helm, ("skipCrds", "apiVersions", "kubeVersion")),
            "releaseName": helm.get("releaseName") or self.id.name,
        }
        return compact(settings)

    def _locate(self, written: str) -> _ValuesFile:
        if "://" in (name := _HELM_SECRETS.sub("", written)):
            raise NotExpandedError("a values file at a URL is not supported")
        if name.startswith("$") and not re.match(r"\$\{?ARGOCD_", name):
            ref, _, path = name[1:].partition("/")
            if (source := self.refs.get(ref)) is None:
                raise NotExpandedError(f"no source has the ref {ref}")
            secret = login_secret(source["repoURL"], self.id.namespace, self.context)
            tree = self.context.open(source["repoURL"], source.get("targetRevision"), secret)
            return _ValuesFile(tree, clean_path(self._substitute(path)))
        name = self._substitute(name)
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
