"""Fields that Git must not overwrite: those under an `ignore` rule, and those that a controller manages.

Omitting such a field would delete it if we are its only owner, so the apply sends its live value instead.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct

from gitops.core.fieldpath import Item, Pattern, Steps, parse, value_at
from gitops.model import CRD, PVC, Manifest, ObjectId, dig
from gitops.reconcile.diff.fields import item_labels
from gitops.reconcile.diff.managed_fields import entries_of, is_ours, outline, owned_by, owns, writers_of
from gitops.reconcile.graph.references import API_SERVICE, WEBHOOKS
from gitops.reconcile.object_meta import KAPP_APP
from gitops.reconcile.schema.kinds import Schema

REPLICAS: Pattern = ("spec", "replicas")
_CA_BUNDLES = {
    **dict.fromkeys(WEBHOOKS, parse("webhooks[*].clientConfig.caBundle")),
    API_SERVICE: parse("spec.caBundle"),
    CRD: parse("spec.conversion.webhook.clientConfig.caBundle"),
}
_CA_INJECTORS = ("cert-manager.io/inject-", "service.beta.openshift.io/inject-cabundle")
_ABSENT = object()


class IgnoreRule(Struct, frozen=True, rename="camel"):
    id: str  # A glob.
    paths: tuple[Pattern, ...] = ()
    managers: tuple[str, ...] = ()  # The fields that these field managers own are ignored too.
    drift_only: bool = False  # Git's values are written whenever Git changes the object.


def ignored_paths(id: ObjectId, rules: Iterable[IgnoreRule], live: Manifest | None = None) -> tuple[Pattern, ...]:
    paths: list[Pattern] = []
    for rule in rules:
        if fnmatchcase(str(id), rule.id):
            paths += rule.paths
            if live and rule.managers:
                for entry in entries_of(live):
                    if entry.get("manager") in rule.managers and entry.get("subresource") != "status":
                        paths += filter(None, _leaf_paths(outline(owned_by(entry)), ()))
    return tuple(paths)


def _leaf_paths(value: Any, path: Pattern) -> Iterator[Pattern]:
    """`value` is an outline of a field set. Its list items have their keys, which are not themselves owned."""
    if isinstance(value, dict):
        for name, child in value.items():
            yield from _leaf_paths(child, (*path, name))
    elif isinstance(value, list):
        for item in value:
            yield from _leaf_paths(item, (*path, Item(str(item.get("name", "*")))))
    elif value is True:
        yield path


def on_cluster(glob: str, names: Sequence[str]) -> str:
    """Strips `@CLUSTER` if it matches one of the names. An object's name may contain an `@` too."""
    id, _, cluster = glob.rpartition("@")
    return id if id and any(fnmatchcase(name, cluster) for name in names) else glob


def may_override_autoscaler(manifest: Manifest, live: Manifest) -> bool:
    """Whether the apply would change a replica count that an autoscaler controls, if the workload has one."""
    wanted, size = dig(manifest, "spec", "replicas"), dig(live, "spec", "replicas")
    if size is None or wanted == size:
        return False
    if wanted is None:
        return True
    # Scaling to zero is how an autoscaled workload is stopped, so Git always decides a change to or from zero.
    managers = [writer.manager for writer in writers_of(live, ("spec", "replicas"))]
    is_set_by_hand = bool(managers) and all(manager.startswith(("kubectl", "gitops")) for manager in managers)
    return bool(wanted and size) and not is_set_by_hand


def controller_paths(id: ObjectId, manifest: Manifest, live: Manifest) -> Iterator[Pattern]:
    if id.kind == "ClusterRole" and manifest.get("aggregationRule") and not manifest.get("rules"):
        yield ("rules",)
    if id.group_kind == PVC:
        for name in ("volumeName", "storageClassName"):
            if dig(manifest, "spec", name) is None and _we_own(live, ("spec", name)):
                yield ("spec", name)
    # kapp adds its own label to the selector, which is immutable.
    kapp_label = ("spec", "selector", "matchLabels", KAPP_APP)
    if dig(live, *kapp_label) and not dig(manifest, *kapp_label):
        yield kapp_label
        yield ("spec", "template", "metadata", "labels", "kapp.k14s.io/*")
    annotations = manifest["metadata"].get("annotations", ())
    has_webhook = id.group_kind != CRD or dig(manifest, "spec", "conversion", "webhook")
    if id.group_kind in _CA_BUNDLES and has_webhook and any(key.startswith(_CA_INJECTORS) for key in annotations):
        yield _CA_BUNDLES[id.group_kind]


def with_live_values(manifest: Manifest, live: Manifest, paths: Sequence[Pattern], schema: Schema) -> Manifest:
    """The manifest with the live values at these paths. A field that the live object lacks is removed."""
    for path in paths:
        manifest = _carry(manifest, live, path, schema)
    return manifest


def _we_own(live: Manifest, steps: Steps) -> bool:
    entries = (entry for entry in entries_of(live) if is_ours(entry) or str(entry.get("manager")).startswith("kubectl"))
    return value_at(live, steps) is not None and any(owns(owned_by(entry), live, steps) for entry in entries)


def _carry(wanted: Any, live: Any, path: Pattern, schema: Schema) -> Any:
    if not path:
        return live
    if isinstance(path[0], Item):
        return _carry_items(wanted, live, path[0].label, path[1:], schema)
    if wanted is not _ABSENT and not isinstance(wanted, dict | None):
        return wanted
    given = wanted if isinstance(wanted, dict) else {}
    present = live if isinstance(live, dict) else {}
    result = dict(given)
    for name in [*given, *(name for name in present if name not in given)]:
        if (rest := _after(name, path)) is not None:
            result[name] = _carry(given.get(name, _ABSENT), present.get(name, _ABSENT), rest, schema.field(name))
    result = {name: value for name, value in result.items() if value is not _ABSENT}
    return result if result or isinstance(wanted, dict) else wanted


def _after(name: str, path: Pattern) -> Pattern | None:
    """The rest of the path after it matches this key, or None. A key that contains dots need not be quoted."""
    glob = ""
    for count, step in enumerate(path, 1):
        if isinstance(step, Item):
            break
        glob = f"{glob}.{step}" if glob else step
        if name == glob or fnmatchcase(name, glob):
            return path[count:]
    return None


def _carry_items(wanted: Any, live: Any, glob: str, rest: Pattern, schema: Schema) -> Any:
    given, present = (value if isinstance(value, list) else [] for value in (wanted, live))
    labels = item_labels(present, given, schema) or ([*map(str, range(len(side)))] for side in (present, given))
    live_labels, wanted_labels = labels
    old = dict(zip(live_labels, present, strict=True))
    result = []
    for index, (label, item) in enumerate(zip(wanted_labels, given, strict=True)):
        # An item that Git adds has no live value to keep.
        if (fnmatchcase(label, glob) or glob == str(index)) and (label in old or not rest):
            item = _carry(item, old.get(label, _ABSENT), rest, schema.item)
        result.append(item)
    if not rest:
        result += [item for label, item in old.items() if label not in wanted_labels and fnmatchcase(label, glob)]
    result = [item for item in result if item is not _ABSENT]
    return result if result or isinstance(wanted, list) else wanted
