"""Expands an ApplicationSet: runs its list, Git, clusters, matrix and merge generators, and renders its template."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any

from msgspec import Struct

from gitops.apps.values import merge_values, parse_values
from gitops.errors import Cause
from gitops.model import Manifest, ObjectId, dig, encode, mappings
from gitops.project.config import ArgoCluster
from gitops.readers.argocd.clusters import IN_CLUSTER, known_clusters, login_secret
from gitops.readers.go_templates import STRING, run_templates, with_functions
from gitops.readers.nodes import NodeContext
from gitops.readers.objects import APPLICATION, FINALIZER, NotExpandedError, compact, label_selector, section, strings
from gitops.readers.paths import clean_path, with_parents
from gitops.readers.pruning import Pruning, Tool
from gitops.sources.build_context import Memo
from gitops.sources.parse import parse

_MAX_APPLICATIONS = 5000
_ACTION = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)
_GO_ACTION = re.compile(rf"(\{{\{{(?:-\s)?)((?:{STRING}|[^\"`])*?)((?:\s-)?\}}\}})", re.DOTALL)
_FIELD_ACCESS = re.compile(r"\s*((?:\.\w+)+)\s*|\s*index\s+((?:\.\w+)+)\s+(\d+)\s*")
_FIELD = re.compile(rf"{STRING}|(?<![\w.$)])((?:\$\w*)?(?:\.\w+)*)\.([A-Za-z_]\w*)(?![\w.])")
_FUNCTIONS = {"normalize": "normalize", "slugify": "argo-slugify"}

Parameters = dict[str, Any]


def expand_application_set(id: ObjectId, manifest: Manifest, context: NodeContext) -> list[Manifest]:
    spec = section(manifest, "spec")
    is_strict = "missingkey=error" in strings(spec.get("goTemplateOptions"))
    generators, applications = _Generators(context, id.namespace, spec.get("goTemplate") is True, is_strict), []
    finalizers = {} if dig(spec, "syncPolicy", "preserveResourcesOnDeletion") else {"finalizers": [FINALIZER]}
    for generator in mappings(spec.get("generators")):
        override = next(filter(None, (section(settings, "template") for settings in generator.values())), {})
        template = [
            merge_values([section(spec, "template"), _without_blanks(override)]),
            spec.get("templatePatch") or "",
        ]
        for application, patch in generators.render(template, generators.parameters(generator)):
            application = merge_values([application, parse_values(str(patch).encode(), "templatePatch")])
            if not isinstance(name := dig(application, "metadata", "name"), str) or not name:
                raise NotExpandedError("its template has no name")
            meta = {**application["metadata"], "namespace": id.namespace}
            meta |= {} if meta.get("finalizers") else finalizers
            types = {"apiVersion": manifest["apiVersion"], "kind": APPLICATION[1]}
            applications.append({**types, "metadata": meta, "spec": section(application, "spec")})
    return applications


def application_set_pruning(manifest: Manifest) -> Pruning:
    policy = dig(manifest, "spec", "syncPolicy", "applicationsSync")
    return Pruning(Tool.ARGO_CD, prunes=policy not in ("create-only", "create-update"))


class _Generators(Struct, frozen=True):
    context: NodeContext
    namespace: str
    is_go: bool
    is_strict: bool  # A missing key is an error.

    def render(self, template: Any, sets: Sequence[Parameters]) -> list[Any]:
        return render_template(template, sets, self.is_go, self.context.build.memo, self.is_strict)

    def parameters(self, generator: Manifest) -> list[Parameters]:
        kinds: dict[str, Callable[[Manifest], Iterable[Parameters]]] = {
            "list": self._list,
            "git": self._git,
            "clusters": self._clusters,
            "matrix": self._matrix,
            "merge": self._merge,
        }
        if (kind := _kind_of(generator)) not in kinds:
            cause = Cause("generators that need more than Git", kind)
            raise NotExpandedError(f"its {kind} generator needs more than Git", cause)
        found = list(islice(kinds[kind](section(generator, kind)), _MAX_APPLICATIONS + 1))
        if len(found) > _MAX_APPLICATIONS:
            raise NotExpandedError(f"it generates more than {_MAX_APPLICATIONS} Applications")
        selector = label_selector(compact(section(generator, "selector")))
        return [parameters for parameters in found if selector.matches(_flatten(parameters))]

    def _list(self, generator: Manifest) -> Iterator[Parameters]:
        from_yaml = _rows(str(generator.get("elementsYaml") or "").encode(), "elementsYaml")
        return map(self._for_template, (*mappings(generator.get("elements")), *from_yaml))

    def _clusters(self, generator: Manifest) -> list[Parameters]:
        known, selection = known_clusters(self.context, self.namespace), compact(section(generator, "selector"))
        selector = label_selector(selection)
        chosen = [cluster for cluster in known if selector.matches(cluster.labels)]
        if not selection and all(cluster.server != IN_CLUSTER.server for cluster in known):
            chosen.append(IN_CLUSTER)
        if not known:
            cause = "no cluster Secret is in Git. List the clusters under argocd.clusters in gitops.yaml"
            if selection:
                raise NotExpandedError(f"its clusters generator has a selector, and {cause}")
            if self.context.list_live is None:
                self.context.warnings.append(("AssumedClusters", f"only in-cluster is compared, because {cause}"))
                remedy = "List the clusters under argocd.clusters in gitops.yaml."
                self.context.refuse("a guess that there are no other clusters", remedy, "spec", "generators")
        sets = [self._for_template(_cluster_parameters(cluster)) for cluster in chosen]
        sets = self._with_values(sets, section(generator, "values"))
        return [{"clusters": sets}] if generator.get("flatList") else sets

    def _matrix(self, generator: Manifest) -> Iterator[Parameters]:
        if len(children := mappings(generator.get("generators"))) != 2:
            raise NotExpandedError("a matrix needs two generators")
        firsts, kind = self.parameters(children[0]), _kind_of(children[1])
        # The second generator may use the first's parameters. Its `values` may use both's, so they are rendered last.
        values = section(children[1], kind, "values")
        second = {**children[1], kind: {**children[1][kind], "values": {}}} if values else children[1]
        for first, child in zip(firsts, self.render(second, firsts), strict=True):
            yield from self._with_values([merge_values([other, first]) for other in self.parameters(child)], values)

    def _merge(self, generator: Manifest) -> Iterable[Parameters]:
        children, keys = mappings(generator.get("generators")), strings(generator.get("mergeKeys"))
        if len(children) < 2 or not keys:
            raise NotExpandedError("a merge needs mergeKeys and at least two generators")
        base, *overrides = (_by_keys(self.parameters(child), keys) for child in children)
        return (
            merge_values([parameters, *(layer.get(key, {}) for layer in overrides)]) for key, parameters in base.items()
        )

    def _git(self, generator: Manifest) -> list[Parameters]:
        secret = login_secret(generator.get("repoURL"), self.namespace, self.context)
        tree = self.context.open(generator.get("repoURL"), generator.get("revision"), secret)
        prefix, files = str(generator.get("pathParamPrefix") or ""), self.context.files_of(tree)
        if rules := mappings(generator.get("directories")):
            folders = {folder for name in files for folder in with_parents(name)[:-1] if "/." not in f"/{folder}"}
            chosen = (folder for folder in sorted(folders) if _matches(folder, rules, by_segment=True))
            sets = [self._path_parameters(folder, "", prefix) for folder in chosen]
        else:
            sets = [
                self._for_template(row) | self._path_parameters(*posixpath.split(name), prefix)
                for name, path in files.items()
                if _matches(name, mappings(generator.get("files")), by_segment=False)
                for row in _rows(self.context.read(tree, path), name) or [{}]
            ]
        return self._with_values(sets, section(generator, "values"))

    def _for_template(self, parameters: Parameters) -> Parameters:
        return parameters if self.is_go else _flatten(parameters)

    def _with_values(self, sets: list[Parameters], values: Manifest) -> list[Parameters]:
        if not values:
            return sets
        results = zip(sets, self.render(values, sets), strict=True)
        return [merge_values([parameters, self._for_template({"values": result})]) for parameters, result in results]

    def _path_parameters(self, folder: str, file: str, prefix: str) -> Parameters:
        folder = folder or "."
        names = compact({"basename": posixpath.basename(folder), "filename": file})
        names |= {f"{key}Normalized": _normalize(text) for key, text in names.items()}
        if self.is_go:
            parameters = {"path": {"path": folder, "segments": folder.split("/"), **names}}
            return {prefix: parameters} if prefix else parameters
        key = f"{prefix}.path" if prefix else "path"
        segments = {f"{key}[{number}]": segment for number, segment in enumerate(folder.split("/"))}
        return {key: folder, **_flatten(names, key), **segments}


def _kind_of(generator: Manifest) -> str:
    return next((key for key in generator if key != "selector"), "empty")


def _cluster_parameters(cluster: ArgoCluster) -> Parameters:
    names = {"name": cluster.name, "nameNormalized": _normalize(cluster.name), "server": cluster.server, "project": ""}
    return names | {"metadata": {"labels": cluster.labels, "annotations": cluster.annotations}}


def _by_keys(sets: list[Parameters], keys: list[str]) -> dict[bytes, Parameters]:
    by_keys = {encode([parameters.get(key) for key in keys]): parameters for parameters in sets}
    if len(by_keys) < len(sets):
        raise NotExpandedError(f"a generator in its merge gives the same {', '.join(keys)} twice")
    return by_keys


def _matches(path: str, rules: list[Manifest], by_segment: bool) -> bool:
    """`*` stops at a slash in a pattern for folders, but not in a pattern for files. An exclusion always wins."""
    excludes = []
    for rule in rules:
        pattern = clean_path(rule.get("path"))
        if fnmatchcase(path, pattern) and not (by_segment and path.count("/") != pattern.count("/")):
            excludes.append(rule.get("exclude"))
    return bool(excludes) and not any(excludes)


def _rows(data: bytes, name: str) -> list[Manifest]:
    documents, errors = parse(data)
    if errors:
        raise NotExpandedError(f"{name}:{errors[0].line}: {errors[0]}")
    return [row for parsed in documents[:1] for row in (mappings(parsed.value) or mappings([parsed.value]))]


def _without_blanks(value: Any) -> Any:
    """Argo CD's schema makes a generator's template list fields that it does not mean to override."""
    if not isinstance(value, dict):
        return value
    return {key: _without_blanks(child) for key, child in value.items() if child not in ("", None)}


def render_template(
    template: Any, sets: Sequence[Parameters], is_go: bool, memo: Memo, is_strict: bool = False
) -> list[Any]:
    """Renders once for each set of parameters. Helm runs only for a Go template that does more than read fields."""
    texts = sorted({text for text in _strings_in(template) if "{{" in text})
    fill = _read_fields if is_go else _fill_flat
    tables = [{text: fill(text, parameters) for text in texts} for parameters in sets]
    for_helm = sorted({text for table in tables for text, result in table.items() if result is None})
    for table, results in zip(
        tables, run_templates([_to_helm(text, is_strict) for text in for_helm], sets, memo), strict=True
    ):
        table.update(zip(for_helm, results, strict=True))
    return [_replace_strings(template, table) for table in tables]


def _flatten(value: Any, prefix: str = "") -> Parameters:
    """Without `goTemplate`, parameters are strings with dotted names."""
    if not isinstance(value, dict | list):
        return {prefix: _text(value)}
    flat: Parameters = {}
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        flat |= _flatten(child, f"{prefix}.{key}" if prefix else str(key))
    return flat


def _normalize(name: str) -> str:
    return re.sub(r"[^a-z0-9.-]", "-", name.lower())[:253].strip("-.")


def _fill_flat(text: str, parameters: Parameters) -> str:
    return _ACTION.sub(lambda match: _text(parameters.get(match[1].strip(), match[0])), text)


def _read_fields(text: str, parameters: Parameters) -> str | None:
    """Renders a Go template that only reads fields. Returns None for any other."""
    if not all(actions := [_FIELD_ACCESS.fullmatch(action) for action in _ACTION.findall(text)]):
        return None
    values = []
    for match in filter(None, actions):
        value = dig(parameters, *(match[1] or match[2]).split(".")[1:])
        value = value[int(match[3])] if match[3] and isinstance(value, list) and int(match[3]) < len(value) else value
        if value is None or isinstance(value, dict | list):
            raise NotExpandedError(f"its generator gives no text for {{{{{match[0]}}}}}")
        values.append(_text(value))
    return _ACTION.sub(lambda _: values.pop(0), text)


def _to_helm(text: str, is_strict: bool) -> str:
    def convert(match: re.Match[str]) -> str:
        action = _FIELD.sub(_required, match[2]) if is_strict and not match[2].startswith("/*") else match[2]
        return match[1] + with_functions(action, _FUNCTIONS) + match[3]

    return _GO_ACTION.sub(convert, text)


def _required(field: re.Match[str]) -> str:
    """Helm has no `missingkey=error`. A name that starts with a capital may be a method, which takes arguments."""
    if field[1] is None or field[2][0].isupper():
        return field[0]
    parent, key = field[1] or ".", field[2]
    exists = f'(or (not (kindIs "map" {parent})) (hasKey {parent} "{key}") (fail "map has no entry for key {key}"))'
    return f"(and {exists} {field[0]})"


def _strings_in(value: Any) -> Iterator[str]:
    """Every string at any depth, including keys."""
    if isinstance(value, str):
        yield value
    for child in (*value, *value.values()) if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _strings_in(child)


def _replace_strings(value: Any, table: dict[str, str | None]) -> Any:
    if isinstance(value, dict):
        return {table.get(key, key): _replace_strings(child, table) for key, child in value.items()}
    if isinstance(value, list):
        return [_replace_strings(child, table) for child in value]
    return table.get(value, value) if isinstance(value, str) else value


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
