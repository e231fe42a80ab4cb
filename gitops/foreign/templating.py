"""Fills an ApplicationSet's template. A Go template that does more than name a value is run by Helm."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Sequence
from typing import Any

from gitops.fieldpath import leaves
from gitops.foreign.steps import Unfollowable
from gitops.model import dig, encode
from gitops.render.helm import run_template
from gitops.sources.programs import ProgramError

_ACTION = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)
_NAMED = re.compile(r"\s*((?:\.\w+)+)\s*|\s*index\s+((?:\.\w+)+)\s+(\d+)\s*")
# Argo CD's own function, as far as those that Helm has can do it.
_NORMALIZE = 'lower | replace "_" "-" | replace "/" "-" | replace " " "-" | replace ":" "-" | trimAll "-."'
_RUNNER = b"""{{- $all := list }}
{{- range $set := .Values.sets }}
  {{- $own := dict }}
  {{- range $text := $.Values.texts }}
    {{- $_ := set $own $text (tpl $text (merge (dict "Template" $.Template) $set)) }}
  {{- end }}
  {{- $all = append $all $own }}
{{- end }}
filled: {{ toJson $all | b64enc }}
"""

Parameters = dict[str, Any]


def filled(template: Any, sets: Sequence[Parameters], is_go: bool) -> list[Any]:
    """Once for each set of parameters."""
    texts = sorted(one for one in {*map(str, leaves(template)), *_keys(template)} if "{{" in one)
    tables = [{text: _by_name(text, one) if is_go else _flat(text, one) for text in texts} for one in sets]
    if hard := sorted({text for table in tables for text, result in table.items() if result is None}):
        spelt = {text: _ACTION.sub(_for_helm, text) for text in hard}
        for table, results in zip(tables, _by_helm(list(spelt.values()), sets), strict=True):
            table |= {text: results[spelt[text]] for text in hard}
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


def _flat(text: str, parameters: Parameters) -> str:
    return _ACTION.sub(lambda match: _text(parameters.get(match[1].strip(), match[0])), text)


def _by_name(text: str, parameters: Parameters) -> str | None:
    values = []
    for action in _ACTION.findall(text):
        if not (named := _NAMED.fullmatch(action)):
            return None
        value = dig(parameters, *(named[1] or named[2]).split(".")[1:])
        value = value[int(named[3])] if named[3] and isinstance(value, list) and int(named[3]) < len(value) else value
        if value is None or isinstance(value, dict | list):
            raise Unfollowable(f"its generator gives no text for {{{{{action}}}}}")
        values.append(_text(value))
    return _ACTION.sub(lambda _: values.pop(0), text)


def _for_helm(action: re.Match[str]) -> str:
    return re.sub(
        r"\|\s*normalize\b",
        f"| {_NORMALIZE}",
        re.sub(r"(?<![\w.])normalize\s+([$.][\w.]+)", r"(\1 | normalize)", action[0]),
    )


def _by_helm(texts: Sequence[str], sets: Sequence[Parameters]) -> list[dict[str, str]]:
    files = {
        "chart/Chart.yaml": b"{apiVersion: v2, name: template, version: 1.0.0}",
        "chart/values.yaml": encode({"texts": texts, "sets": sets}),
        "chart/templates/run.yaml": _RUNNER,
    }
    try:
        found = re.search(rb"^filled: (\S+)", run_template(files, "template", (), is_secret=True), re.MULTILINE)
    except ProgramError as error:
        raise Unfollowable(f"its template cannot be filled: {str(error).rpartition('>: ')[2][-300:]}") from None
    if found is None:
        raise Unfollowable("its template cannot be filled")
    return list(json.loads(base64.b64decode(found[1])))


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
