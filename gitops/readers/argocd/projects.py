"""Reads an Application's AppProject: its limits as `allow`, its account, and its sync windows."""

from __future__ import annotations

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from gitops.apps.renderer import matches_with_braces
from gitops.model import Manifest, ObjectId, mappings
from gitops.readers.argocd.clusters import IN_CLUSTER, known_clusters
from gitops.readers.index import Purpose
from gitops.readers.nodes import NodeContext
from gitops.readers.objects import APP_PROJECT, as_text, compact, pick, section, strings
from gitops.readers.own_repository import normalize_url
from gitops.readers.shapes import malformed
from gitops.reconcile.schema.kinds import builtin_kinds
from gitops.reconcile.tenancy import OWN_FILES, is_allowed

_UNSUPPORTED = ("signatureKeys", "sourceIntegrity", "permitOnlyProjectScopedClusters")


class Project:
    """The default project allows everything, unless it is defined."""

    def __init__(self, id: ObjectId, spec: Manifest, context: NodeContext) -> None:
        self._id, self._application, self._context = id, spec, context
        self._name, self._destination = as_text(spec.get("project")) or "default", section(spec, "destination")
        self._spec = self._find()

    def settings(self, impersonates: bool) -> dict[str, Any]:
        """As the keys of an App."""
        account = self._account() if impersonates else ""
        if self._spec is None:
            return {}
        allow = self._allow()
        settings = compact({"windows": list(self._windows()), "serviceAccount": account})
        return settings if allow is None else settings | {"allow": allow}

    def _find(self) -> Manifest | None:
        context, name = self._context, self._name
        every = context.find_everywhere(APP_PROJECT, self._id.namespace)
        if not (found := {other: each for other, each in every.items() if other.name == name}):
            if name != "default":
                remedy = "Its limits and sync windows are unknown. Add it to the files of this entry point."
                context.refuse(f"an AppProject that is not in Git, {name},", remedy, "spec", "project")
            return None
        chosen = max(found, key=lambda other: other.namespace == self._id.namespace)
        project, document = section(found[chosen], "spec"), context.document_of(chosen)
        for steps, message in malformed(found[chosen]):
            context.reject(f"in the AppProject {name}, {message}", *steps, document=document)
        for key in pick(project, _UNSUPPORTED):
            field = ("spec", key if document else "project")
            context.refuse(f"{key} in the AppProject {name}", "Remove it.", *field, document=document)
        return project

    def _allow(self) -> dict[str, Any] | None:
        """None if it allows everything."""
        assert self._spec is not None
        repositories = strings(self._spec.get("sourceRepos"))
        self._check_repositories(repositories)
        allow = {
            "namespaces": self._namespaces(),
            "clusterKinds": self._kinds("cluster", []),
            "kinds": self._kinds("namespace", ["*"]),
        }
        namespace = as_text(self._destination.get("namespace"))
        if not allow["namespaces"] or (namespace and not is_allowed(namespace, allow["namespaces"])):
            self._context.forbid(f"the AppProject {self._name} does not allow its destination", "spec", "destination")
        if all(globs == ["*"] for globs in (*allow.values(), repositories)):
            return None
        if self._context.index.purpose is Purpose.DESCRIBE:
            # An App of its own is confined to its folder, and Argo CD reads the whole repository.
            allow["sources"] = [*(glob for url in repositories for glob in _as_sources(url)), f"{OWN_FILES}*"]
        return allow

    def _check_repositories(self, repositories: list[str]) -> None:
        globs = [f"{'!' * url.startswith('!')}{normalize_url(url.removeprefix('!'))}" for url in repositories]
        spec = self._application
        sources = [
            *mappings(spec.get("sources")),
            section(spec, "source"),
            section(spec, "sourceHydrator", "drySource"),
        ]
        for url in (normalize_url(source["repoURL"]) for source in sources if source.get("repoURL")):
            if ".." in url.split("/") or not is_allowed(url, globs):
                self._context.forbid(
                    f"the AppProject {self._name} does not list {url} in sourceRepos", "spec", "source"
                )

    def _namespaces(self) -> list[str]:
        assert self._spec is not None
        globs = []
        for item in mappings(self._spec.get("destinations")):
            namespace, clusters = as_text(item.get("namespace")), [as_text(item.get(key)) for key in ("name", "server")]
            if any(glob.startswith("!") and self._is_at(glob[1:]) for glob in clusters):
                globs.append(f"!{namespace.removeprefix('!')}")
            elif any(glob.startswith("!") or self._is_at(glob) for glob in filter(None, clusters)):
                globs += ["*", namespace] if namespace.startswith("!") else [namespace]
        return list(dict.fromkeys(filter(None, globs)))

    def _kinds(self, scope: str, default: list[str]) -> list[str]:
        assert self._spec is not None
        allowed, denied = (mappings(self._spec.get(f"{scope}Resource{color}list")) for color in ("White", "Black"))
        if any(item.get("name") for item in (*allowed, *denied)):
            remedy = "List the kind alone."
            self._context.refuse(f"a name among the kinds of the AppProject {self._name}", remedy, "spec", "project")
        globs = [glob for item in allowed for glob in _kind_globs(item)] or default
        return [*globs, *(f"!{glob}" for item in denied for glob in _kind_globs(item))]

    def _account(self) -> str:
        namespace = as_text(self._destination.get("namespace"))
        for item in mappings((self._spec or {}).get("destinationServiceAccounts")):
            if self._is_at(as_text(item.get("server"))) and fnmatchcase(namespace, as_text(item.get("namespace"))):
                given, _, name = as_text(item.get("defaultServiceAccount")).rpartition(":")
                return f"{given or namespace or self._id.namespace}/{name}"
        message = f"Argo CD impersonates, and the AppProject {self._name} has no account for its destination"
        self._context.forbid(message, "spec", "destination")
        return ""

    def _addresses(self) -> set[str]:
        """The name and the server of the destination."""
        addresses = {as_text(self._destination.get(key)).rstrip("/") for key in ("name", "server")} - {""}
        for cluster in (IN_CLUSTER, *known_clusters(self._context, self._id.namespace)):
            addresses |= {cluster.name, cluster.server} if addresses & {cluster.name, cluster.server} else set()
        return addresses

    def _is_at(self, glob: str) -> bool:
        return glob == "*" or any(matches_with_braces(address, glob.rstrip("/")) for address in self._addresses())

    def _windows(self) -> Iterator[dict[str, Any]]:
        assert self._spec is not None
        if not (windows := mappings(self._spec.get("syncWindows"))):
            return
        namespace = as_text(self._destination.get("namespace"))
        names = {"applications": {self._id.name}, "namespaces": {namespace}, "clusters": self._addresses()}
        for window in windows:
            matches = [
                any(matches_with_braces(name, glob) for name in own for glob in globs)
                for key, own in names.items()
                if (globs := strings(window.get(key)))
            ]
            if matches and (all(matches) if window.get("andOperator") else any(matches)):
                schedule = as_text(window.get("schedule")).replace("?", "*")
                yield pick(window, ("kind", "duration", "timeZone")) | {"schedule": schedule}


def _kind_globs(item: Manifest) -> list[str]:
    """No glob selects just the core group, and so its kinds are spelt out."""
    group, kind = as_text(item.get("group")), as_text(item.get("kind"))
    if group == kind == "*":
        return ["*"]
    core = (name for its_group, name in builtin_kinds().known if not its_group and group in ("", "*"))
    return [*sorted(name for name in core if fnmatchcase(name, kind)), *([f"{kind}.{group}"] if group else [])]


def _as_sources(url: str) -> list[str]:
    """A chart's address goes on after that of its repository."""
    sign, address = ("!", url[1:]) if url.startswith("!") else ("", url)
    address = address.rstrip("/") if "://" in address or "@" in address or address == "*" else f"oci://{address}"
    return [sign + address] if address.endswith("*") else [sign + address, f"{sign}{address}/*"]
