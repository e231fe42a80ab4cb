"""Fills an ApplicationSet's template, in its plain form or as Go templates."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from gitops.compat.go_templates import STRING, run_templates, with_functions
from gitops.compat.objects import Unfollowable
from gitops.core.fieldpath import leaves
from gitops.model import dig
from gitops.sources.build_context import Memo

_ACTION = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)
_GO_ACTION = re.compile(rf"(\{{\{{(?:-\s)?)((?:{STRING}|[^\"`])*?)((?:\s-)?\}}\}})", re.DOTALL)
_NAMED = re.compile(r"\s*((?:\.\w+)+)\s*|\s*index\s+((?:\.\w+)+)\s+(\d+)\s*")
_FUNCTIONS = {"normalize": "normalize", "slugify": "argo-slugify"}

Parameters = dict[str, Any]


def filled(template: Any, sets: Sequence[Parameters], is_go: bool, memo: Memo) -> list[Any]:
    """Once for each set of parameters. Helm is run only for a Go template that does more than name a value."""
    texts = sorted(text for text in {*map(str, leaves(template)), *_keys(template)} if "{{" in text)
    fill = _by_name if is_go else _flat
    tables = [{text: fill(text, parameters) for text in texts} for parameters in sets]
    hard = sorted({text for table in tables for text, result in table.items() if result is None})
    for table, results in zip(tables, run_templates(list(map(_for_helm, hard)), sets, memo), strict=True):
        table.update(zip(hard, results, strict=True))
    return [_replaced(template, table) for table in tables]


def flattened(value: Any, prefix: str = "") -> Parameters:
    """Without `goTemplate`, parameters are strings with dots in their names."""
    if not isinstance(value, dict | list):
        return {prefix: _text(value)}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {
        name: text
        for key, part in parts
        for name, text in flattened(part, f"{prefix}.{key}" if prefix else str(key)).items()
    }


def normalized(name: str) -> str:
    return re.sub(r"[^a-z0-9.-]", "-", name.lower())[:253].strip("-.")


def _flat(text: str, parameters: Parameters) -> str:
    return _ACTION.sub(lambda match: _text(parameters.get(match[1].strip(), match[0])), text)


def _by_name(text: str, parameters: Parameters) -> str | None:
    if not all(actions := [_NAMED.fullmatch(action) for action in _ACTION.findall(text)]):
        return None
    values = []
    for named in filter(None, actions):
        value = dig(parameters, *(named[1] or named[2]).split(".")[1:])
        value = value[int(named[3])] if named[3] and isinstance(value, list) and int(named[3]) < len(value) else value
        if value is None or isinstance(value, dict | list):
            raise Unfollowable(f"its generator gives no text for {{{{{named[0]}}}}}")
        values.append(_text(value))
    return _ACTION.sub(lambda _: values.pop(0), text)


def _for_helm(text: str) -> str:
    return _GO_ACTION.sub(lambda match: match[1] + with_functions(match[2], _FUNCTIONS) + match[3], text)


def _keys(value: Any) -> list[str]:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [*(value if isinstance(value, dict) else ()), *(key for part in parts for key in _keys(part))]


def _replaced(value: Any, table: dict[str, str | None]) -> Any:
    if isinstance(value, dict):
        return {table.get(key, key): _replaced(part, table) for key, part in value.items()}
    if isinstance(value, list):
        return [_replaced(part, table) for part in value]
    return table.get(value, value) if isinstance(value, str) else value


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
