"""Compares the hooks that a change does not run, and that a plan therefore leaves out: they run later, or no more."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Iterator

from gitops.apps.expansion import RenderedApp
from gitops.core.hooks import ARGO, HELM, hook_of, words_of
from gitops.core.reasons import WarningReason
from gitops.core.wording import listed
from gitops.model import Document, Location, Manifest, Notice, dig
from gitops.reconcile.changes import Change
from gitops.reconcile.diff.fields import field_changes
from gitops.reconcile.diff.version_marks import is_version_mark
from gitops.reconcile.impact.images import is_small_image_bump
from gitops.reconcile.schema.kinds import builtin_kinds, unknown_schema
from gitops.review.comparisons import Comparison

_FLUX_ONLY = re.compile(
    rb"""helm\.sh/hook["']?: *["']?(test|(?:pre|post)-rollback)(?![^\n"']*(install|upgrade|delete))"""
)
_SHARED_INPUT = re.compile(r"chart/(.*/)?(values\.yaml|templates/(.*/)?_[^/]*)")  # Defaults and helpers.
_USES_SHARED_INPUT = re.compile(rb"\.Values\b|\b(include|template|tpl) ")
_Name = tuple[str, str]  # A kind and a name.


def idle_hook_changes(comparison: Comparison, changes: Collection[Change]) -> Iterator[Notice]:
    before, after = (
        {app.key: app for app in side.apps if app.state == "rendered" and not app.contents.problems}
        for side in comparison.expansions
    )
    tested = {
        f"HelmRelease/{id.namespace}/{id.name}"
        for id, manifest, _ in comparison.base.graph.resources.values()
        if id.kind == "HelmRelease" and dig(manifest, "spec", "test", "enable")
    }
    for key in after:
        if key not in before:
            continue
        if key.app.startswith("HelmRelease/"):
            yield from _flux_only_hooks(before[key], after[key], key.app in tested)
        old, new = _hooks(before[key]), _hooks(after[key])
        if old or new:
            shown = {(change.id.kind, change.id.name) for change in changes if change.instance == key}
            yield from _notices(old, new, shown)


def _flux_only_hooks(before: RenderedApp, after: RenderedApp, runs_tests: bool) -> Iterator[Notice]:
    """Test and rollback hooks are never rendered, since gitops does not run them. So their templates are compared."""
    for old, new in zip(before.charts, after.charts, strict=False):
        changed = {path for path, _ in old.files.items() ^ new.files.items()}
        inputs = sorted(path.removeprefix("chart/") for path in changed if _SHARED_INPUT.fullmatch(path))
        for path in sorted(path for path in {*old.files, *new.files} if "/templates/" in path):
            found = _FLUX_ONLY.search(new.files.get(path, b"")) or _FLUX_ONLY.search(old.files.get(path, b""))
            if not (found and (runs_tests or b"rollback" in found[1])):
                continue
            location, when = Location(posixpath.join(new.shown, path.removeprefix("chart/")), 1), found[1].decode()
            if path in changed:
                yield Notice(WarningReason.HOOK_CHANGED, f"the template of this {when} hook changes", None, location)
            elif inputs and _USES_SHARED_INPUT.search(new.files[path]):
                message = f"this {when} hook is not rendered, and may change with {listed(inputs, 3)}"
                yield Notice(WarningReason.HOOK_CHANGED, message, None, location)


def _hooks(app: RenderedApp) -> dict[_Name, Document]:
    found = (document for document in app.contents.documents if hook_of(document.manifest))
    return {(each.manifest["kind"], each.manifest["metadata"]["name"]): each for each in found}


def _notices(old: dict[_Name, Document], new: dict[_Name, Document], shown: Collection[_Name]) -> Iterator[Notice]:
    gone = [name for name in old if name not in new]
    for name, document in new.items():
        # A hook often has its chart's version in its name.
        renamed = (each for each in gone if (each[0], old[each].location.file) == (name[0], document.location.file))
        if (earlier := name if name in old else next(renamed, None)) in gone:
            gone.remove(earlier)
        if name in shown:
            continue
        if earlier is None:
            yield _notice(name, document, "is new")
        elif paths := _changed_paths(old[earlier].manifest, document.manifest):
            yield _notice(name, document, f"changes in {listed(paths, 5)}")
    yield from (_notice(name, old[name], "is removed") for name in gone if name not in shown)


def _changed_paths(old: Manifest, new: Manifest) -> list[str]:
    schema = builtin_kinds().schema(new["apiVersion"], new["kind"]) or unknown_schema()
    fields = (field for field in field_changes(old, new, schema) if field.path != "metadata.name")
    return [field.path for field in fields if not (is_version_mark(field) or is_small_image_bump(field))]


def _words(manifest: Manifest) -> list[str]:
    annotations = manifest["metadata"]["annotations"]
    return words_of(annotations, ARGO) or words_of(annotations, HELM)


def _notice(name: _Name, document: Document, what: str) -> Notice:
    message = f"the {', '.join(_words(document.manifest))} hook {'/'.join(name)} {what}"
    return Notice(WarningReason.HOOK_CHANGED, message, None, document.location)
