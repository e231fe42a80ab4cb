"""What a changed CRD no longer accepts, with the objects in Git that use it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from gitops.core.reasons import WarningReason
from gitops.core.wording import listed
from gitops.model import CRD, Manifest, Notice, ObjectId, dig, mappings
from gitops.reconcile.impact.view import ImpactView

_UPPER_LIMITS = ("maximum", "maxLength", "maxItems", "maxProperties")
_LOWER_LIMITS = ("minimum", "minLength", "minItems", "minProperties")
_EACH = "[]"  # The step to the items of a list, or the values of a map.


class _Loss(NamedTuple):
    path: tuple[str, ...]  # Of the field. An object is affected only if it sets that.
    what: str


def breaking_crds(view: ImpactView) -> Iterator[Notice]:
    for id in view.written:
        if id.group_kind != CRD or (before := view.before(id)) is None or (after := view.after(id)) is None:
            continue
        old, new = _served(before), _served(after)
        kind = dig(before, "spec", "group"), dig(before, "spec", "names", "kind")
        objects = [each for each in view.desired.graph.resources.values() if each.id.group_kind == kind]
        users: dict[str, list[ObjectId]] = {}
        for version, schema in old.items():
            losses = (
                _losses(schema, new[version], ()) if version in new else [_Loss((), f"{version} is no longer served")]
            )
            of_version = [each for each in objects if each.manifest["apiVersion"].endswith(f"/{version}")]
            for path, what in losses:
                users.setdefault(what, []).extend(each.id for each in of_version if _sets(each.manifest, path))
        used = [f"{what}, which concerns {listed(ids, 3)}" for what, ids in users.items() if ids]
        unused = [what for what, ids in users.items() if not ids]
        if unused:
            used.append(f"{listed(unused, 3)} (no object in Git uses that)")
        if used:
            yield view.notice(WarningReason.CRD_BREAKING, "; ".join(used), id)


def _served(crd: Manifest) -> dict[str, Any]:
    versions = (each for each in mappings(dig(crd, "spec", "versions")) if each.get("served"))
    return {str(each.get("name")): dig(each, "schema", "openAPIV3Schema") for each in versions}


def _losses(old: Any, new: Any, path: tuple[str, ...]) -> Iterator[_Loss]:
    """The status is left out, since only the operator writes it."""
    if not (isinstance(old, dict) and isinstance(new, dict)) or old == new or path == ("status",):
        return
    yield from (_Loss(path, f"{_shown(path)} {how}") for how in _tightenings(old, new))
    before, after = _properties(old), _properties(new)
    is_open = new.get("x-kubernetes-preserve-unknown-fields") or new.get("additionalProperties")
    for name, schema in before.items():
        if name in after:
            yield from _losses(schema, after[name], (*path, name))
        elif not is_open and (*path, name) != ("status",):
            yield _Loss((*path, name), f"{_shown((*path, name))} is removed")
    for name in _listed(new, "required"):
        if name not in _listed(old, "required") and "default" not in (after.get(name) or {}):
            yield _Loss((*path, f"!{name}"), f"{_shown((*path, name))} becomes required")
    for key in ("items", "additionalProperties"):
        yield from _losses(old.get(key), new.get(key), (*path, _EACH))


def _tightenings(old: Manifest, new: Manifest) -> Iterator[str]:
    was, now = old.get("type"), new.get("type")
    if was and now and was != now and (was, now) != ("integer", "number"):
        yield f"changes from {was} to {now}"
    if _listed(new, "enum") and not _listed(old, "enum"):
        yield "now takes only certain values"
    elif _listed(new, "enum") and (gone := [each for each in _listed(old, "enum") if each not in new["enum"]]):
        yield f"no longer takes {listed(gone, 3)}"
    for key in (*_UPPER_LIMITS, *_LOWER_LIMITS):
        limit, earlier, sign = new.get(key), old.get(key), 1 if key in _UPPER_LIMITS else -1
        if isinstance(limit, int | float) and not (isinstance(earlier, int | float) and sign * limit >= sign * earlier):
            yield f"gets the {key} {limit}"
    if new.get("pattern") and not old.get("pattern"):
        yield "has to match a pattern"
    if len(_listed(new, "x-kubernetes-validations")) > len(_listed(old, "x-kubernetes-validations")):
        yield "gets a new rule"


def _properties(schema: Manifest) -> dict[str, Manifest]:
    found = schema.get("properties")
    return {name: each for name, each in found.items() if isinstance(each, dict)} if isinstance(found, dict) else {}


def _listed(schema: Manifest, key: str) -> list[Any]:
    return schema[key] if isinstance(schema.get(key), list) else []


def _shown(path: tuple[str, ...]) -> str:
    return ".".join(map(str, path)).replace(f".{_EACH}", _EACH) or "the object"


def _sets(value: Any, path: tuple[str, ...]) -> bool:
    """A last step that starts with `!` asks for a field that is missing."""
    if not path or value is None:
        return value is not None
    step, rest = path[0], path[1:]
    if step == _EACH:
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        return any(_sets(item, rest) for item in items)
    if step.startswith("!") and not rest:
        return isinstance(value, dict) and step[1:] not in value
    return _sets(dig(value, step), rest)
