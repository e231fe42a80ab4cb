"""Says of each changed file that it was rendered, has no effect, or was not read and why."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from msgspec import Struct

from gitops.apps.rendered_app import RenderedApp
from gitops.apps.values import mapping_in
from gitops.core.wording import listed
from gitops.errors import Cause, Problem, SourceError
from gitops.model import Location, Notice
from gitops.project.project import Project
from gitops.reconcile.changes import ChangedFile
from gitops.reconcile.diff.fields import field_changes
from gitops.reconcile.schema.kinds import unknown_shape
from gitops.render.chart_files import is_values_file
from gitops.render.sealed import format_of, open_file
from gitops.review.changed_files import ChangedFiles
from gitops.review.followed import FollowedReview, top_level_keys
from gitops.review.gaps import Gap
from gitops.review.pairs import Pair
from gitops.sources.manifests import unchecked_documents
from gitops.sources.recognise import is_tool_settings
from gitops.sources.scan import CONFIG_NAMES, KUSTOMIZATIONS, matcher
from gitops.sources.tree import Entry, follow, is_within, relative

_COULD_HOLD = re.compile(r"\.(ya?ml|json|tpl|tmpl|gotmpl|template|j2|jinja2?|envsubst)(\.\w+)?$", re.IGNORECASE)
_COULD_CONFIGURE = re.compile(r"\.(ya?ml|env|tpl|gotmpl)$", re.IGNORECASE)
_ENVIRONMENT = re.compile(r"^(envs?|environments|clusters?|sites|overlays)/")
_PROGRAM = re.compile(r"\.(jsonnet|libsonnet|cue|dhall|pkl)$|(^|/)helmfile[^/]*(/.*)?\.(ya?ml|gotmpl)$")
_VALUES = re.compile(r"(^|/)(values(/.+)?|(.+[-_.])?values([-_.][^/]+)?)\.ya?ml(\.gotmpl)?$")
_TYPE_KEYS = [re.compile(rb"""(^|[\s{,"'])%b["']?\s*:""" % key) for key in (b"apiVersion", b"kind", b"metadata")]


class Accounts(Struct, frozen=True, dict=True):
    base: Project | None
    head: Project
    changed: ChangedFiles
    pairs: Sequence[Pair]
    followed: FollowedReview | None

    def name_of(self, path: str) -> str:
        return relative(path, self.head.source.root).encode(errors="replace").decode()

    def files(self, gaps: Sequence[Gap]) -> tuple[list[ChangedFile], list[Gap]]:
        """Also gives a gap for each file that may matter, and that nothing read."""
        failed = {path: gap.message for gap in reversed(gaps) for path in gap.files}
        outside = (path for path in (*self._read, *failed) if path in self.changed)
        files, unread = [], []
        for path in sorted({*self.changed.paths, *outside}):
            name = self.name_of(path)
            if path in failed:
                files.append(ChangedFile(name, "not-read", failed[path]))
            elif self._target_of(path) in self._read and path not in self._skipped:
                files.append(ChangedFile(name, "rendered"))
            elif why := self._why_harmless(path):
                files.append(ChangedFile(name, "no-effect", why))
            elif problem := self._why_unread(path):
                files.append(ChangedFile(name, "not-read", problem.message))
                message = f"this file has changed and was not compared, as {problem.message}"
                unread.append(Gap(Problem("NotExpanded", message, cause=problem.cause), True, None, Location(name)))
            else:
                files.append(ChangedFile(name, "no-effect"))
        return files, unread

    def sealed_values(self) -> Iterator[Notice]:
        """A template may branch on such a value, and its stand-in does not show that."""
        for path in sorted(path for path in self._values_files if path in self.changed):
            sides = []
            for side in filter(None, (self.base, self.head)):
                with suppress(SourceError):
                    real, entry = follow(side.source.tree, path)
                    if entry is Entry.FILE and format_of(path, data := side.source.tree.read(real)):
                        sides.append(
                            {"metadata": {}, "values": mapping_in(open_file(path, data, side.build).data, path)}
                        )
            fields = field_changes(sides[0], sides[1], unknown_shape()) if sides[1:] else []
            if keys := [field.path.removeprefix("values.") for field in fields]:
                message = (
                    f"the encrypted values of {listed(keys, 20)} have changed, and were compared only by stand-ins"
                )
                yield Notice("NotExpanded", message, None, Location(self.name_of(path)))

    @property
    def _projects(self) -> list[Project]:
        return [project for project in (self.base, self.head) if project]

    @cached_property
    def _parts(self) -> list[RenderedApp]:
        return [part for pair in self.pairs for expansion in pair.expansions for part in expansion.parts]

    @cached_property
    def _values_files(self) -> set[str]:
        source = self.head.source
        named = (named for part in self._parts if part.app for named in part.app.values_from if named.kind == "file")
        flags = (os.path.relpath(os.path.realpath(path), source.top) for path in self.head.options.values)
        paths = {*(posixpath.normpath(posixpath.join(source.root, file.name)) for file in named), *flags}
        return {path for path in paths if not path.startswith("../")}

    @cached_property
    def _read(self) -> set[str]:
        read = {path for part in self._parts if part.state == "rendered" or not part.app for path in part.files}
        read |= {project.source.config_file for project in self._projects if project.source.config_file}
        return read | self._values_files | (self.followed.read if self.followed else set())

    @cached_property
    def _skipped(self) -> set[str]:
        """The files that a scan read, and in which it found no manifest at either commit."""
        scans = [project.scan for project in self._projects]
        skipped = {scan.files[name] for scan in scans for name in scan.skipped if name in scan.files}
        holding = {scan.files.get(document.location.file) for scan in scans for document in scan.documents}
        used = self._values_files.union(*(project.units.paths for project in self._projects))
        used |= {path for part in self._parts if part.placement and not part.skipped for path in part.files}
        return skipped - holding - used - (self.followed.inputs if self.followed else set())

    @cached_property
    def _unused(self) -> set[str]:
        """Those of an App or a Catalog that no instance uses yet, such as a new version of a package."""
        unused = set[str]()
        for project in self._projects:
            claims = project.layout.declarations.claims
            used = {None, *(part.app.source.folder for part in self._parts if part.app)}
            stored = {**project.scan.files, **{unit.name: unit.file for unit in project.scan.units}}
            spare = {path for name, path in stored.items() if claims.innermost(name) not in used}
            unused |= spare.union(
                *(inputs.paths for unit, inputs in project.units.inputs.items() if unit.file in spare)
            )
        return unused

    @cached_property
    def _deployed_folders(self) -> set[str]:
        """The top-level folders that hold what Flux or Argo CD deploys."""
        return {path.partition("/")[0] for path in self.followed.read if "/" in path} if self.followed else set()

    def _target_of(self, path: str) -> str:
        """A link counts as read if what it leads to is."""
        for project in self._projects if path not in self._read else ():
            with suppress(SourceError):
                target = follow(project.source.tree, path)[0]
                if found := target != path and next((read for read in self._read if is_within(read, target)), None):
                    return found
        return path

    def _why_harmless(self, path: str) -> str:
        if path in self._unused:
            return "no instance of an App uses it"
        if self.followed and path in self.followed.read_elsewhere:
            return "only what --only leaves out reads it"
        name = self.name_of(path)
        is_excluded = bool(self.base) and all(matcher(project.config.exclude)(name) for project in self._projects)
        return "gitops.yaml excludes it" if self.followed and is_excluded else ""

    def _why_unread(self, path: str) -> Problem | None:
        """None for a file that cannot bear on any object, by its name, its place and its content."""

        def because(summary: str) -> Problem:
            return Problem("NotExpanded", summary, cause=Cause(summary, self.name_of(path)))

        folder, name = posixpath.split(path)
        idle = (part.app.source.folder for part in self._parts if part.app and part.state != "rendered")
        if name.lower().endswith(".md") or name in CONFIG_NAMES or path.startswith(".github/"):
            return None
        if any(is_within(self.name_of(path), app) for app in idle if app is not None):
            return because("its App was not rendered")
        if self.followed and (problem := self.followed.invalid.get(path)) and self._holds_manifests(path):
            return Problem("NotExpanded", f"it is invalid: {problem}", cause=Cause("invalid", self.name_of(path)))
        if _PROGRAM.search(path):
            return because("gitops cannot render it" if not name.endswith("sonnet") else "no App renders it")
        if path in self.changed.submodules:
            return because("it is a submodule whose files are not here")
        if is_values_file(name) and self._exists(posixpath.join(folder, "Chart.yaml")):
            return because("neither --values nor an App gives it to the chart")
        is_input = self._holds_manifests(path) or ("/." not in f"/{path}" and self._looks_like_settings(path))
        return because("nothing that was rendered reads it") if is_input else None

    def _looks_like_settings(self, path: str) -> bool:
        name = posixpath.basename(path)
        if name in ("Chart.yaml", *KUSTOMIZATIONS) or _VALUES.search(path) or path in self._unit_inputs:
            return True
        if not self.followed or not _COULD_CONFIGURE.search(name):
            return False
        keys = set[str]().union(*map(top_level_keys, self.changed.contents(path)))
        is_like_values = 2 * len(keys & self.followed.value_keys) > len(keys)
        is_nearby = path.partition("/")[0] in self._deployed_folders or _ENVIRONMENT.search(path)
        return is_like_values or bool(is_nearby and not keys >= {"apiVersion", "kind"})

    @cached_property
    def _unit_inputs(self) -> Collection[str]:
        return (
            self.followed.unit_inputs
            if self.followed
            else set[str]().union(*(project.units.paths for project in self._projects))
        )

    def _holds_manifests(self, path: str) -> bool:
        versions = self.changed.contents(path) if _COULD_HOLD.search(path) else ()
        texts = (data.replace(b"\0", b"") for data in versions if not _is_tool_settings(data))
        return any(all(key.search(text) for key in _TYPE_KEYS) for text in texts)

    def _exists(self, path: str) -> bool:
        return bool(self.changed.contents(path))


def _is_tool_settings(data: bytes) -> bool:
    documents = unchecked_documents("", data)
    return bool(documents) and all(is_tool_settings(manifest) for manifest, _ in documents)
