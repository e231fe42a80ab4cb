"""Fields that are not ours to set: those under an `ignore` rule, and those that a controller looks after.

Leaving such a field out would delete it wherever we are its only owner, so its live value is sent in its place.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct

from gitops.core import marks
from gitops.core.fieldpath import Item, Pattern, Steps, parse, value_at, with_leaves
from gitops.model import CRD, PVC, Manifest, ObjectId, dig
from gitops.reconcile.diff.fields import item_labels
from gitops.reconcile.diff.managed_fields import entries_of, is_ours, owns, writers_of
from gitops.reconcile.graph.references import API_SERVICE, WEBHOOKS
from gitops.reconcile.schema.shape import Schema

REPLICAS: Pattern = ("spec", "replicas")
_CA_BUNDLES = {
    **dict.fromkeys(WEBHOOKS, parse("webhooks[*].clientConfig.caBundle")),
    API_SERVICE: parse("spec.caBundle"),
    CRD: parse("spec.conversion.webhook.clientConfig.caBundle"),
}
_CA_INJECTORS = ("cert-manager.io/inject-", "service.beta.openshift.io/inject-cabundle")
_KAPP = "kapp.k14s.io/app"
_ABSENT = object()


class IgnoreRule(Struct, frozen=True):
    id: str  # A glob.
    paths: tuple[Pattern, ...]


def ignored_paths(id: ObjectId, rules: Sequence[IgnoreRule]) -> tuple[Pattern, ...]:
    return tuple(path for rule in rules if fnmatchcase(str(id), rule.id) for path in rule.paths)


def size_is_in_question(manifest: Manifest, live: Manifest) -> bool:
    """Whether the apply would resize a workload that is the autoscaler's to size, if it has one."""
    wanted, size = dig(manifest, "spec", "replicas"), dig(live, "spec", "replicas")
    if size is None or wanted == size:
        return False
    if wanted is None:
        return True
    # Zero is how an autoscaled workload is stopped, so a move to it or from it is always Git's to make.
    managers = [writer.manager for writer in writers_of(live, ("spec", "replicas"))]
    return bool(wanted and size) and any(not manager.startswith(("kubectl", "gitops")) for manager in managers)


def controllers_paths(id: ObjectId, manifest: Manifest, live: Manifest) -> Iterator[Pattern]:
    if id.kind == "ClusterRole" and manifest.get("aggregationRule") and not manifest.get("rules"):
        yield ("rules",)
    if id.group_kind == PVC:
        for name in ("volumeName", "storageClassName"):
            if dig(manifest, "spec", name) is None and _we_own(live, ("spec", name)):
                yield ("spec", name)
    # kapp puts its own label into a selector, which can never change.
    if dig(live, "spec", "selector", "matchLabels", _KAPP) and not dig(
        manifest, "spec", "selector", "matchLabels", _KAPP
    ):
        yield ("spec", "selector", "matchLabels", _KAPP)
        yield ("spec", "template", "metadata", "labels", "kapp.k14s.io/*")
    annotations = manifest["metadata"].get("annotations", ())
    if id.group_kind in _CA_BUNDLES and any(key.startswith(_CA_INJECTORS) for key in annotations):
        yield _CA_BUNDLES[id.group_kind]


def generated_paths(manifest: Manifest, live: Manifest) -> Iterator[Pattern]:
    """A chart's random value is used only where the live object has none yet."""
    for path in marks.paths_in(manifest, marks.GENERATED):
        found: list[Any] = []
        with_leaves(live, path, found.append)
        if found and _is_same_item(manifest, live, path):
            yield path


def _is_same_item(manifest: Manifest, live: Manifest, path: Pattern) -> bool:
    """An item that is known only by its position, such as a flag, may have moved."""
    if not (isinstance(path[-1], Item) and path[-1].label.isdecimal()):
        return True
    sides: list[list[Any]] = [[], []]
    for side, found in zip((manifest, live), sides, strict=True):
        with_leaves(side, path[:-1], found.append)
    (wanted, present), at = sides, int(path[-1].label)
    if not len(wanted) == len(present) > at:
        return False
    flags = [re.match(r"-[\w.-]+=|", str(side[at])) for side in sides]
    return len({flag[0] for flag in flags if flag}) == 1


def carrying(manifest: Manifest, live: Manifest, paths: Sequence[Pattern], shape: Schema) -> Manifest:
    """The manifest with the live values at these paths, and with nothing where the live object has nothing."""
    for path in paths:
        manifest = _carry(manifest, live, path, shape)
    return manifest


def _we_own(live: Manifest, steps: Steps) -> bool:
    entries = (entry for entry in entries_of(live) if is_ours(entry) or str(entry.get("manager")).startswith("kubectl"))
    return value_at(live, steps) is not None and any(
        owns(entry.get("fieldsV1") or {}, live, steps) for entry in entries
    )


def _carry(wanted: Any, live: Any, path: Pattern, shape: Schema) -> Any:
    if not path:
        return live
    if isinstance(path[0], Item):
        return _carry_items(wanted, live, path[0].label, path[1:], shape)
    if wanted is not _ABSENT and not isinstance(wanted, dict | None):
        return wanted
    given = wanted if isinstance(wanted, dict) else {}
    present = live if isinstance(live, dict) else {}
    result = dict(given)
    for name in [*given, *(name for name in present if name not in given)]:
        if (rest := _after(name, path)) is not None:
            result[name] = _carry(given.get(name, _ABSENT), present.get(name, _ABSENT), rest, shape.field(name))
    result = {name: value for name, value in result.items() if value is not _ABSENT}
    return result if result or isinstance(wanted, dict) else wanted


def _after(name: str, path: Pattern) -> Pattern | None:
    """The rest of the path once it has matched this key. A key with dots in it need not be quoted."""
    glob = ""
    for count, step in enumerate(path, 1):
        if isinstance(step, Item):
            break
        glob = f"{glob}.{step}" if glob else step
        if name == glob or fnmatchcase(name, glob):
            return path[count:]
    return None


def _carry_items(wanted: Any, live: Any, glob: str, rest: Pattern, shape: Schema) -> Any:
    given, present = (value if isinstance(value, list) else [] for value in (wanted, live))
    labels = item_labels(present, given, shape) or ([*map(str, range(len(side)))] for side in (present, given))
    live_labels, wanted_labels = labels
    old = dict(zip(live_labels, present, strict=True))
    result = []
    for index, (label, item) in enumerate(zip(wanted_labels, given, strict=True)):
        # An item that Git adds has no live value to keep.
        if (fnmatchcase(label, glob) or glob == str(index)) and (label in old or not rest):
            item = _carry(item, old.get(label, _ABSENT), rest, shape.item)
        result.append(item)
    if not rest:
        result += [item for label, item in old.items() if label not in wanted_labels and fnmatchcase(label, glob)]
    result = [item for item in result if item is not _ABSENT]
    return result if result or isinstance(wanted, list) else wanted
