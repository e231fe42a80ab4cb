"""Reports what a review covered: the status of each changed file, and warnings for what could not be rendered."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from msgspec import Struct

from gitops.apps.expansion import RenderedApp
from gitops.apps.spec import App
from gitops.apps.values import parse_values
from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.errors import Cause, Problem, SourceError
from gitops.model import Location, Notice
from gitops.project.project import Project
from gitops.readers.paths import read_file
from gitops.reconcile.changes import ChangedFile
from gitops.reconcile.diff.fields import field_changes
from gitops.reconcile.schema.kinds import unknown_schema
from gitops.render.chart_files import is_values_file
from gitops.render.sops import load_input, sops_format
from gitops.review.changed_files import ChangedFiles
from gitops.review.comparisons import Review, Unrendered
from gitops.review.file_kinds import is_inert, tool_of
from gitops.sources.manifests import is_tool_config, unchecked_documents
from gitops.sources.scan import CONFIG_NAMES, SUFFIXES, glob_matcher
from gitops.sources.tree import follow, is_within, relative

_MAY_HOLD_MANIFESTS = re.compile(r"\.(ya?ml|json|tpl|tmpl|gotmpl|template|j2|jinja2?|envsubst)(\.\w+)?$", re.IGNORECASE)
_PROGRAM = re.compile(r"\.(jsonnet|libsonnet|cue|dhall|pkl)$")
_TYPE_KEYS = [re.compile(rb"""(^|[\s{,"'])%b["']?\s*:""" % key) for key in (b"apiVersion", b"kind", b"metadata")]
_MAX_SEPARATE_WARNINGS, _NAMES_SHOWN, _CAUSES_SHOWN = 5, 5, 3


class Coverage(Struct, frozen=True, dict=True):
    projects: Sequence[Project]  # The base, if it loads, and the head.
    changed: ChangedFiles
    review: Review

    def report(self) -> tuple[list[ChangedFile], list[Notice]]:
        unrendered = self.review.unrendered
        failed = {path: item.message for item in reversed(unrendered) for path in item.files}
        outside = (path for path in (*self._read, *failed) if path in self.changed)
        files, affected = [], [item for item in unrendered if item.is_affected and not item.is_broken]
        for path in sorted({*self.changed.paths, *outside}):
            name = self._name_of(path)
            if path in failed:
                files.append(ChangedFile(name, "not-read", failed[path]))
            elif self._is_read(path) and path not in self._skipped:
                files.append(ChangedFile(name, "rendered"))
            elif why := self._why_harmless(path):
                files.append(ChangedFile(name, "no-effect", why))
            elif problem := self._why_unread(path):
                files.append(ChangedFile(name, "not-read", problem.message, tool_of(path, self.changed)))
                message = f"this file has changed and was not compared, because {problem.message}"
                affected.append(Unrendered(replace(problem, message=message), True, Location(name)))
            else:
                files.append(ChangedFile(name, "no-effect"))
        unchecked = _unchecked_warning(item for item in unrendered if not item.is_affected)
        broken = _broken_warnings(item for item in unrendered if item.is_broken)
        return files, [*broken, *self._not_expanded_warnings(affected), *unchecked, *self._encrypted_values_warnings()]

    def _not_expanded_warnings(self, affected: Sequence[Unrendered]) -> Iterator[Notice]:
        """A few failures each get their own warning. Many are grouped by cause."""
        groups = _grouped(affected, lambda item: f"{item.problem.message} {item.problem.cause}")
        for group in groups if len(groups) <= _MAX_SEPARATE_WARNINGS else _grouped(affected, lambda item: item.cause):
            first, *others = group
            message = f"what it deploys is not compared: {first.message}" if first.id else first.message
            subjects = list(dict.fromkeys(item.subject for item in others if item.subject != first.subject))
            if others:
                message = f"{message.rstrip('.')}. The same cause affects {len(others)} more"
                message += f": {listed(subjects, _NAMES_SHOWN)}" if subjects else ""
            named = {item.location.file for item in group if item.location}
            if files := sorted({self._name_of(path) for item in group for path in item.files} - named):
                message = f"{message.rstrip('.')}. Its changed inputs: {listed(files, _NAMES_SHOWN)}"
            yield Notice(WarningReason.NOT_EXPANDED, message, first.id, first.location, app=first.entry_point)

    def _encrypted_values_warnings(self) -> Iterator[Notice]:
        """A template may branch on an encrypted value, and a render with a placeholder does not show that."""
        for path in sorted(path for path in self._values_files if path in self.changed):
            sides = []
            for project in self.projects:
                with suppress(SourceError):
                    if (data := read_file(project.source.tree, path)) and sops_format(path, data):
                        values = parse_values(load_input(path, data, project.build).data, path)
                        sides.append({"metadata": {}, "values": values})
            fields = field_changes(sides[0], sides[1], unknown_schema()) if sides[1:] else []
            if keys := [field.path.removeprefix("values.") for field in fields]:
                message = f"the encrypted values of {listed(keys, 20)} have changed, and were rendered as placeholders"
                yield Notice(WarningReason.NOT_EXPANDED, message, None, Location(self._name_of(path)))

    def _name_of(self, path: str) -> str:
        return relative(path, self.projects[-1].source.root).encode(errors="replace").decode()

    @cached_property
    def _apps(self) -> list[RenderedApp]:
        return [app for comparison in self.review.comparisons for side in comparison.expansions for app in side.apps]

    @cached_property
    def _parts(self) -> list[App]:
        return [part for app in self._apps if app.app for part in app.app.parts]

    @cached_property
    def _values_files(self) -> set[str]:
        source, options = self.projects[-1].source, self.projects[-1].options
        files = (named for part in self._parts for named in part.values_from if named.kind == "file")
        flags = (os.path.relpath(os.path.realpath(path), source.top) for path in options.values)
        paths = {*(posixpath.normpath(posixpath.join(source.root, file.name)) for file in files), *flags}
        return {path for path in paths if not path.startswith("../")}

    @cached_property
    def _read(self) -> set[str]:
        read = {path for app in self._apps if app.state == "rendered" or not app.app for path in app.files}
        read |= {project.source.config_file for project in self.projects if project.source.config_file}
        return read | self._values_files | self.review.read

    @cached_property
    def _build_inputs(self) -> set[str]:
        return set[str]().union(*(project.roots.paths for project in self.projects))

    @cached_property
    def _skipped(self) -> set[str]:
        """The files that a scan read, but in which it found no manifest at either commit."""
        scans = [project.scan for project in self.projects]
        skipped = {scan.files[name] for scan in scans for name in scan.skipped if name in scan.files}
        with_manifests = {scan.files.get(document.location.file) for scan in scans for document in scan.documents}
        of_apps = {path for app in self._apps if app.placement and not app.skipped_files for path in app.files}
        return skipped.difference(with_manifests, of_apps, self._values_files, self._build_inputs, self.review.inputs)

    @cached_property
    def _unused(self) -> set[str]:
        """The files of an App or a Catalog that no instance uses yet, such as a new version of a package."""
        unused, used = set[str](), {None, *(part.source.folder for part in self._parts)}
        for project in self.projects:
            claims, builds = project.layout.declarations.claims, project.roots.inputs
            files = {**project.scan.files, **{build.name: build.file for build in project.scan.roots}}
            idle = {path for name, path in files.items() if claims.innermost(name) not in used}
            unused.update(idle, *(inputs.paths for build, inputs in builds.items() if build.file in idle))
        return unused

    def _is_read(self, path: str) -> bool:
        """A link counts as read if its target is."""
        if path not in self._read:
            for project in self.projects:
                with suppress(SourceError):
                    target = follow(project.source.tree, path)[0]
                    if target != path and any(is_within(read, target) for read in self._read):
                        return True
        return path in self._read

    def _why_harmless(self, path: str) -> str:
        if path in self._unused:
            return "no instance of an App uses it"
        if path in self.review.read_elsewhere:
            return "only entry points or clusters that --only leaves out read it"
        if len(self.projects) < 2:
            return ""
        is_excluded = all(glob_matcher(project.config.exclude)(self._name_of(path)) for project in self.projects)
        return "gitops.yaml excludes it" if is_excluded else ""

    def _why_unread(self, path: str) -> Problem | None:
        """None only for a kind of file that is known to deploy nothing."""

        def because(summary: str) -> Problem:
            return Problem("NotExpanded", summary, cause=Cause(summary, self._name_of(path)))

        folder, name = posixpath.split(path)
        idle = (folder for app in self._apps if app.app and app.state != "rendered" for folder in app.app.folders)
        if name.lower().endswith(".md") or name in CONFIG_NAMES or path.startswith(".github/"):
            return None
        if any(is_within(self._name_of(path), source) for source in idle):
            return because("its App was not rendered")
        if path in self.review.invalid and self._has_manifests(path):
            return replace(because("invalid"), message=f"it is invalid: {self.review.invalid[path]}")
        if _PROGRAM.search(path):
            return because("no App renders it" if name.endswith("sonnet") else "gitops cannot render it")
        if path in self.changed.submodules:
            return because("it is a submodule that is not checked out")
        if is_values_file(name) and self.changed.contents(posixpath.join(folder, "Chart.yaml")):
            return because("neither --values nor an App passes it to the chart")
        tool = tool_of(path, self.changed)
        build_inputs = self.review.build_inputs if self.review.has_entry_points else self._build_inputs
        if not (path in build_inputs or self._has_manifests(path)):
            versions = self.changed.contents(path)
            is_settings = not tool and path.endswith(SUFFIXES) and all(map(_is_tool_settings, versions))
            if is_settings or is_inert(path, tool):
                return None
        return because(f"it seems to belong to {tool}" if tool else "nothing that was rendered reads it")

    def _has_manifests(self, path: str) -> bool:
        versions = self.changed.contents(path) if _MAY_HOLD_MANIFESTS.search(path) else ()
        texts = (data.replace(b"\0", b"") for data in versions if not _is_tool_settings(data))
        return any(all(key.search(text) for key in _TYPE_KEYS) for text in texts)


def _is_tool_settings(data: bytes) -> bool:
    documents = unchecked_documents("", data)
    return bool(documents) and all(is_tool_config(manifest) for manifest, _ in documents)


def _broken_warnings(broken: Iterable[Unrendered]) -> Iterator[Notice]:
    for item in (item for group in _grouped(broken, lambda item: item.message) for item in group):
        yield Notice(WarningReason.RENDER_FAILED, item.message, item.id, item.location, app=item.entry_point)


def _unchecked_warning(unaffected: Iterable[Unrendered]) -> Iterator[Notice]:
    """A single warning for all the failures that the change does not affect."""
    groups = sorted(_grouped(unaffected, lambda item: item.cause), key=len, reverse=True)
    if (count := sum(map(len, groups))) == 1:
        item = groups[0][0]
        message = f"it has not changed, and cannot be rendered: {_truncate(item.message, 200)}"
        yield Notice(WarningReason.UNCHECKED, message, item.id, item.location)
    elif groups:
        causes = "; ".join(f"{_truncate(group[0].cause, 100)} ({len(group)})" for group in groups[:_CAUSES_SHOWN])
        more = f"; and {len(groups) - _CAUSES_SHOWN} more causes" if len(groups) > _CAUSES_SHOWN else ""
        yield Notice(WarningReason.UNCHECKED, f"{count} unchanged sources cannot be rendered: {causes}{more}")


def _grouped(items: Iterable[Unrendered], by: Callable[[Unrendered], str]) -> list[list[Unrendered]]:
    """A failure that is identical on several clusters counts once."""
    groups: dict[str, dict[object, Unrendered]] = {}
    for item in items:
        group, key = groups.setdefault(by(item), {}), (item.id, item.location, item.problem.message)
        first = group.get(key, item)
        entry_point = item.entry_point if first.entry_point == item.entry_point else ""
        group[key] = replace(first, files=first.files | item.files, entry_point=entry_point)
    return [list(group.values()) for group in groups.values()]


def _truncate(text: str, length: int) -> str:
    line = " ".join(text.split()).rstrip(".")
    return line if len(line) <= length else f"{line[:length]}..."
