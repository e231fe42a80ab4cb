"""What must hold of any manifest before the rest of the product may rely on its shape."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator
from typing import Any

from gitops.core import hooks, marks
from gitops.core.fieldpath import Steps, leaves, show
from gitops.core.masking import is_secret
from gitops.core.wording import suggestion
from gitops.model import Manifest, dig
from gitops.sources.clean import SERVER_METADATA
from gitops.sources.recognise import API_VERSION

Faults = Iterator[tuple[Steps, str]]

DNS_LABEL = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_KIND = re.compile(r"[A-Za-z][A-Za-z0-9-]*")
_METADATA = {"name", "generateName", "namespace", "labels", "annotations", "ownerReferences", "finalizers"}
_SECRET_FIELDS = {"apiVersion", "kind", "metadata", "type", "immutable", "data", "stringData", "status"}
_SECRET_KEY = re.compile(r"[A-Za-z0-9._-]+")
_NAME = re.compile(r"(?!\.\.?$)[^/%\x00-\x1f\x7f]+")


def faults_of(manifest: Manifest) -> Faults:
    """No message quotes a value that could be a Secret's."""
    if not _matches(API_VERSION, manifest["apiVersion"]):
        yield ("apiVersion",), "apiVersion must be a version such as v1, or a group and version such as apps/v1"
    if not _matches(_KIND, manifest["kind"]):
        yield ("kind",), "kind must be a word such as Deployment"
    if dig(manifest, "sops", "mac"):
        yield ("sops",), "SOPS encrypts a whole file, and this ciphertext is only a part of one"
        return
    meta = manifest.get("metadata")
    if not isinstance(meta, dict):
        yield ("metadata",), "metadata must be a mapping with a name in it"
        return
    yield from _name_faults(meta)
    for section in ("labels", "annotations"):
        if section in meta:
            yield from _string_map_faults(meta[section], ("metadata", section))
    if isinstance(meta.get("annotations"), dict):
        yield from _annotation_faults(meta["annotations"])
    if not isinstance(meta.get("finalizers") or [], list):
        yield ("metadata", "finalizers"), "metadata.finalizers must be a list"
    if meta.get("ownerReferences") is not None:
        yield from _owner_faults(meta["ownerReferences"])
    if is_secret(manifest):
        yield from _secret_faults(manifest)


def _matches(pattern: re.Pattern[str], value: Any) -> bool:
    return isinstance(value, str) and pattern.fullmatch(value) is not None


def _name_faults(meta: Manifest) -> Faults:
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


def _string_map_faults(value: Any, steps: Steps) -> Faults:
    if isinstance(value, dict):
        for key, text in value.items():
            if text is not None and not isinstance(text, str):
                yield (*steps, key), f"{show((*steps, key))} must be a string. Put it in quotes"
    elif value is not None:
        yield steps, f"{show(steps)} must be a mapping"


def _annotation_faults(annotations: Manifest) -> Faults:
    """A misspelt `gitops/prune: keep` would otherwise cost the object that it was meant to save."""
    for key, value in annotations.items():
        steps = ("metadata", "annotations", key)
        if key in hooks.WORDS:
            for word in set(hooks.words_of(annotations, key)) - {*hooks.WORDS[key], "crd-install"}:
                yield steps, f"{word} is not a hook.{suggestion(word, hooks.WORDS[key])}"
        elif key in (hooks.WAVE, hooks.WEIGHT) and not re.fullmatch(r"\s*([-+]?\d{1,18})?\s*", str(value or "")):
            yield steps, f"the annotation {key} must be a whole number"
        elif key.startswith("gitops/") and key not in marks.BOOKKEEPING:
            if key not in marks.ANNOTATION_VALUES:
                yield steps, f"the annotation {key} is unknown.{suggestion(key, marks.ANNOTATION_VALUES)}"
            elif (allowed := marks.ANNOTATION_VALUES[key]) and isinstance(value, str | None) and value not in allowed:
                yield steps, f"the annotation {key} must be {' or '.join(allowed)}"


def _owner_faults(references: Any) -> Faults:
    steps = ("metadata", "ownerReferences")
    if not isinstance(references, list):
        yield steps, "metadata.ownerReferences must be a list"
        return
    for index, reference in enumerate(references):
        wanted = (("apiVersion", API_VERSION), ("kind", _KIND), ("name", _NAME))
        if not all(_matches(pattern, dig(reference, key)) for key, pattern in wanted):
            yield (*steps, index), "an owner reference needs an apiVersion, a kind and a name"
        elif not isinstance(reference.get("uid"), str | None):
            yield (*steps, index), "the uid of an owner reference must be a string, or left out"


def _secret_faults(manifest: Manifest) -> Faults:
    for key in manifest.keys() - _SECRET_FIELDS:
        # Values under any other key would escape masking.
        near = suggestion(key, ("data", "stringData", "type", "immutable"))
        yield (
            (key,),
            f"a Secret has no field {key}.{near}" if near else "a Secret has no such field. Is it indented right?",
        )
    for key in manifest["metadata"].keys() - SERVER_METADATA - _METADATA:
        yield ("metadata", key), "a Secret's metadata has no such field. Is it indented right?"
    for part in ("data", "stringData"):
        # With no space after its colon, a value reads as part of its key.
        if isinstance(manifest.get(part), dict) and not all(map(_SECRET_KEY.fullmatch, manifest[part])):
            yield (part,), f"a key under {part} may hold only letters, digits, -, _ and . Does a colon lack its space?"
            return
    if any(
        str(text).startswith("ENC[AES256_GCM,") for text in leaves([manifest.get("data"), manifest.get("stringData")])
    ):
        yield (), "this Secret holds SOPS ciphertext, and has lost the sops section that would decrypt it"
        return
    yield from _string_map_faults(manifest.get("stringData"), ("stringData",))
    yield from _string_map_faults(manifest.get("data"), ("data",))
    for key, text in manifest["data"].items() if isinstance(manifest.get("data"), dict) else ():
        if isinstance(text, str):
            try:
                base64.b64decode(re.sub(r"[\r\n]", "", text), validate=True)
            except ValueError:
                yield ("data", key), f"{show(('data', key))} is not base64. Plain text goes under stringData"
