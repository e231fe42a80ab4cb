"""Runs the Go templates of ApplicationSets and ResourceSets. It uses Helm, which has the same Sprig functions."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from gitops.model import encode
from gitops.readers.objects import NotExpandedError
from gitops.render.helm.program import run_helm
from gitops.sources.build_context import Memo
from gitops.sources.programs import ProgramError

STRING = r'"(?:\\.|[^"\\])*"|`[^`]*`'
_TOKEN = re.compile(rf"{STRING}|[$.\w]+|.", re.DOTALL)
# The functions that Helm lacks are named templates, each of which takes the list of its arguments.
_FUNCTIONS = b"""
{{- define "normalize" }}{{ regexReplaceAll "[^-a-z0-9.]" (lower (last .)) "-" | trunc 253 | trimAll "-." }}{{ end }}
{{- define "slug" }}
  {{- $most := int (index . 0) }}{{ $byWord := index . 1 }}
  {{- $text := index . 2 | lower | replace "&" "and" | replace "@" "at" | replace "'" "" | replace "\\"" "" }}
  {{- if not $byWord }}{{ $text = trunc $most $text }}{{ end }}
  {{- $text = regexReplaceAll "[^a-z0-9_]+" $text "-" | trimAll "-_" }}
  {{- if gt (len $text) $most }}
    {{- $text = regexReplaceAll "-[^-]*$" (trunc (add1 $most | int) $text) "" | trunc $most }}
  {{- end }}
  {{- $text }}
{{- end }}
{{- define "argo-slugify" }}
  {{- $most := ternary (first .) 50 (gt (len .) 1) }}{{ $byWord := or (lt (len .) 3) (index . 1) }}
  {{- include "slug" (list $most $byWord (include "normalize" .)) }}
{{- end }}
{{- define "flux-slugify" }}{{ include "slug" (list 63 true (last .)) }}{{ end }}
{{- define "flux-toYaml" }}{{ toYaml (last .) }}{{ "\\n" }}{{ end }}
"""
_RUNNER = b"""{{- $all := list }}
{{- range $set := .Values.sets }}
  {{- $own := list }}
  {{- range $text := $.Values.texts }}
    {{- $own = append $own (tpl $text (merge (dict "Template" $.Template) $set)) }}
  {{- end }}
  {{- $all = append $all $own }}
{{- end }}
filled: {{ toJson $all | b64enc }}
"""


def run_templates(texts: Sequence[str], sets: Sequence[Mapping[str, Any]], memo: Memo) -> list[list[str]]:
    """Returns the output of each template, for each set of data."""
    values = encode({"texts": texts, "sets": sets})
    return memo.once(("Go templates", values), lambda: _run(values)) if texts and sets else [[] for _ in sets]


def with_functions(action: str, functions: Mapping[str, str]) -> str:
    """Rewrites the function calls in one template action: `f a b` becomes `list a b | include "NAME"`."""
    tokens: list[str] = []
    calls = [""]  # For each open parenthesis, the template that its current command has to be piped into.
    for token in _TOKEN.findall(action):
        if token in ("|", ")") and calls[-1]:
            tokens.append(f' | include "{calls[-1]}" ')
            calls[-1] = ""
        if token == "(":
            calls.append("")
        elif token == ")" and calls[1:]:
            calls.pop()
        elif token in functions:
            token, calls[-1] = "list", functions[token]
        tokens.append(token)
    return "".join(tokens) + (f' | include "{calls[-1]}"' if calls[-1] else "")


def _run(values: bytes) -> list[list[str]]:
    files = {
        "chart/Chart.yaml": b"{apiVersion: v2, name: template, version: 1.0.0}",
        "chart/values.yaml": values,
        "chart/templates/_functions.tpl": _FUNCTIONS,
        "chart/templates/run.yaml": _RUNNER,
    }
    try:
        found = re.search(rb"^filled: (\S+)", run_helm("template", files, "template", (), is_secret=True), re.MULTILINE)
    except ProgramError as error:
        cause = re.split(r">: |run\.yaml:\d+:\d+\): ", str(error))[-1]
        raise NotExpandedError(f"its template cannot be rendered: {cause[-300:]}") from None
    if found is None:
        raise NotExpandedError("its template cannot be rendered")
    return list(json.loads(base64.b64decode(found[1])))
