"""Finds from text alone every file that a Flux cluster could read, so that a review need not build an unaffected one.

A Kustomization's path is always written somewhere in the files above it. So every such path is followed, with every
value that those files give to its variables, and with none. That finds more files than a build reads, and never fewer.
"""

from __future__ import annotations

import re
from functools import lru_cache
from itertools import product
from math import prod

from msgspec import Struct

from gitops.core.structs import replace
from gitops.errors import SourceError
from gitops.model import dig
from gitops.readers.flux.deployers import bootstrapped_folders, may_be_folder
from gitops.readers.index import Index
from gitops.readers.leaves import Clue, Leaf
from gitops.readers.mentions import Mentions, mentions_in
from gitops.readers.objects import KUSTOMIZATION, as_text, kind_of
from gitops.readers.paths import clean_path
from gitops.readers.roots import Root
from gitops.render.envsubst import envsubst
from gitops.render.inputs import Outline
from gitops.render.kustomization import LISTS_ALL
from gitops.render.root_inputs import overlay_inputs
from gitops.sources.build_context import Omit
from gitops.sources.parse import load_first
from gitops.sources.scan import KUSTOMIZATIONS
from gitops.sources.tree import Entry, follow

_VARIABLE = re.compile(r"\$\{(\w+)(?::?[-=][^${}]*)?\}")  # Plain, or with a default.
_MOST_VALUES = 256
_QUOTES = "\"' \n"  # YAML may remove these from around a value.


class _UnclearError(Exception):
    """The text does not settle it."""


class _Folder(Struct):
    files: frozenset[str] = frozenset()
    mentions: Mentions | None = None  # None for a leaf.


def reach_of(root: Root, index: Index) -> set[str] | None:
    """None if the text does not settle it."""
    try:
        top = _folder(root.path, index)
        is_flux = any(kind_of(manifest) == KUSTOMIZATION for manifest in index.deployers_in(top.files))
        is_chart = any(path.endswith("Chart.yaml") for path in index.build_files(root.path))
        return _follow_paths(root, index) if is_flux and not is_chart else None
    except (SourceError, _UnclearError):
        return None


def _follow_paths(root: Root, index: Index) -> set[str]:
    files, mentions, visited, pending = set[str](), Mentions(), set[str](), {root.path}
    mentions.visit(dig(bootstrapped_folders(index).get(root.path), "kustomize"))
    while pending:
        visited |= pending
        for folder in (_folder(path, index) for path in pending):
            files |= folder.files
            mentions.add(folder.mentions or Mentions())
        if mentions.is_unclear:
            raise _UnclearError
        # A cluster's own Kustomization leads nowhere new, whatever its variables are.
        mentions.paths.update(path for path in mentions.bootstrap_paths if not may_be_folder(path, root.path))
        values = _values_in_paths(mentions)
        pending = {clean_path(path) for written in mentions.paths for path in _expansions(written, values)} - visited
    return files


def _folder(path: str, index: Index) -> _Folder:
    return index.tree.once(("reach", path), lambda: _read_folder(path, index))


def _read_folder(path: str, index: Index) -> _Folder:
    tree, build = index.tree, index.project.build
    folder, entry = follow(tree, path)
    if entry is not Entry.FOLDER:
        return _Folder(frozenset([folder] if entry else []))
    has_kustomization = not tree.entries(folder).keys().isdisjoint(KUSTOMIZATIONS)
    inputs = overlay_inputs(tree, folder, None if has_kustomization else {LISTS_ALL: True})
    outline, build = inputs.outline, replace(build, omit=Omit.CHARTS, mirrors=index.project.mirrors, fetched={})
    remote = Leaf(Outline(remotes=outline.remotes), list, dict, "")
    if outline.remotes:
        remote.add_remotes(build)
        index.on_remotes(build.fetched)
    if not (outline.leads_further or remote.outline.leads_further):
        return _Folder(inputs.paths)
    may_be_patched = remote.outline.leads_further or remote.matches(Clue((KUSTOMIZATION[1],)))
    mentions = Mentions(is_unclear=outline.has_charts or outline.copies_fields or may_be_patched)
    for file in outline.resources | outline.patches:
        mentions.add(found := mentions_in(tree, file))
        mentions.is_unclear |= found.lacks_path and file in outline.resources
    return _Folder(inputs.paths, mentions)


def _values_in_paths(mentions: Mentions) -> dict[str, set[str]]:
    """Every value of the variables that paths use. A value may use variables too, since a parent fills them in."""
    values, pending = dict[str, set[str]](), set(mentions.paths)
    while pending:
        for name in _VARIABLE.findall(pending.pop()):
            if name not in values:
                values[name] = {""}
                pending |= mentions.variables.get(name, set())
    if values and mentions.has_other_variables:
        raise _UnclearError
    count = 0
    while count != (count := sum(map(len, values.values()))):
        for name, known in values.items():
            texts = {text for written in mentions.variables.get(name, ()) for text in _expansions(written, values)}
            if len(texts) > _MOST_VALUES:
                raise _UnclearError
            known.update(form for text in texts - known for form in _as_read(text))
    return values


def _expansions(written: str, values: dict[str, set[str]]) -> frozenset[str]:
    if "$" not in written and not written.startswith("ENC["):
        return frozenset([written.strip(_QUOTES)])
    return _expanded(written, frozenset((name, frozenset(values[name])) for name in _VARIABLE.findall(written)))


@lru_cache(4096)  # Clusters share most of their paths.
def _expanded(written: str, values: frozenset[tuple[str, frozenset[str]]]) -> frozenset[str]:
    is_plain = "$" not in _VARIABLE.sub("", written) and not written.startswith("ENC[")
    if not is_plain or prod(len(texts) for _, texts in values) > _MOST_VALUES:
        raise _UnclearError
    choices = product(*([(name, text) for text in texts] for name, texts in values))
    return frozenset(envsubst(written, dict(chosen)).strip(_QUOTES) for chosen in choices)


@lru_cache(4096)
def _as_read(text: str) -> tuple[str, str]:
    """A value that stands alone is read as YAML again, so `00` may become `0`."""
    return text, as_text(dig(load_first(f"value: {text}".encode(errors="replace")), "value"))
