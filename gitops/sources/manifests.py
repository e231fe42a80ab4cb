"""From the documents of one file to the manifests in it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from gitops.core import hooks
from gitops.core.fieldpath import Steps
from gitops.errors import Problem
from gitops.model import Document, Location, Manifest, Notice, dig, mappings
from gitops.sources.checks import faults_of
from gitops.sources.clean import cleaned
from gitops.sources.parse import parse
from gitops.sources.parsed import Parsed
from gitops.sources.recognise import is_manifest, is_tool_settings, near_miss


class FileContents(Struct):
    documents: list[Document] = []
    problems: list[Problem] = []
    warnings: list[Notice] = []
    skipped: bool = False  # It holds something, and plainly no manifest.
    is_sealed: bool = False  # It holds manifests, or may, that SOPS has encrypted.


def read_output(files: Iterable[tuple[str, bytes]]) -> FileContents:
    """What a renderer printed. Its lines are not those of any file."""
    whole = FileContents()
    for name, data in files:
        contents, place = read_manifests(name, data), Location(name, 1)
        whole.documents += [Document(document.manifest, place) for document in contents.documents]
        whole.problems += [
            Problem(problem.reason, f"as rendered, {problem.message}", place) for problem in contents.problems
        ]
        if contents.is_sealed:
            whole.problems.append(Problem("InvalidManifest", "it renders to ciphertext, which is never applied", place))
    return whole


def unchecked_documents(file: str, data: bytes) -> list[Document]:
    found = [(value, parsed.line) for parsed in parse(data)[0] for value in mappings(parsed.value) or [parsed.value]]
    return [
        Document(value, Location(file, line)) for value, line in found if is_manifest(value) and "sops" not in value
    ]


def read_manifests(file: str, data: bytes) -> FileContents:
    parsed_documents, errors = parse(data)
    if not errors and any(dig(parsed.value, "sops", "mac") for parsed in parsed_documents):
        is_sealed = any(is_manifest(parsed.value) for parsed in parsed_documents)
        return FileContents(skipped=not is_sealed, is_sealed=is_sealed)
    contents = FileContents(problems=[Problem("Syntax", str(error), Location(file, error.line)) for error in errors])
    strangers = []
    for parsed in parsed_documents:
        value = parsed.value
        if value is None or value == {}:
            continue
        if is_manifest(value) and is_tool_settings(value):
            contents.skipped = True
        elif any(is_manifest(item) or near_miss(item) for item in (value if isinstance(value, list) else (value,))):
            contents.problems += [Problem("Syntax", text, Location(file, line)) for line, text in parsed.faults]
            contents.warnings += [
                Notice("DuplicateKey", f"the key {key} is given twice, and the last wins", None, Location(file, line))
                for line, key in parsed.duplicates
            ]
            repeated = {key: line for line, key in parsed.duplicates}
            if "kind" in repeated and "metadata" in repeated:
                message = "two manifests run together here, and the first would be lost. Is a --- missing?"
                line = min(repeated["kind"], repeated.get("apiVersion", repeated["kind"]))
                contents.problems.append(Problem("Syntax", message, Location(file, line)))
            _collect(value, (), parsed, Location(file, parsed.line), contents)
        else:
            strangers.append(Location(file, parsed.line))
    if contents.documents:
        message = "this document has no apiVersion or kind, in a file of manifests. Is a --- above it misplaced?"
        contents.problems += [Problem("NotAManifest", message, location) for location in strangers]
    contents.skipped = (contents.skipped or bool(strangers)) and not contents.documents and not contents.problems
    return contents


def line_of(documents: list[Parsed], start: int, steps: Steps) -> int:
    """The line of a field of the manifest that begins at `start`, or of the nearest field above it."""
    for parsed in reversed(documents):
        if parsed.line <= start:
            items = (at for at, line in parsed.lines.items() if line == start and isinstance(at[-1], int))
            prefix = next(items, ()) if parsed.line < start or isinstance(parsed.value, list) else ()
            known = (parsed.lines.get(prefix + steps[:length]) for length in range(len(steps), 0, -1))
            return next((line for line in known if line), start)
    return start


def _collect(value: Any, steps: Steps, parsed: Parsed, location: Location, contents: FileContents) -> None:
    location = Location(location.file, parsed.lines.get(steps, location.line))
    value = _named(value) if is_manifest(value) else value
    if isinstance(value, list):
        for index, item in enumerate(value):
            _collect(item, (*steps, index), parsed, location, contents)
    elif not is_manifest(value):
        message = f"this is not quite a manifest: {near_miss(value) or 'it has no apiVersion and kind'}"
        contents.problems.append(Problem("NotAManifest", message, location))
    elif _is_list(value):
        if not isinstance(value.get("items", 0) or [], list) or "items" not in value:
            contents.problems.append(Problem("InvalidManifest", "a List needs a list under items", location))
            return
        for index, item in enumerate(value["items"] or ()):
            _collect(_typed(item, value), (*steps, "items", index), parsed, location, contents)
    elif faults := [Problem("InvalidManifest", text, location, None, at) for at, text in faults_of(value)]:
        contents.problems += faults
    elif (hook := hooks.hook_of(value)) is None or hook.moments:
        contents.documents.append(Document(cleaned(value), location))


def _named(manifest: Manifest) -> Manifest:
    """A hook is deleted before it runs again, so one name serves it for good."""
    meta = manifest.get("metadata")
    if not isinstance(meta, dict) or meta.get("name") or not isinstance(meta.get("generateName"), str):
        return manifest
    if (hook := hooks.hook_of(manifest)) is None:
        return manifest
    name = meta["generateName"][:58] + hashlib.sha256(repr(sorted(hook.moments)).encode()).hexdigest()[:5]
    return {
        **manifest,
        "metadata": {"name": name, **{key: meta[key] for key in meta if key not in ("name", "generateName")}},
    }


def _is_list(manifest: Manifest) -> bool:
    kind = manifest["kind"]
    return kind == "List" or (isinstance(kind, str) and kind.endswith("List") and "items" in manifest)


def _typed(item: Any, parent: Manifest) -> Any:
    """The API server leaves the type out of the items of a typed list."""
    if isinstance(item, dict) and parent["kind"] != "List":
        return {"apiVersion": parent["apiVersion"], "kind": parent["kind"].removesuffix("List"), **item}
    return item
