"""The Applications that an ApplicationSet makes, from its list, Git and matrix generators."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any

from msgspec import Struct

from gitops.apps.selector import read_selector
from gitops.apps.values import mapping_in, merged
from gitops.foreign.steps import APPLICATION, FINALIZER, Unfollowable, section
from gitops.foreign.templating import Parameters, filled, flattened
from gitops.foreign.this_repo import plain_path
from gitops.model import Manifest, mappings
from gitops.sources.parse import parse
from gitops.sources.settings import Fault
from gitops.sources.tree import Tree, files_below

_MOST = 5000


class Generators(Struct, frozen=True):
    open: Callable[[object, object], Tree]
    note: Callable[[Tree, str], None]
    is_go: bool

    def applications(self, manifest: Manifest, namespace: str) -> Iterator[Manifest]:
        spec = section(manifest, "spec")
        for generator in mappings(spec.get("generators")):
            own = next((section(one, "template") for one in generator.values() if section(one, "template")), {})
            template = {
                "application": merged([section(spec, "template"), _without_blanks(own)]),
                "patch": spec.get("templatePatch") or "",
            }
            for one in filled(template, self._parameters(generator), self.is_go):
                made = merged([one["application"], mapping_in(str(one["patch"]).encode(), "templatePatch")])
                if not isinstance(name := section(made, "metadata").get("name"), str) or not name:
                    raise Unfollowable("its template has no name")
                is_kept = section(spec, "syncPolicy").get("preserveResourcesOnDeletion")
                meta = {**({} if is_kept else {"finalizers": [FINALIZER]}), **made["metadata"], "namespace": namespace}
                yield {
                    "apiVersion": manifest["apiVersion"],
                    "kind": APPLICATION[1],
                    "metadata": meta,
                    "spec": section(made, "spec"),
                }

    def _parameters(self, generator: Manifest) -> list[Parameters]:
        kind = next((key for key in generator if key != "selector"), "empty")
        if kind not in ("list", "git", "matrix"):
            raise Unfollowable(f"its {kind} generator needs more than Git, or is not followed")
        found = list(
            islice(
                {"list": self._list, "git": self._git, "matrix": self._matrix}[kind](section(generator, kind)),
                _MOST + 1,
            )
        )
        if len(found) > _MOST:
            raise Unfollowable(f"it makes more than {_MOST} Applications")
        try:
            selector = read_selector(section(generator, "selector"), ("selector",))
        except Fault as fault:
            raise Unfollowable(str(fault)) from None
        return [one for one in found if selector.matches(flattened(one))]

    def _list(self, generator: Manifest) -> Iterator[Parameters]:
        for element in (
            *mappings(generator.get("elements")),
            *_rows(str(generator.get("elementsYaml") or "").encode(), "elementsYaml"),
        ):
            yield element if self.is_go else flattened(element)

    def _matrix(self, generator: Manifest) -> Iterator[Parameters]:
        if len(children := mappings(generator.get("generators"))) != 2:
            raise Unfollowable("a matrix needs two generators")
        firsts = self._parameters(children[0])
        # The second may use the first's parameters. Its own `values` are filled with its own.
        values = section(children[1], "git", "values")
        second = {**children[1], "git": {**children[1]["git"], "values": {}}} if values else children[1]
        for first, one in zip(firsts, filled(second, firsts, self.is_go), strict=True):
            yield from self._with_values([merged([other, first]) for other in self._parameters(one)], values)

    def _git(self, generator: Manifest) -> Iterator[Parameters]:
        tree = self.open(generator.get("repoURL"), generator.get("revision"))
        prefix = str(generator.get("pathParamPrefix") or "")
        files, sets = dict(files_below(tree, "")), []
        if rules := mappings(generator.get("directories")):
            folders = {name[: match.start()] for name in files for match in re.finditer("/", name)}
            sets = [
                self._about(folder, "", prefix)
                for folder in sorted(folders)
                if _is_chosen(folder, rules, by_segment=True)
            ]
        else:
            for name in sorted(
                one for one in files if _is_chosen(one, mappings(generator.get("files")), by_segment=False)
            ):
                self.note(tree, files[name])
                about = self._about(posixpath.dirname(name) or ".", posixpath.basename(name), prefix)
                sets += [
                    (row if self.is_go else flattened(row)) | about
                    for row in _rows(tree.read(files[name]), name) or [{}]
                ]
        yield from self._with_values(sets, section(generator, "values"))

    def _with_values(self, sets: list[Parameters], values: Manifest) -> Iterator[Parameters]:
        for one, its in zip(sets, filled(values, sets, self.is_go), strict=True):
            yield merged([one, {"values": its} if self.is_go else flattened(its, "values")]) if values else one

    def _about(self, folder: str, file: str, prefix: str) -> Parameters:
        names = {"basename": posixpath.basename(folder), **({"filename": file} if file else {})}
        names |= {
            f"{key}Normalized": re.sub(r"[^a-z0-9.-]", "-", text.lower()).strip("-.") for key, text in names.items()
        }
        if self.is_go:
            about = {"path": {"path": folder, "segments": folder.split("/"), **names}}
            return {prefix: about} if prefix else about
        lead = f"{prefix}.path" if prefix else "path"
        return {
            lead: folder,
            **flattened(names, lead),
            **{f"{lead}[{n}]": one for n, one in enumerate(folder.split("/"))},
        }


def _is_chosen(path: str, rules: list[Manifest], by_segment: bool) -> bool:
    """In a pattern for folders `*` stops at a slash, and in one for files it does not."""
    patterns = ((plain_path(one.get("path")), bool(one.get("exclude"))) for one in rules)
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
    return [row for one in documents[:1] for row in (mappings(one.value) or mappings([one.value]))]


def _without_blanks(value: Any) -> Any:
    """A generator's template has to name fields that it does not mean to set."""
    return (
        {key: _without_blanks(part) for key, part in value.items() if part not in ("", None)}
        if isinstance(value, dict)
        else value
    )
