"""What the API server would reject, found without one: unknown fields, wrong types and changes to immutable fields.

No message quotes a value, because it may be secret.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

from gitops.core.fieldpath import Steps, show, value_at
from gitops.core.wording import nearest, suggestion
from gitops.model import CONFIG_MAP, CRD, PVC, SECRET, SERVICE, GroupKind, Manifest, group_of, same
from gitops.reconcile.schema.canonical import QUANTITY
from gitops.reconcile.schema.defaults import RBAC
from gitops.reconcile.schema.kinds import ANY, Schema, builtin_table

_TYPES = {
    "array": "a list",
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "object": "a mapping",
    "string": "a string",
}
_FIELD_NAME = re.compile(r"[a-z][A-Za-z0-9]*")
_QUANTITY = r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+|[KMGTPE]i|[numkMGTPE])?\s*$"

_IMMUTABLE: dict[GroupKind, str] = {
    ("apps", "DaemonSet"): "spec.selector",
    ("apps", "Deployment"): "spec.selector",
    ("apps", "ReplicaSet"): "spec.selector",
    ("apps", "StatefulSet"): "spec.selector spec.serviceName spec.volumeClaimTemplates spec.podManagementPolicy",
    ("batch", "Job"): "spec.template spec.completions spec.completionMode spec.podFailurePolicy spec.successPolicy",
    ("networking.k8s.io", "IngressClass"): "spec.controller",
    ("node.k8s.io", "RuntimeClass"): "handler",
    ("scheduling.k8s.io", "PriorityClass"): "value preemptionPolicy",
    ("storage.k8s.io", "StorageClass"): "provisioner parameters reclaimPolicy volumeBindingMode",
    (RBAC, "ClusterRoleBinding"): "roleRef",
    (RBAC, "RoleBinding"): "roleRef",
    CRD: "spec.scope spec.names.kind",
    PVC: "spec.accessModes spec.volumeMode spec.selector spec.dataSource",
    SECRET: "type",
}
# These can be set later, and are immutable from then on.
_ONCE_SET: dict[GroupKind, str] = {
    PVC: "spec.storageClassName spec.volumeName",
    SERVICE: "spec.clusterIP spec.loadBalancerClass",
}


def immutable_changes(before: Manifest, after: Manifest) -> tuple[str, ...]:
    """Both manifests must have their defaults filled in."""
    kind = (group_of(after["apiVersion"]), after["kind"])
    fixed = _IMMUTABLE.get(kind, "").split()
    if kind in (CONFIG_MAP, SECRET) and before.get("immutable"):
        fixed += ["data", "binaryData", "immutable"]
    for path in _ONCE_SET.get(kind, "").split():
        old, new = _at(before, path), _at(after, path)
        is_external = "ExternalName" in (_at(before, "spec.type"), _at(after, "spec.type"))
        if (old is not None and new is not None) or ("None" in (old, new) and not is_external):
            fixed.append(path)
    return tuple(path for path in fixed if not same(_at(before, path), _at(after, path)))


def _at(manifest: Manifest, path: str) -> object:
    return value_at(manifest, tuple(path.split(".")))


def schema_errors(manifest: Manifest, schema: Schema) -> Iterator[tuple[Steps, str]]:
    for error in _validator(schema).iter_errors(manifest):
        steps, at = _located(manifest, schema, error.instance_path)
        kind, path = error.kind, show(steps)
        match error.schema_path[-1]:
            case "additionalProperties":
                for name in kind.unexpected:
                    yield (*steps, name), f"there is no field {show((*steps, name))}.{suggestion(name, at.properties)}"
            case "type":
                wanted = " or ".join(_TYPES[name] for name in kind.types if name != "null")
                needs_quotes = wanted == "a string" and isinstance(error.instance, int | float)
                yield steps, f"{path} must be {wanted}.{' Put it in quotes.' if needs_quotes else ''}"
            case "required":
                yield steps, f"{show((*steps, kind.property))} is required."
            case "enum":
                options = ", ".join(str(option) for option in kind.options if option is not None)
                yield steps, f"{path} must be one of {options}."
            case _:
                yield steps, f"{path} must be a quantity, such as 500m or 128Mi."


def may_be_newer(steps: Steps, message: str) -> bool:
    """Whether an unknown field is neither a known one in the wrong place, nor a slip of the keyboard away from one."""
    if not message.startswith("there is no field") or len(steps) < 2:
        return False
    name = str(steps[-1])
    return bool(_FIELD_NAME.fullmatch(name)) and not nearest(name, _builtin_fields(), cutoff=0.85)


@cache
def _builtin_fields() -> set[str]:
    return {name for each in builtin_table()["types"].values() for name in each.get("properties", ())}


@lru_cache(maxsize=256)
def _validator(schema: Schema) -> Any:
    from jsonschema_rs import Draft7Validator

    definitions: dict[str, Any] = {}
    root = _schema(schema, definitions)
    if "properties" in root:
        meta = _subschema(schema.field("metadata"), definitions)
        root["properties"] |= {"apiVersion": {}, "kind": {}, "metadata": meta}
    return Draft7Validator({**root, "definitions": definitions})


def _subschema(schema: Schema, definitions: dict[str, Any]) -> Manifest:
    if not (schema.builtin and schema.name):
        return _schema(schema, definitions)
    if schema.name not in definitions:
        definitions[schema.name] = {}  # Some types are recursive.
        definitions[schema.name] = _schema(schema, definitions)
    return {"$ref": f"#/definitions/{schema.name}"}


def _schema(schema: Schema, definitions: dict[str, Any]) -> Manifest:
    """Only the keywords chosen here reach the validator. A CRD's own `$ref` or `pattern` is untrusted input."""
    raw = schema.raw
    if schema.name == QUANTITY:
        return {"type": ["string", "number", "null"], "pattern": _QUANTITY}
    if schema.name == "util.intstr.IntOrString" or raw.get("x-kubernetes-int-or-string"):
        return {"type": ["string", "integer", "null"]}
    if schema is ANY or not isinstance(raw.get("type"), str) or raw["type"] not in _TYPES:
        return {}
    result: Manifest = {"type": [raw["type"], "null"]}
    if isinstance(raw.get("enum"), list):
        result["enum"] = [*raw["enum"], None]
    if raw["type"] == "array":
        result["items"] = _subschema(schema.item, definitions)
    elif "additionalProperties" in raw and not schema.properties:
        result["additionalProperties"] = _subschema(schema.field(""), definitions)
    elif schema.properties:
        is_open = raw.get("x-kubernetes-preserve-unknown-fields") or raw.get("x-kubernetes-embedded-resource")
        fields = {name: _subschema(schema.field(name), definitions) for name in schema.properties}
        # The built-in table omits `status`, but templates often have an empty one. A CRD barely describes `metadata`.
        loose: Manifest = {"status": {}} if schema.builtin else {"metadata": {}} if "metadata" in fields else {}
        required = raw["required"] if isinstance(raw.get("required"), list) else ()
        result["properties"] = fields | loose
        result["additionalProperties"] = bool(is_open or raw.get("additionalProperties"))
        result["required"] = [name for name in fields if name in required and "default" not in schema.field(name).raw]
    return result


def _located(value: Any, schema: Schema, path: list[str | int]) -> tuple[Steps, Schema]:
    """The path and schema of an error. The validator reports a key that consists of digits as a number."""
    steps: list[str | int] = []
    for step in path:
        if isinstance(value, dict):
            steps.append(str(step))
            value, schema = value.get(str(step)), schema.field(str(step))
        elif isinstance(value, list):
            steps.append(int(step))
            value, schema = value[int(step)], schema.item
    return tuple(steps), schema
