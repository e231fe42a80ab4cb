"""Predicts the result of a server-side apply from the live object and its `managedFields`."""

from __future__ import annotations

from collections import Counter
from typing import Any

from gitops.model import Manifest, mappings
from gitops.reconcile.diff.managed_fields import FieldSet, element_key, entries_of, fields_of, is_ours, key_names
from gitops.reconcile.schema.canonical import canonical
from gitops.reconcile.schema.cleanup import item_key
from gitops.reconcile.schema.kinds import Schema

_REMOVED = object()
_Key = tuple[bytes, int | None]  # A list item's key, and its position if other items have that key too.


def merged(live: Manifest, manifest: Manifest, schema: Schema, entries: list[Manifest] | None = None) -> Manifest:
    """The object after the apply, before server defaults. `entries` overrides its `managedFields`."""
    entries = entries_of(live) if entries is None else entries
    ours = fields_of(filter(is_ours, entries))
    theirs = fields_of(entry for entry in entries if not is_ours(entry))
    # Nobody manages the name, the UID and the like, so `metadata` must never be removed as a whole.
    theirs = {"f:metadata": {".": {}}, **theirs}
    result: Manifest = _merge(live, manifest, schema, ours, theirs)
    return result


def predicted(live: Manifest, manifest: Manifest, schema: Schema, entries: list[Manifest] | None) -> Manifest:
    result = merged(live, manifest, schema, entries)
    if (result["apiVersion"], result["kind"]) == ("v1", "Service") and isinstance(result.get("spec"), dict):
        result["spec"] = _with_allocations(result["spec"], live["spec"])
    stored: Manifest = canonical(result, schema, defaults=True)
    return stored


def _with_allocations(spec: Manifest, old: Manifest) -> Manifest:
    """A Service keeps its allocated addresses and ports for as long as its type uses them."""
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


def _by_key(items: list[Any], names: tuple[str, ...], schema: Schema) -> dict[_Key, Any]:
    keys = [item_key(item, names, schema) for item in items]
    repeated = {key for key, count in Counter(keys).items() if count > 1}
    return {
        (key, index if key in repeated else None): item
        for index, (key, item) in enumerate(zip(keys, items, strict=True))
    }


def _merge(live: Any, wanted: Any, schema: Schema, ours: FieldSet, theirs: FieldSet) -> Any:
    if isinstance(live, dict) and isinstance(wanted, dict) and not schema.is_atomic_map:
        result = {}
        for name, value in live.items():
            key = f"f:{name}"
            if wanted.get(name) is not None:
                value = _merge(value, wanted[name], schema.field(name), ours.get(key, {}), theirs.get(key, {}))
            elif name in wanted and not isinstance(value, dict | list):
                value = None
            elif key in ours:
                value = _remainder(value, ours[key], theirs.get(key))
            if value is not _REMOVED:
                result[name] = value
        return result | {name: value for name, value in wanted.items() if name not in result}
    if isinstance(live, list) and isinstance(wanted, list):
        names = schema.keys or key_names(ours) or key_names(theirs)
        if names or schema.list_type == "set":
            old, new = _by_key(live, names, schema), _by_key(wanted, names, schema)
            # Items that share a key cannot be paired, so Git's replace them.
            given = {key for key, _ in new}
            old = {key: item for key, item in old.items() if key[0] not in given or (key in new and key[1] is None)}
            return _merge_items(old, new, schema, ours, theirs)
    return wanted


def _merge_items(old: dict[_Key, Any], new: dict[_Key, Any], schema: Schema, ours: FieldSet, theirs: FieldSet) -> Any:
    """Git's items come in Git's order. Each other item stays after the last of Git's that was still in order."""
    shared = [key for key in new if key in old]
    others: dict[_Key | None, list[Any]] = {}
    anchor = None
    for key, item in old.items():
        if key not in new:
            if (kept := _item_remainder(item, ours, theirs)) is not _REMOVED:
                others.setdefault(anchor, []).append(kept)
        elif shared and key == shared[0]:
            anchor = shared.pop(0)
    result = list(others.get(None, ()))
    for key, item in new.items():
        if key in old:
            our_fields, their_fields = (owned.get(element_key(old[key], owned) or "", {}) for owned in (ours, theirs))
            item = _merge(old[key], item, schema.item, our_fields, their_fields)
        result += [item, *others.get(key, ())]
    return result


def _item_remainder(item: Any, ours: FieldSet, theirs: FieldSet) -> Any:
    key = element_key(item, ours)
    if key is None:
        return item
    their_fields = theirs.get(element_key(item, theirs) or "")
    # A manager that changed one field of our item does not own the item, and cannot keep it.
    if their_fields and "." not in their_fields and (not ours[key] or "." in ours[key]):
        return _REMOVED
    if their_fields is None and ours[key] and "." not in ours[key]:
        their_fields = {".": {}}
    return _remainder(item, ours[key], their_fields)


def _remainder(value: Any, ours: FieldSet, theirs: FieldSet | None) -> Any:
    """What remains of a value that we no longer send: the parts that another manager owns."""
    if theirs is None:
        return _REMOVED
    if isinstance(value, dict):
        fields = {
            name: _remainder(child, ours[key], theirs.get(key)) if (key := f"f:{name}") in ours else child
            for name, child in value.items()
        }
        return {name: child for name, child in fields.items() if child is not _REMOVED}
    if isinstance(value, list):
        return [kept for item in value if (kept := _item_remainder(item, ours, theirs)) is not _REMOVED]
    return value
