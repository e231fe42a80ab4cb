"""Validates the fields of a manifest that later stages rely on, and drops those that only a server may set."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator
from typing import Any

from gitops.core import hooks, metadata
from gitops.core.fieldpath import Steps, leaves, show
from gitops.core.masking import is_secret
from gitops.core.wording import suggestion
from gitops.model import Manifest, dig
from gitops.sources.ciphertext import CIPHER, LOST_SECTION

_Errors = Iterator[tuple[Steps, str]]

DNS_LABEL = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_API_VERSION = re.compile(r"([a-z0-9]([a-z0-9.-]*[a-z0-9])?/)?[a-z]([a-z0-9-]*[a-z0-9])?")
_KIND = re.compile(r"[A-Za-z][A-Za-z0-9-]*")
_METADATA = {"name", "generateName", "namespace", "labels", "annotations", "ownerReferences", "finalizers"}
_SECRET_FIELDS = {"apiVersion", "kind", "metadata", "type", "immutable", "data", "stringData", "status"}
_SECRET_KEY = re.compile(r"[A-Za-z0-9._-]+")
_NAME = re.compile(r"(?!\.\.?$)[^/%\x00-\x1f\x7f]+")
_LIFECYCLE_METADATA = {"creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"}
_SERVER_METADATA = {"uid", "resourceVersion", "generation", "managedFields", "selfLink", *_LIFECYCLE_METADATA}
_DROPPED_ANNOTATIONS = {
    *metadata.BOOKKEEPING,
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
}
_JOB_UID_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid")


def validate(manifest: Manifest) -> _Errors:
    """Yields the field path and message of each error. No message quotes a value that could be a Secret's."""
    if not _matches(_API_VERSION, manifest["apiVersion"]):
        yield ("apiVersion",), "apiVersion must be a version such as v1, or a group and version such as apps/v1"
    if not _matches(_KIND, manifest["kind"]):
        yield ("kind",), "kind must be a word such as Deployment"
    if dig(manifest, "sops", "mac"):
        yield ("sops",), "SOPS encrypts a whole file, but this ciphertext is only part of a file"
        return
    meta = manifest.get("metadata")
    if not isinstance(meta, dict):
        yield ("metadata",), "metadata must be a mapping with a name in it"
        return
    yield from _name_errors(meta)
    for section in ("labels", "annotations"):
        if section in meta:
            yield from _string_map_errors(meta[section], ("metadata", section))
    if isinstance(meta.get("annotations"), dict):
        yield from _annotation_errors(meta["annotations"])
    if not isinstance(meta.get("finalizers") or [], list):
        yield ("metadata", "finalizers"), "metadata.finalizers must be a list"
    if meta.get("ownerReferences") is not None:
        yield from _owner_errors(meta["ownerReferences"])
    if is_secret(manifest):
        yield from _secret_errors(manifest)


def _matches(pattern: re.Pattern[str], value: Any) -> bool:
    return isinstance(value, str) and pattern.fullmatch(value) is not None


def _name_errors(meta: Manifest) -> _Errors:
    name, namespace = meta.get("name"), meta.get("namespace")
    if name is None or name == "":
        hint = ". With generateName alone, a later run could not find the object" if "generateName" in meta else ""
        yield ("metadata", "name"), f"metadata.name is missing{hint}"
    elif not isinstance(name, str):
        yield ("metadata", "name"), "metadata.name must be a string. Put it in quotes"
    elif not _NAME.fullmatch(name):
        yield ("metadata", "name"), "metadata.name may not be . or .., or hold /, % or control characters"
    if namespace is not None and not isinstance(namespace, str):
        yield ("metadata", "namespace"), "metadata.namespace must be a string. Put it in quotes"
    elif namespace and not DNS_LABEL.fullmatch(namespace):
        yield ("metadata", "namespace"), "metadata.namespace must be at most 63 lower-case letters, digits and dashes"


def _string_map_errors(value: Any, steps: Steps) -> _Errors:
    if isinstance(value, dict):
        for key, text in value.items():
            if text is not None and not isinstance(text, str):
                yield (*steps, key), f"{show((*steps, key))} must be a string. Put it in quotes"
    elif value is not None:
        yield steps, f"{show(steps)} must be a mapping"


def _annotation_errors(annotations: Manifest) -> _Errors:
    """Unknown annotations are errors, because a misspelt `gitops/prune: keep` would let the object be pruned."""
    for key, value in annotations.items():
        steps = ("metadata", "annotations", key)
        if key in hooks.WORDS:
            for word in set(hooks.words_of(annotations, key)) - {*hooks.WORDS[key], "crd-install"}:
                yield steps, f"{word} is not a hook.{suggestion(word, hooks.WORDS[key])}"
        elif key == hooks.WAVE and not re.fullmatch(r"\s*([-+]?\d{1,18})?\s*", str(value or "")):
            yield steps, f"the annotation {key} must be a whole number"
        elif key.startswith("gitops/") and key not in metadata.BOOKKEEPING:
            if key not in metadata.ANNOTATION_VALUES:
                yield steps, f"the annotation {key} is unknown.{suggestion(key, metadata.ANNOTATION_VALUES)}"
            elif (
                (allowed := metadata.ANNOTATION_VALUES[key]) and isinstance(value, str | None) and value not in allowed
            ):
                yield steps, f"the annotation {key} must be {' or '.join(allowed)}"


def _owner_errors(references: Any) -> _Errors:
    steps = ("metadata", "ownerReferences")
    if not isinstance(references, list):
        yield steps, "metadata.ownerReferences must be a list"
        return
    for index, reference in enumerate(references):
        wanted = (("apiVersion", _API_VERSION), ("kind", _KIND), ("name", _NAME))
        if not all(_matches(pattern, dig(reference, key)) for key, pattern in wanted):
            yield (*steps, index), "an owner reference needs an apiVersion, a kind and a name"
        elif not isinstance(reference.get("uid"), str | None):
            yield (*steps, index), "the uid of an owner reference must be a string, or left out"


def _secret_errors(manifest: Manifest) -> _Errors:
    for key in manifest.keys() - _SECRET_FIELDS:
        # Values under any other key would escape masking.
        if hint := suggestion(key, ("data", "stringData", "type", "immutable")):
            yield (key,), f"a Secret has no field {key}.{hint}"
        else:
            yield (key,), "a Secret has no such field. Is it indented right?"
    for key in manifest["metadata"].keys() - _SERVER_METADATA - _METADATA:
        yield ("metadata", key), "a Secret's metadata has no such field. Is it indented right?"
    data, string_data = manifest.get("data"), manifest.get("stringData")
    for name, values in (("data", data), ("stringData", string_data)):
        # With no space after the colon, a value is parsed as part of its key.
        if isinstance(values, dict) and not all(map(_SECRET_KEY.fullmatch, values)):
            yield (name,), f"a key under {name} may hold only letters, digits, -, _ and . Does a colon lack its space?"
            return
    if any(str(text).startswith(CIPHER) for text in leaves([data, string_data])):
        yield (), f"this Secret {LOST_SECTION}"
        return
    yield from _string_map_errors(string_data, ("stringData",))
    yield from _string_map_errors(data, ("data",))
    if not isinstance(data, dict):
        return
    for key, text in data.items():
        if isinstance(text, str):
            try:
                base64.b64decode(re.sub(r"[\r\n]", "", text), validate=True)
            except ValueError:
                yield ("data", key), f"{show(('data', key))} is not base64. Plain text goes under stringData"


def normalise(manifest: Manifest) -> Manifest:
    """Takes a valid manifest, and drops server-set fields so that an object exported from a cluster can be applied."""
    given = manifest["metadata"]
    meta = {key: value for key, value in given.items() if value is not None and key not in _SERVER_METADATA}
    for section in ("labels", "annotations"):
        if section in meta:
            meta[section] = {key: text or "" for key, text in meta[section].items() if key not in _DROPPED_ANNOTATIONS}
            if not meta[section]:
                del meta[section]
    result = {**manifest, "metadata": meta}
    result.pop("status", None)
    if is_secret(result):
        _fold_string_data(result)
    if given.get("uid") and isinstance(result.get("spec"), dict):
        _drop_allocations(result)
    if result["kind"] == "Service" and isinstance(ports := dig(result, "spec", "ports"), list):
        result["spec"] = {**result["spec"], "ports": [_without_empty_node_port(port) for port in ports]}
    return result


def _without_empty_node_port(port: Any) -> Any:
    """Charts write `nodePort: null`, which would make the server allocate a new port on every apply."""
    return _without(port, "nodePort") if dig(port, "port") and not port.get("nodePort") else port


def _fold_string_data(secret: Manifest) -> None:
    """Moves `stringData` into `data`. If the server did it, a key removed from `stringData` would stay in `data`."""
    data = {key: base64.b64decode(text or "") for key, text in (secret.pop("data", None) or {}).items()}
    data |= {key: (text or "").encode() for key, text in (secret.pop("stringData", None) or {}).items()}
    if data:
        secret["data"] = {key: base64.b64encode(value).decode() for key, value in data.items()}


def _drop_allocations(exported: Manifest) -> None:
    """Drops cluster IPs and Job selectors. Another cluster rejects them, and the original one keeps them anyway."""
    spec = exported["spec"]
    kind = (exported["apiVersion"], exported["kind"])
    if kind == ("v1", "Service") and spec.get("clusterIP") != "None":
        exported["spec"] = _without(spec, "clusterIP", "clusterIPs")
    elif kind == ("batch/v1", "Job") and not spec.get("manualSelector"):
        exported["spec"] = spec = _without(spec, "selector")
        if "labels" in exported["metadata"]:
            exported["metadata"]["labels"] = _without(exported["metadata"]["labels"], *_JOB_UID_LABELS)
        if isinstance(labels := dig(spec, "template", "metadata", "labels"), dict):
            meta = {**spec["template"]["metadata"], "labels": _without(labels, *_JOB_UID_LABELS)}
            spec["template"] = {**spec["template"], "metadata": meta}


def _without(mapping: Manifest, *keys: str) -> Manifest:
    return {key: value for key, value in mapping.items() if key not in keys}
