"""Translates Argo CD's `ignoreDifferences`, and Flux's rules for drift, into an App's `ignore`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import product
from typing import Any

from gitops.core.fieldpath import Item, Pattern, Steps, show
from gitops.model import Manifest, mappings
from gitops.readers.nodes import NodeContext
from gitops.readers.objects import as_text, compact, section, strings

# What an empty JSON Pointer stands for.
_WHOLE_OBJECT = (
    "spec",
    "data",
    "binaryData",
    "rules",
    "subjects",
    "webhooks",
    "metadata.labels",
    "metadata.annotations",
)
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_JQ_STEP = re.compile(
    rf"\s*\|?\s*(?:\.(?P<word>[A-Za-z_]\w*)|\.(?P<quoted>{_QUOTED})|\.?\[(?P<key>{_QUOTED})\]|\.?\[(?P<index>\d+)\]"
    rf"|\.?\[\]\??\s*\|\s*select\(\s*\.name\s*==\s*(?P<name>{_QUOTED})\s*\)|\.?\[\])\??"
)


def argo_rules(spec: Manifest, is_respected: bool, context: NodeContext) -> Iterator[dict[str, Any]]:
    """Without `RespectIgnoreDifferences`, a sync still writes the ignored fields."""
    for number, item in enumerate(mappings(spec.get("ignoreDifferences"))):
        paths = [path for pointer in strings(item.get("jsonPointers")) for path in _from_pointer(pointer)]
        for expression in strings(item.get("jqPathExpressions")):
            if path := _from_jq(expression):
                paths.append(show(path))
            else:
                remedy = "Use field names, [] and select(.name == ...), or write it under jsonPointers."
                context.refuse(f"the jq expression {expression}", remedy, "spec", "ignoreDifferences", number)
        settings = compact({"paths": paths, "managers": strings(item.get("managedFieldsManagers"))})
        group, kind = as_text(item.get("group")), as_text(item.get("kind"))
        # The brackets keep a kind that lacks its group, and so matches nothing, from being rejected as a typo.
        prefix = f"{kind}[./]*" if group == "*" else f"{kind}.{group}/" if group else f"{kind}[/]"
        if settings:
            for id in _globs(prefix, [as_text(item.get("namespace"))], [as_text(item.get("name"))]):
                yield {"id": id, **settings, **compact({"driftOnly": not is_respected})}


def flux_rules(items: Any, at: Steps, context: NodeContext) -> Iterator[dict[str, Any]]:
    for number, item in enumerate(mappings(items)):
        target = section(item, "target")
        found = [_from_regex(as_text(target.get(key))) for key in ("group", "kind", "namespace", "name")]
        if not all(found) or target.get("labelSelector") or target.get("annotationSelector"):
            remedy = "Select by kind, namespace and name, with no more of a regular expression than .* and |."
            context.refuse("this target of an ignore rule", remedy, *at, number, "target")
            continue
        groups, kinds, namespaces, names = found
        paths = [path for pointer in strings(item.get("paths")) for path in _from_pointer(pointer)]
        if paths:
            for group, kind in product(groups, kinds):
                prefix = f"{kind or '*'}.{group}/" if group else f"{kind or '*'}[./]*"
                yield from ({"id": id, "paths": paths, "driftOnly": True} for id in _globs(prefix, namespaces, names))


def _globs(prefix: str, namespaces: list[str], names: list[str]) -> Iterator[str]:
    """`prefix` matches the kind, and either ends with its slash or with a `*` that may cover the group."""
    is_open = prefix.endswith("*")
    for namespace, name in product(namespaces, names):
        if not (namespace or name):
            yield prefix if is_open else f"{prefix}*"
            continue
        starts = [prefix.removesuffix("[./]*") + "[/]", prefix.removesuffix("[./]*") + ".*/"] if is_open else [prefix]
        rests = [f"{namespace}/{name or '*'}"] if namespace else [name, f"*/{name}"]
        yield from (start + rest for start in starts for rest in rests)


def _from_regex(text: str) -> list[str]:
    """The globs that match the same, or none if the expression is too hard. An empty one matches everything."""
    words = re.sub(r"^\^?\((.*)\)\$?$|^\^|\$$", r"\1", text).split("|")
    globs = [word.replace(".*", "*").replace("\\.", ".") for word in words]
    return globs if all(re.fullmatch(r"([\w:-]|\.\*?|\\\.)*", word) for word in words) else []


def _from_pointer(pointer: str) -> list[str]:
    if pointer in ("", "/"):
        return list(_WHOLE_OBJECT)
    names = [name.replace("~1", "/").replace("~0", "~") for name in pointer.removeprefix("/").split("/")]
    is_in_map = names[0] in ("data", "binaryData", "stringData", "metadata")
    return [show(Item(name) if name.isdigit() and not is_in_map else name for name in names)]


def _from_jq(expression: str) -> Pattern:
    """Empty unless the expression is a plain path."""
    path: list[str | Item] = []
    position, text = 0, expression.strip()
    while position < len(text):
        if not (step := _JQ_STEP.match(text, position)):
            return ()
        if quoted := step["quoted"] or step["key"]:
            path.append(json.loads(quoted))
        else:
            path.append(step["word"] or Item(json.loads(step["name"]) if step["name"] else step["index"] or "*"))
        position = step.end()
    return tuple(path)
