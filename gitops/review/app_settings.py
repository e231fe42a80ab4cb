"""The edits to an App that no object shows, and that decide what later commits deploy or delete."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from gitops.apps import schema
from gitops.apps.spec import App
from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.core.versions import bump_between
from gitops.model import Notice
from gitops.project.config import settings_changes
from gitops.reconcile.sync_policy import SyncPolicy
from gitops.review.comparisons import Comparison

_QUOTED = (*SyncPolicy.__struct_fields__, "health", "service_account", "allow", "suspend", "approval", "on_failure")
# The effect of these shows in the rendered objects, which are compared anyway.
_RENDERED = (
    "source sources namespace create_namespace release_name values values_from substitute clusters kustomize "
    "post_build post_renderers directory common_metadata namespace_metadata omit skip_crds api_versions kube_version"
)
_VERSIONS = ("version", "semver", "tag", "branch", "ref")
_COMMIT = re.compile(r"[a-f\d]{40,64}")


def app_settings_changes(comparison: Comparison) -> Iterator[Notice]:
    old, new = ({app.key: app.app for app in side.apps if app.app} for side in comparison.expansions)
    for key in new:
        if key not in old or old[key] == new[key]:
            continue
        if edits := list(_edits(_without_values(old[key]), _without_values(new[key]))):
            yield Notice(WarningReason.SETTINGS_CHANGED, f"{key.title}: {'; '.join(edits)}", None, new[key].location)


def _edits(old: App, new: App) -> Iterator[str]:
    yield from settings_changes(old, new, _QUOTED)
    known = (*_QUOTED, *_RENDERED.split())
    for key, setting in schema.keys_of(App).items():
        if setting.name not in known and getattr(old, setting.name) != getattr(new, setting.name):
            yield f"{key} changes"
    for before, after in zip(old.parts, new.parts, strict=False):
        yield from _loosened(before.source, after.source)


def _without_values(app: App) -> App:
    return replace(app, helm=replace(app.helm, parameters=(), default_values=()))


def _loosened(old: Any, new: Any) -> Iterator[str]:
    """A version that becomes a range or a branch may select the same today, and anything tomorrow."""
    if not (isinstance(new, Struct) and type(old) is type(new)):
        return
    for name in new.__struct_fields__:
        before, after = getattr(old, name), getattr(new, name)
        if name not in _VERSIONS or isinstance(after, Struct):
            yield from _loosened(before, after)
        elif before != after and not _COMMIT.fullmatch(str(after)) and bump_between(str(before), str(after)) == "other":
            yield f"its source's {name} changes from {before or '(none)'} to {after or '(none)'}"
