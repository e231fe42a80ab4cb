"""Finds the secrets inside a custom resource: Secrets as manifests or text, a ResourceSet's inputs, and logins."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from gitops.core.fieldpath import Item, with_leaves
from gitops.model import Manifest, dig, group_of, is_tool_kind, mappings

_Hide = Callable[[Any], Any]

_DATA_KEYS = ("data", "stringData")
_SEPARATOR = re.compile(r"^(?=[ \t]*---)", re.MULTILINE)
_SECRET_KIND = re.compile(r"""\bkind["']?: *["']?Secret\b""")
_DATA_KEY = re.compile(r"""(?<![\w.-])["']?(?:data|stringData)["']?:""")
_DATA_PATH = re.compile(r"\b(?:data|stringData)\b")
_STRING = re.compile(r'"(?:\\.|[^"\\])*"|`[^`]*`')
_ASSIGNMENT = re.compile(rf"\$\w+ *:?=(?:{_STRING.pattern}|[^\"`>}}])*")
_ENTRY = re.compile(r"([ \t]*[\w.\"'-]+: +)?(.*)")
_INPUT = re.compile(r"\binputs((?:\.\w+)*)")
_ADDRESS_KEYS = ("repoURL", "url")
# A token in place of the user name, or else a password.
_LOGIN = re.compile(r"^(https?://(?=[^/:@]{20,}@|[\w-]{20,}:)|\w+://[^/:@]*:)([^/]+)(?=@)")
_PLACEHOLDER = re.compile(r"\$[({]|\{\{|<<")
_VARIABLE = re.compile(r"<<[^>]*(\$|[ (]\.|\binputs\b(?!\.))")


def with_embedded_secrets(manifest: Manifest, hide: _Hide) -> Manifest:
    group = group_of(str(manifest.get("apiVersion")))
    if "." not in group or group.endswith(".k8s.io"):
        return manifest
    found: list[Any] = []

    def hide_and_note(value: Any) -> Any:
        found.append(value)
        return hide(value)

    result: Manifest = _hidden(manifest, hide_and_note)
    if is_tool_kind((group, str(manifest.get("kind")))):
        result = _with_hidden_logins(result, hide)
    if manifest.get("kind") == "ResourceSet" and found:
        return _with_hidden_inputs(result, "\n".join(map(str, found)), hide)
    return result


def embedded_secret_values(manifest: Manifest) -> list[Any]:
    found: list[Any] = []
    with_embedded_secrets(manifest, found.append)
    return found


def _hidden(value: Any, hide: _Hide) -> Any:
    if isinstance(value, list):
        return [_hidden(item, hide) for item in value]
    if isinstance(value, str) and "Secret" in value and _SECRET_KIND.search(value):
        return _hidden_in_template(value, hide)
    if not isinstance(value, dict):
        return value
    if value.get("kind") == "Secret" and value.get("apiVersion") == "v1":
        return value | {key: with_leaves(value[key], (), hide) for key in _DATA_KEYS if key in value}
    if dig(value, "target", "kind") == "Secret" and _DATA_PATH.search(str(value.get("patch"))):
        return value | {"patch": hide(value["patch"])}
    return {key: _hidden(child, hide) for key, child in value.items()}


def _with_hidden_logins(value: Any, hide: _Hide, key: str = "") -> Any:
    """Those in the address of a repository."""
    if isinstance(value, list):
        return [_with_hidden_logins(item, hide) for item in value]
    if isinstance(value, dict):
        return {name: _with_hidden_logins(child, hide, name) for name, child in value.items()}
    found = _LOGIN.match(value) if key in _ADDRESS_KEYS and isinstance(value, str) else None
    return f"{found[1]}{hide(found[2])}{value[found.end() :]}" if found and not _PLACEHOLDER.search(found[2]) else value


def _hidden_in_template(text: str, hide: _Hide) -> str:
    """If a Secret's data reads a variable, the strings that any variable is set to are hidden too."""
    data: list[str] = []

    def hide_and_note(line: str) -> Any:
        data.append(line)
        return hide(line)

    text = "".join(_hidden_in_text(document, hide_and_note) for document in _SEPARATOR.split(text))
    if not any("$" in line for line in data):
        return text
    return _ASSIGNMENT.sub(lambda found: _STRING.sub(lambda string: f'"{hide(string[0][1:-1])}"', found[0]), text)


def _hidden_in_text(document: str, hide: _Hide) -> str:
    """A template is not valid YAML, so this goes by indentation. The keys directly under `data` stay."""
    if not _SECRET_KIND.search(document):
        return document
    lines, data_indent, key_indent = [], None, None
    for line in document.split("\n"):
        text, indent = line.strip(), len(line) - len(line.lstrip())
        is_action = text.startswith(("<<", "{{"))
        if data_indent is not None and text and (indent > data_indent or is_action):
            key_indent = key_indent or (None if is_action else indent)
            entry = _ENTRY.fullmatch(line)
            key = entry[1] if entry and entry[1] and indent == key_indent else " " * indent
            line = f"{key}{hide(line[len(key) :])}"
        elif text and (start := _DATA_KEY.search(line)):
            data_indent, key_indent = start.start(), None
            if rest := line[start.end() :].strip():
                line, data_indent = f"{line[: start.end()]} {hide(rest)}", indent
        elif text:
            data_indent = None
        lines.append(line)
    return "\n".join(lines)


def _with_hidden_inputs(manifest: Manifest, templates: str, hide: _Hide) -> Manifest:
    """`templates` is the text of the Secrets' data. Through a variable, any input may end up there."""
    names = {part for path in _INPUT.findall(templates) for part in path.split(".")[1:3]}
    for path in [()] if _VARIABLE.search(templates) else [(name,) for name in sorted(names)]:
        for index, _ in enumerate(mappings(dig(manifest, "spec", "inputs"))):
            manifest = with_leaves(manifest, ("spec", "inputs", Item(str(index)), *path), hide)
    return manifest
