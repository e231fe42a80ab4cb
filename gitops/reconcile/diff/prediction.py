"""Server-side apply, worked out locally from the live object and its `managedFields`."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from gitops.model import Manifest, encode, mappings
from gitops.reconcile.diff.managed_fields import FieldSet, element_key, entries_of, fields_of, is_ours, key_names
from gitops.reconcile.schema.canonical import canonical
from gitops.reconcile.schema.shape import Schema

_REMOVED = object()


def merged(live: Manifest, manifest: Manifest, shape: Schema, entries: list[Manifest] | None = None) -> Manifest:
    """The object after the apply, before the server's defaults. `entries` stands in for its `managedFields`."""
    entries = entries_of(live) if entries is None else entries
    ours = fields_of(filter(is_ours, entries))
    theirs = fields_of(entry for entry in entries if not is_ours(entry))
    # Nobody manages the name, the UID and the like, and they stay whatever else goes.
    theirs = {"f:metadata": {".": {}}, **theirs}
    result: Manifest = _merge(live, manifest, shape, ours, theirs)
    return result


def predicted(live: Manifest, manifest: Manifest, shape: Schema, entries: list[Manifest] | None) -> Manifest:
    result = merged(live, manifest, shape, entries)
    if (result["apiVersion"], result["kind"]) == ("v1", "Service") and isinstance(result.get("spec"), dict):
        result["spec"] = _with_allocations(result["spec"], live["spec"])
    stored: Manifest = canonical(result, shape, defaults=True)
    return stored


def _with_allocations(spec: Manifest, old: Manifest) -> Manifest:
    """A Service keeps the addresses and ports that it was given for as long as its type has use for them."""
    kind = spec.get("type") or "ClusterIP"
    uses = {
        **dict.fromkeys(("clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"), kind != "ExternalName"),
        "internalTrafficPolicy": kind != "ExternalName",
        "externalTrafficPolicy": kind in ("NodePort", "LoadBalancer") or bool(spec.get("externalIPs")),
        "allocateLoadBalancerNodePorts": kind == "LoadBalancer",
        "healthCheckNodePort": kind == "LoadBalancer" and spec.get("externalTrafficPolicy") == "Local",
    }
    result = {name: value for name, value in spec.items() if uses.get(name, True) or value != old.get(name)}
    for name in ("clusterIP", "clusterIPs", "healthCheckNodePort"):
        if name.startswith("clusterIP") and old.get("clusterIP") == "None" and not spec.get("clusterIP"):
            result.pop(name, None)
        elif uses[name] and not result.get(name) and name in old:
            result[name] = old[name]
    node_ports = {port.get("name"): port.get("nodePort") for port in old.get("ports", ())}
    if isinstance(spec.get("ports"), list):
        result["ports"] = [dict(port) for port in mappings(spec["ports"])]
        for port in result["ports"]:
            if kind in ("NodePort", "LoadBalancer"):
                port["nodePort"] = port.get("nodePort") or node_ports.get(port.get("name"))
            elif port.get("nodePort") in node_ports.values():
                port.pop("nodePort", None)
    return result


def _item_identity(shape: Schema, names: tuple[str, ...]) -> Callable[[Any], Hashable]:
    """How the items of a keyed list, or of a set, are told apart."""
    defaults = [shape.item.field(name).raw.get("default") for name in names]

    def identity(item: Any) -> Hashable:
        if not names or not isinstance(item, dict):
            return encode(item)
        return encode([item.get(name) or default for name, default in zip(names, defaults, strict=True)])

    return identity


def _merge(live: Any, wanted: Any, shape: Schema, ours: FieldSet, theirs: FieldSet) -> Any:
    if isinstance(live, dict) and isinstance(wanted, dict) and not shape.is_atomic_map:
        result = {}
        for name, value in live.items():
            key = f"f:{name}"
            if wanted.get(name) is not None:
                value = _merge(value, wanted[name], shape.field(name), ours.get(key, {}), theirs.get(key, {}))
            elif name in wanted and not isinstance(value, dict | list):
                value = None
            elif key in ours:
                value = _release(value, ours[key], theirs.get(key))
            if value is not _REMOVED:
                result[name] = value
        return result | {name: value for name, value in wanted.items() if name not in result}
    if isinstance(live, list) and isinstance(wanted, list):
        names = shape.keys or key_names(ours) or key_names(theirs)
        if names or shape.list_type == "set":
            return _merge_items(live, wanted, shape, _item_identity(shape, names), ours, theirs)
    return wanted


def _merge_items(
    live: list[Any],
    wanted: list[Any],
    shape: Schema,
    identity: Callable[[Any], Hashable],
    ours: FieldSet,
    theirs: FieldSet,
) -> list[Any]:
    """Git's items come in Git's order. Others stay after the last of Git's items that was still in order."""
    old = {identity(item): item for item in live}
    new = {identity(item): item for item in wanted}
    shared = [key for key in new if key in old]
    strangers: dict[Hashable, list[Any]] = {}
    anchor: Hashable = None
    for key, item in old.items():
        if key not in new:
            if (kept := _release_item(item, ours, theirs)) is not _REMOVED:
                strangers.setdefault(anchor, []).append(kept)
        elif shared and key == shared[0]:
            anchor = shared.pop(0)
    result = list(strangers.get(None, ()))
    for key, item in new.items():
        if key in old:
            our_part, their_part = (owned.get(element_key(old[key], owned) or "", {}) for owned in (ours, theirs))
            item = _merge(old[key], item, shape.item, our_part, their_part)
        result += [item, *strangers.get(key, ())]
    return result


def _release_item(item: Any, ours: FieldSet, theirs: FieldSet) -> Any:
    key = element_key(item, ours)
    if key is None:
        return item
    their_part = theirs.get(element_key(item, theirs) or "")
    # A manager that changed one field of our item does not own the item, and cannot keep it.
    if their_part and "." not in their_part and (not ours[key] or "." in ours[key]):
        return _REMOVED
    if their_part is None and ours[key] and "." not in ours[key]:
        their_part = {".": {}}
    return _release(item, ours[key], their_part)


def _release(value: Any, ours: FieldSet, theirs: FieldSet | None) -> Any:
    """What is left of a value that we no longer send: the parts that someone else owns."""
    if theirs is None:
        return _REMOVED
    if isinstance(value, dict):
        parts = {
            name: _release(part, ours[key], theirs.get(key)) if (key := f"f:{name}") in ours else part
            for name, part in value.items()
        }
        return {name: part for name, part in parts.items() if part is not _REMOVED}
    if isinstance(value, list):
        return [kept for item in value if (kept := _release_item(item, ours, theirs)) is not _REMOVED]
    return value
