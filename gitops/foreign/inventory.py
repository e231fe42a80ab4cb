"""One commit's files, with the pointers in them and the entry points that they suggest. It renders nothing."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from enum import IntEnum, auto
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct

from gitops.errors import SourceError
from gitops.foreign.steps import APPLICATION, KUSTOMIZATION, POINTERS, SOURCES, kind_of, section
from gitops.foreign.this_repo import ThisRepo, plain_path
from gitops.model import Manifest, encode, mappings
from gitops.project.project import Project
from gitops.render.unit import inputs_of
from gitops.sources.manifests import unchecked_documents
from gitops.sources.recognise import mentions_pointers
from gitops.sources.scan import KUSTOMIZATIONS, SUFFIXES, Unit, matcher
from gitops.sources.tree import all_files, is_within

_KINDS = frozenset(kind for _, kind in POINTERS)
_FOLDERS_OF_CLUSTERS = ("clusters", "cluster", "envs", "environments")
_PATH = re.compile(
    rb"""(?:(?:path|chart|value)["']?: *["']?|(?<![\w./$:-])(?=[$\w.-]*/))(?:\$[\w-]+/)?([\w./-]*)([*{$]?)"""
)


class Rank(IntEnum):
    """Why something is taken for an entry point, the surest first."""

    BOOTSTRAPPED = auto()
    NAMED_LIKE_A_CLUSTER = auto()
    PLAIN_FILES = auto()
    OVERLAY_OR_CHART = auto()

    @property
    def is_cluster_folder(self) -> bool:
        return self < Rank.PLAIN_FILES


class Entry(NamedTuple):
    """Where a cluster's objects start from."""

    rank: Rank
    path: str  # From the top of the repository.


def is_foreign(project: Project) -> bool:
    own = project.own
    is_plain = any(one.manifest["kind"] in _KINDS and kind_of(one.manifest) in POINTERS for one in own.plain.documents)
    return is_plain or any(project.units.inputs[unit].may_point for unit in own.units)


class Inventory(Struct, frozen=True, dict=True):
    project: Project
    _names: dict[str, list[str]] = {}  # The paths that each file names.

    @cached_property
    def files(self) -> list[str]:
        return sorted(all_files(self.project.source.tree, ""))

    @cached_property
    def raw(self) -> dict[str, list[Manifest]]:
        """The pointers and Flux sources of each file that has any, as they are written."""
        found = {}
        for path in (one for one in self.files if one.lower().endswith(SUFFIXES) and "/." not in f"/{one}"):
            data = self.read(path)
            if mentions_pointers(data) or SOURCES.encode() in data or b"FluxInstance" in data:
                documents = (
                    one.manifest
                    for one in unchecked_documents(path, data)
                    if isinstance(one.manifest["apiVersion"], str)
                )
                found[path] = [
                    one for one in documents if isinstance(one.get("metadata"), dict) and _is_of_interest(one)
                ]
        return found

    @cached_property
    def this_repo(self) -> ThisRepo:
        return ThisRepo(
            self.project.source, [one for found in self.raw.values() for one in found], self.project.options.base or ""
        )

    @cached_property
    def entries(self) -> list[Entry]:
        """More than there are: what turns out to be reached from another is none."""
        source, claims = self.project.source, self.project.layout.declarations.claims
        is_excluded = matcher(self.project.config.exclude)

        def is_ours(path: str) -> bool:
            name = self.this_repo.from_root(path)
            return is_within(path, source.start) and not is_excluded(name) and claims.innermost(name) is None

        holders = [
            path for path, found in self.raw.items() if is_ours(path) and any(kind_of(one) in POINTERS for one in found)
        ]
        folders = {
            path: Rank.BOOTSTRAPPED
            for file, found in self.raw.items()
            for path in _bootstrapped(file, found, self.this_repo)
            if is_ours(path)
        }
        units = {unit.folder for unit in self.project.own.units if self.project.units.inputs[unit].may_point}
        for path in (*holders, *(f"{folder}/" for folder in units)):
            if (folder := _cluster_folder(path, source.start)) is not None and not any(
                is_within(path, one) for one in folders
            ):
                folders.setdefault(folder, Rank.NAMED_LIKE_A_CLUSTER)
        entries = [Entry(rank, folder) for folder, rank in folders.items()]
        loose = (one for one in holders if self.this_repo.from_root(one) in self.project.own.plain.files)
        rest = [*(Entry(Rank.PLAIN_FILES, one) for one in loose), *(Entry(Rank.OVERLAY_OR_CHART, one) for one in units)]
        for one in rest:
            holding = (folder for folder in folders if folder != source.start or one.rank is Rank.PLAIN_FILES)
            if one.path not in folders and not any(is_within(one.path, folder) for folder in holding):
                entries.append(one)
        return sorted(entries, key=lambda one: (self.turn_of(one), one.path))

    def turn_of(self, entry: Entry) -> tuple[bool, Rank]:
        """What some pointer names is followed last, since by then it has most likely been reached."""
        return not entry.rank.is_cluster_folder and self._is_pointed_at(entry.path), entry.rank

    def reach(self, start: str) -> set[str]:
        """The files that what starts here could read. It errs towards too many, by taking any path in them."""
        seen, reached, pending = set[str](), set[str](), [start]
        while pending:
            if (top := pending.pop()) not in seen:
                seen.add(top)
                for file in {one for one in self._below(top) if one not in reached}:
                    reached.add(file)
                    if file not in self._names:
                        self._names[file] = list(self._named_in(file))
                    pending += self._names[file]
        return reached

    def read(self, path: str) -> bytes:
        with suppress(SourceError):
            return self.project.source.tree.read(path)
        return b""

    def _below(self, top: str) -> Collection[str]:
        with suppress(SourceError):
            return list(all_files(self.project.source.tree, top, with_links=True))
        return ()

    def _named_in(self, file: str) -> Iterator[str]:
        folder, name = posixpath.split(file)
        if name in ("Chart.yaml", *KUSTOMIZATIONS):
            yield from inputs_of(
                self.project.source.tree, Unit("chart" if name == "Chart.yaml" else "kustomization", file, file)
            ).paths
        data = self.read(file) if file.lower().endswith((*SUFFIXES, ".tpl")) else b""
        if not (
            mentions_pointers(data)
            or b"/spec/" in data
            or (
                name in KUSTOMIZATIONS
                and re.search(rb"Kustomization\b.*\n.*patch|HelmRelease|Application|fluxcd", data)
            )
        ):
            return
        yield from self._paths_in(data, folder)

    def reach_of(self, manifest: Manifest) -> set[str]:
        return set[str]().union(*map(self.reach, self._paths_in(encode(manifest).replace(b'":"', b'": "'), "")))

    def _paths_in(self, data: bytes, folder: str) -> Iterator[str]:
        # What goes on as a pattern or a template could be anything in its folder.
        tokens = {
            posixpath.dirname(text.decode()) or "." if is_open else text.decode()
            for text, is_open in _PATH.findall(data)
        }
        folders = {
            plain_path(one)
            for one in tokens
            if one and one != "/" and not one.startswith("..") and self.this_repo.has(one)
        }
        yield from folders
        yield from (
            plain_path(posixpath.join(base, one))
            for one in tokens
            if one.startswith("../")
            for base in (*folders, folder)
        )

    @cached_property
    def _targets(self) -> set[tuple[str, str]]:
        specs = (
            (file, section(one, "spec"))
            for file, found in self.raw.items()
            for one in found
            if kind_of(one) in (KUSTOMIZATION, APPLICATION)
        )
        holders = (
            (file, holder)
            for file, spec in specs
            for holder in (spec, section(spec, "source"), *mappings(spec.get("sources")))
        )
        return {(file, path) for file, holder in holders if (path := plain_path(holder.get("path")))}

    def _is_pointed_at(self, path: str) -> bool:
        return any(is_within(path, target) and not is_within(file, path) for file, target in self._targets)


def _is_of_interest(manifest: Manifest) -> bool:
    return isinstance(manifest["kind"], str) and (
        kind_of(manifest) in POINTERS or kind_of(manifest)[0] == SOURCES or manifest["kind"] == "FluxInstance"
    )


def _bootstrapped(file: str, found: list[Manifest], this_repo: ThisRepo) -> Iterator[str]:
    """Flux is told to sync the folder that holds that very order."""
    for manifest in found:
        spec = section(manifest, "spec")
        if (
            manifest["kind"] == "FluxInstance"
            and section(spec, "sync")
            and this_repo.has(path := plain_path(spec["sync"].get("path")))
        ):
            yield path
        elif (
            kind_of(manifest) == KUSTOMIZATION
            and manifest["metadata"].get("name") == section(spec, "sourceRef").get("name") == "flux-system"
        ):
            yield from [path] if is_within(file, path := plain_path(spec.get("path"))) else []


def _cluster_folder(path: str, start: str) -> str | None:
    *folders, _ = path.split("/")
    depth = next((number + 2 for number, name in enumerate(folders[:-1]) if name in _FOLDERS_OF_CLUSTERS), 0)
    return "/".join(folders[:depth]) if depth and is_within("/".join(folders[:depth]), start) else None
