"""The Applications that an ApplicationSet makes, from its list, Git, clusters, matrix and merge generators."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any

from msgspec import Struct

from gitops.apps.selector import Selector, read_selector
from gitops.apps.values import mapping_in, merged
from gitops.compat.argocd.clusters import IN_CLUSTER, known_clusters
from gitops.compat.argocd.templates import Parameters, filled, flattened, normalized
from gitops.compat.objects import APPLICATION, FINALIZER, Unfollowable, given, section, texts
from gitops.compat.paths import plain_path
from gitops.compat.pruning import Pruning, Tool
from gitops.compat.translation import Context
from gitops.errors import Cause
from gitops.model import Manifest, ObjectId, encode, mappings
from gitops.project.config import ArgoCluster
from gitops.sources.parse import parse
from gitops.sources.settings import Fault

_MOST = 5000


def expand_application_set(id: ObjectId, manifest: Manifest, context: Context) -> list[Manifest]:
    spec = section(manifest, "spec")
    generators, applications = _Generators(context, spec.get("goTemplate") is True), []
    finalizers = {} if section(spec, "syncPolicy").get("preserveResourcesOnDeletion") else {"finalizers": [FINALIZER]}
    for generator in mappings(spec.get("generators")):
        own = next(filter(None, (section(settings, "template") for settings in generator.values())), {})
        template = {
            "application": merged([section(spec, "template"), _without_blanks(own)]),
            "patch": spec.get("templatePatch") or "",
        }
        for result in generators.fill(template, generators.parameters(generator)):
            made = merged([result["application"], mapping_in(str(result["patch"]).encode(), "templatePatch")])
            if not isinstance(name := section(made, "metadata").get("name"), str) or not name:
                raise Unfollowable("its template has no name")
            meta = {**finalizers, **made["metadata"], "namespace": id.namespace}
            types = {"apiVersion": manifest["apiVersion"], "kind": APPLICATION[1]}
            applications.append({**types, "metadata": meta, "spec": section(made, "spec")})
    return applications


def application_set_pruning(manifest: Manifest) -> Pruning:
    policy = section(manifest, "spec", "syncPolicy").get("applicationsSync")
    return Pruning(Tool.ARGO_CD, prunes=policy not in ("create-only", "create-update"))


class _Generators(Struct, frozen=True):
    context: Context
    is_go: bool

    def fill(self, template: Any, sets: Sequence[Parameters]) -> list[Any]:
        return filled(template, sets, self.is_go, self.context.build.memo)

    def parameters(self, generator: Manifest) -> list[Parameters]:
        kinds: dict[str, Callable[[Manifest], Iterable[Parameters]]] = {
            "list": self._list,
            "git": self._git,
            "clusters": self._clusters,
            "matrix": self._matrix,
            "merge": self._merge,
        }
        if (kind := _kind_of(generator)) not in kinds:
            message = f"its {kind} generator needs more than Git"
            raise Unfollowable(message, Cause("generators that need more than Git", kind))
        if len(found := list(islice(kinds[kind](section(generator, kind)), _MOST + 1))) > _MOST:
            raise Unfollowable(f"it makes more than {_MOST} Applications")
        selector = _selector(generator)
        return [parameters for parameters in found if selector.matches(flattened(parameters))]

    def _list(self, generator: Manifest) -> Iterator[Parameters]:
        written = _rows(str(generator.get("elementsYaml") or "").encode(), "elementsYaml")
        return map(self._shaped, (*mappings(generator.get("elements")), *written))

    def _clusters(self, generator: Manifest) -> list[Parameters]:
        known, selector = known_clusters(self.context), _selector(generator)
        chosen = [cluster for cluster in known if selector.matches(cluster.labels)]
        has_selector = bool(given(section(generator, "selector")))
        if not has_selector and all(cluster.server != IN_CLUSTER.server for cluster in known):
            chosen.append(IN_CLUSTER)
        if not known:
            lack = "no cluster Secret is in Git. List the clusters under argocd.clusters in gitops.yaml"
            if has_selector:
                raise Unfollowable(f"its clusters generator has a selector, and {lack}")
            self.context.notes.append(("AssumedClusters", f"only in-cluster is compared, as {lack}"))
        sets = self._with_values(
            [self._shaped(_about_cluster(cluster)) for cluster in chosen], section(generator, "values")
        )
        return [{"clusters": sets}] if generator.get("flatList") else sets

    def _matrix(self, generator: Manifest) -> Iterator[Parameters]:
        if len(children := mappings(generator.get("generators"))) != 2:
            raise Unfollowable("a matrix needs two generators")
        firsts, kind = self.parameters(children[0]), _kind_of(children[1])
        # The second may use the first's parameters. Its `values` may use its own too, and so are filled last.
        values = section(children[1], kind, "values")
        second = {**children[1], kind: {**children[1][kind], "values": {}}} if values else children[1]
        for first, child in zip(firsts, self.fill(second, firsts), strict=True):
            yield from self._with_values([merged([other, first]) for other in self.parameters(child)], values)

    def _merge(self, generator: Manifest) -> Iterable[Parameters]:
        children, keys = mappings(generator.get("generators")), texts(generator.get("mergeKeys"))
        if len(children) < 2 or not keys:
            raise Unfollowable("a merge needs mergeKeys and at least two generators")
        base, *overrides = (_by_keys(self.parameters(child), keys) for child in children)
        return (merged([parameters, *(layer.get(key, {}) for layer in overrides)]) for key, parameters in base.items())

    def _git(self, generator: Manifest) -> list[Parameters]:
        tree = self.context.open(generator.get("repoURL"), generator.get("revision"))
        prefix, files = str(generator.get("pathParamPrefix") or ""), self.context.files_of(tree)
        if rules := mappings(generator.get("directories")):
            folders = {name[: match.start()] for name in files for match in re.finditer("/", name)}
            chosen = (
                folder for folder in sorted(folders) if "/." not in f"/{folder}" and _is_chosen(folder, rules, True)
            )
            sets = [self._about_path(folder, "", prefix) for folder in chosen]
        else:
            sets = [
                self._shaped(row) | self._about_path(posixpath.dirname(name) or ".", posixpath.basename(name), prefix)
                for name, path in files.items()
                if _is_chosen(name, mappings(generator.get("files")), by_segment=False)
                for row in _rows(self.context.read(tree, path), name) or [{}]
            ]
        return self._with_values(sets, section(generator, "values"))

    def _shaped(self, parameters: Parameters) -> Parameters:
        return parameters if self.is_go else flattened(parameters)

    def _with_values(self, sets: list[Parameters], values: Manifest) -> list[Parameters]:
        if not values:
            return sets
        results = zip(sets, self.fill(values, sets), strict=True)
        return [merged([parameters, self._shaped({"values": result})]) for parameters, result in results]

    def _about_path(self, folder: str, file: str, prefix: str) -> Parameters:
        names = {"basename": posixpath.basename(folder), **({"filename": file} if file else {})}
        names |= {f"{key}Normalized": normalized(text) for key, text in names.items()}
        if self.is_go:
            about = {"path": {"path": folder, "segments": folder.split("/"), **names}}
            return {prefix: about} if prefix else about
        lead = f"{prefix}.path" if prefix else "path"
        segments = {f"{lead}[{number}]": segment for number, segment in enumerate(folder.split("/"))}
        return {lead: folder, **flattened(names, lead), **segments}


def _kind_of(generator: Manifest) -> str:
    return next((key for key in generator if key != "selector"), "empty")


def _selector(holder: Manifest) -> Selector:
    try:
        return read_selector(given(section(holder, "selector")), ("selector",))
    except Fault as fault:
        raise Unfollowable(str(fault)) from None


def _about_cluster(cluster: ArgoCluster) -> Parameters:
    names = {"name": cluster.name, "nameNormalized": normalized(cluster.name), "server": cluster.server, "project": ""}
    return names | {"metadata": {"labels": cluster.labels, "annotations": cluster.annotations}}


def _by_keys(sets: list[Parameters], keys: list[str]) -> dict[bytes, Parameters]:
    by_keys = {encode([parameters.get(key) for key in keys]): parameters for parameters in sets}
    if len(by_keys) < len(sets):
        raise Unfollowable(f"a generator in its merge gives the same {', '.join(keys)} twice")
    return by_keys


def _is_chosen(path: str, rules: list[Manifest], by_segment: bool) -> bool:
    """In a pattern for folders `*` stops at a slash, and in one for files it does not."""
    patterns = ((plain_path(rule.get("path")), bool(rule.get("exclude"))) for rule in rules)
    verdicts = [
        excludes
        for pattern, excludes in patterns
        if fnmatchcase(path, pattern) and not (by_segment and path.count("/") != pattern.count("/"))
    ]
    return bool(verdicts) and not any(verdicts)


def _rows(data: bytes, name: str) -> list[Manifest]:
    documents, errors = parse(data)
    if errors:
        raise Unfollowable(f"{name}:{errors[0].line}: {errors[0]}")
    return [row for parsed in documents[:1] for row in (mappings(parsed.value) or mappings([parsed.value]))]


def _without_blanks(value: Any) -> Any:
    """A generator's template has to name fields that it does not mean to set."""
    if not isinstance(value, dict):
        return value
    return {key: _without_blanks(part) for key, part in value.items() if part not in ("", None)}
