"""Finds the manifests among a file's documents.

A manifest that is mistaken for some other YAML would be pruned, so a document that is nearly a manifest is an error.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from msgspec import Struct

from gitops.core import hooks
from gitops.core.fieldpath import Steps, show
from gitops.core.reasons import WarningReason
from gitops.errors import Problem
from gitops.model import Document, Location, Manifest, Notice, dig, group_of, mappings
from gitops.sources import limits
from gitops.sources.ciphertext import LOST_SECTION, may_hold_ciphertext, stray_ciphertext
from gitops.sources.parse import excess_aliased, parse
from gitops.sources.validation import normalise, validate
from gitops.sources.yaml_reader import Parsed

_USUAL_API_VERSION = re.compile(r"([a-z0-9.-]+/)?v\d+((alpha|beta)\d+)?")
_DEPLOYER_GROUP = re.compile(rb"(toolkit\.fluxcd|argoproj|fluxcd\.controlplane)\.io/v")
_DEPLOYER_KIND = re.compile(rb"""kind["']?: *["']?(Kustomization|HelmRelease|ResourceSet|Application(Set)?)\b""")
_BODY_KEYS = frozenset({"spec", "data", "stringData", "rules", "roleRef", "subjects", "webhooks", "items"})

# API groups of config files that look like manifests, but that no cluster serves.
_CLI_GROUPS = {"skaffold", "backstage.io", "eksctl.io", "k3d.io", "ctlptl.dev", "kind.x-k8s.io", "kpt.dev"}
_COMPONENT_GROUPS = {f"{name}.config.k8s.io" for name in ("apiserver", "kubelet", "kubeproxy", "kubescheduler")}
_TOOL_GROUPS = {"audit.k8s.io", "kubeadm.k8s.io", *_CLI_GROUPS, *_COMPONENT_GROUPS}


class FileContents(Struct):
    documents: list[Document] = []
    problems: list[Problem] = []
    warnings: list[Notice] = []
    skipped: bool = False  # The file is not empty, and clearly holds no manifest.
    is_encrypted: bool = False  # The file holds manifests that are encrypted with SOPS.
    excess_aliased: int = 0  # Counts towards the limit for the whole source.
    lookups: list[tuple[str, str, str, str]] = []  # What a chart asked for: API version, kind, namespace and name.


def merge_contents(files: Iterable[FileContents]) -> FileContents:
    merged = FileContents()
    for contents in files:
        merged.documents += contents.documents
        merged.problems += contents.problems
        merged.warnings += contents.warnings
    return merged


def read_output(files: Iterable[tuple[str, bytes]]) -> FileContents:
    """Reads a renderer's output. Its line numbers match no source file, so everything is located at line 1."""
    output = FileContents()
    for name, data in files:
        contents, location = read_manifests(name, data), Location(name, 1)
        output.documents += [Document(manifest, location) for manifest, _ in contents.documents]
        errors = [(problem.reason, f"as rendered, {problem.message}") for problem in contents.problems]
        if contents.is_encrypted:
            errors.append(("InvalidManifest", "it renders to ciphertext, which is never applied"))
        output.problems += [Problem(reason, message, location) for reason, message in errors]
    return output


def unchecked_documents(file: str, data: bytes) -> list[Document]:
    """Returns the unencrypted manifests in a file, without validating them."""
    return [
        Document(value, Location(file, parsed.line))
        for parsed in parse(data)[0]
        for value in mappings(parsed.value) or [parsed.value]
        if is_manifest(value) and "sops" not in value
    ]


def read_manifests(file: str, data: bytes) -> FileContents:
    parsed_documents, errors = parse(data)
    if not errors and any(dig(parsed.value, "sops", "mac") for parsed in parsed_documents):
        is_encrypted = any(is_manifest(parsed.value) for parsed in parsed_documents)
        return FileContents(skipped=not is_encrypted, is_encrypted=is_encrypted)
    contents = FileContents(problems=[Problem("Syntax", str(error), Location(file, error.line)) for error in errors])
    contents.excess_aliased = excess_aliased(parsed_documents, data)
    if contents.excess_aliased > limits.MAX_ALIASED:
        return FileContents(problems=[Problem("Syntax", limits.TOO_MANY_ALIASES, Location(file, 1))])
    non_manifests = []
    for parsed in parsed_documents:
        value = parsed.value
        if value is None or value == {}:
            continue
        if is_manifest(value) and is_tool_config(value):
            contents.skipped = True
        elif any(is_manifest(item) or _near_miss(item) for item in (value if isinstance(value, list) else (value,))):
            contents.problems += [Problem("Syntax", text, Location(file, line)) for line, text in parsed.json_errors]
            if parsed.typos:
                # A pasted file has the same typo on every line, and any other error in it follows from that.
                first_lines = {text: line for line, text in reversed(parsed.typos)}
                contents.problems += [Problem("Syntax", text, Location(file, at)) for text, at in first_lines.items()]
                continue
            for line, key in parsed.duplicates:
                message = f"the key {key} is given twice, and the last wins"
                contents.warnings.append(Notice(WarningReason.DUPLICATE_KEY, message, None, Location(file, line)))
            repeated = {key: line for line, key in parsed.duplicates}
            if "kind" in repeated and "metadata" in repeated:
                message = "two manifests run together here, and the first would be lost. Is a --- missing?"
                line = min(repeated["kind"], repeated.get("apiVersion", repeated["kind"]))
                contents.problems.append(Problem("Syntax", message, Location(file, line)))
            _collect(value, (), parsed, Location(file, parsed.line), contents)
        else:
            non_manifests.append(Location(file, parsed.line))
    if may_hold_ciphertext(data):
        _refuse_ciphertext(contents)
    if contents.documents:
        message = "this document has no apiVersion or kind, in a file of manifests. Is a --- above it misplaced?"
        contents.problems += [Problem("NotAManifest", message, location) for location in non_manifests]
    contents.skipped = (contents.skipped or bool(non_manifests)) and not contents.documents and not contents.problems
    return contents


def _refuse_ciphertext(contents: FileContents) -> None:
    for manifest, location in list(contents.documents):
        if steps := stray_ciphertext(manifest):
            contents.problems.append(Problem("InvalidManifest", f"{show(steps)} {LOST_SECTION}", location, None, steps))
            contents.documents.remove(Document(manifest, location))


def line_of(documents: list[Parsed], start: int, steps: Steps) -> int:
    """Returns the line of a field, or else of its nearest parent, in the manifest that begins at line `start`."""
    for parsed in reversed(documents):
        if parsed.line <= start:
            items = (at for at, line in parsed.lines.items() if line == start and isinstance(at[-1], int))
            prefix = next(items, ()) if parsed.line < start or isinstance(parsed.value, list) else ()
            known = (parsed.lines.get(prefix + steps[:length]) for length in range(len(steps), 0, -1))
            return next((line for line in known if line), start)
    return start


def _collect(value: Any, steps: Steps, parsed: Parsed, location: Location, contents: FileContents) -> None:
    location = Location(location.file, parsed.lines.get(steps, location.line))
    value = _with_hook_name(value) if is_manifest(value) else value
    if isinstance(value, list):
        for index, item in enumerate(value):
            _collect(item, (*steps, index), parsed, location, contents)
    elif not is_manifest(value):
        message = f"this is not quite a manifest: {_near_miss(value) or 'it has no apiVersion and kind'}"
        contents.problems.append(Problem("NotAManifest", message, location))
    elif _is_list(value):
        if "items" not in value or not isinstance(value["items"] or [], list):
            contents.problems.append(Problem("InvalidManifest", "a List needs a list under items", location))
            return
        for index, item in enumerate(value["items"] or ()):
            _collect(_with_list_type(item, value), (*steps, "items", index), parsed, location, contents)
    elif problems := [Problem("InvalidManifest", text, location, None, field) for field, text in validate(value)]:
        contents.problems += problems
    elif (hook := hooks.hook_of(value)) is None or hook.moments:
        contents.documents.append(Document(normalise(value), location))


def _with_hook_name(manifest: Manifest) -> Manifest:
    """Gives a hook that has only `generateName` a fixed name. That is safe, as a hook is deleted before each run."""
    meta = manifest.get("metadata")
    if not isinstance(meta, dict) or meta.get("name") or not isinstance(meta.get("generateName"), str):
        return manifest
    if (hook := hooks.hook_of(manifest)) is None:
        return manifest
    name = meta["generateName"][:58] + hashlib.sha256(repr(sorted(hook.moments)).encode()).hexdigest()[:5]
    rest = {key: value for key, value in meta.items() if key not in ("name", "generateName")}
    return {**manifest, "metadata": {"name": name, **rest}}


def _is_list(manifest: Manifest) -> bool:
    kind = manifest["kind"]
    return kind == "List" or (isinstance(kind, str) and kind.endswith("List") and "items" in manifest)


def _with_list_type(item: Any, parent: Manifest) -> Any:
    """The API server omits `apiVersion` and `kind` from the items of a typed list, such as a ConfigMapList."""
    if isinstance(item, dict) and parent["kind"] != "List":
        return {"apiVersion": parent["apiVersion"], "kind": parent["kind"].removesuffix("List"), **item}
    return item


def is_manifest(value: Any) -> bool:
    return isinstance(value, dict) and "apiVersion" in value and "kind" in value


def is_tool_config(manifest: Manifest) -> bool:
    api_version = str(manifest["apiVersion"])
    return (
        group_of(api_version) in _TOOL_GROUPS
        or (api_version == "v1" and manifest["kind"] == "Config" and "metadata" not in manifest)
        or dig(manifest, "metadata", "annotations", "config.kubernetes.io/local-config") in ("true", True)
    )


def _near_miss(value: Any) -> str:
    """If the document was clearly meant to be a manifest, returns what is wrong with it."""
    if not isinstance(value, dict):
        # Without the space after its colon, a whole document can read as one string.
        is_run_on = isinstance(value, str) and value.startswith(("apiVersion:", "kind:"))
        return "a space must follow the colon of each key" if is_run_on else ""
    version_key, kind_key = _find_similar_key("apiversion", value), _find_similar_key("kind", value)
    has_name = isinstance(dig(value, "metadata", "name"), str)
    has_body = not _BODY_KEYS.isdisjoint(value)
    signs = bool(version_key) + bool(kind_key) + has_name
    if signs == 1 and version_key:
        is_cut_short = len(value) == 1 or has_body or "metadata" in value
        signs += is_cut_short and bool(_USUAL_API_VERSION.fullmatch(str(value[version_key])))
    elif signs == 1:
        is_cut_short = len(value) == 1 or has_body or (bool(kind_key) and "metadata" in value)
        signs += is_cut_short and (has_name or str(value[kind_key])[:1].isupper())
    if signs < 2:
        return ""
    return " and ".join(
        f"it has no {key}" + (f" (is {found} a misspelling?)" if found else "")
        for key, found in (("apiVersion", version_key), ("kind", kind_key))
        if key not in value
    )


def _find_similar_key(word: str, mapping: Manifest) -> str:
    from difflib import SequenceMatcher

    cutoff = 0.75 if len(word) < 5 else 0.85
    for key in mapping:
        letters = re.sub(r"[^a-z]", "", key.lower())
        is_close = abs(len(letters) - len(word)) <= 1 and letters[:1] == word[0]
        if is_close and SequenceMatcher(None, letters, word).ratio() >= cutoff:
            return key
    return ""


@lru_cache(8192)  # Many overlays read the same file.
def mentions_deployers(data: bytes) -> bool:
    """Whether the file may hold a Flux or Argo CD object that deploys other objects."""
    return b".io/v" in data and bool(_DEPLOYER_GROUP.search(data) and _DEPLOYER_KIND.search(data))
