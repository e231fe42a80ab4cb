"""Tells, without rendering, whether a file can affect a chart's output. In doubt, it can."""

from __future__ import annotations

import os
import re
from fnmatch import fnmatchcase

from gitops.sources.temp_files import Files

_SUBCHARTS = re.compile(r"^(charts/[^/]+/)+")
_READ_BY_HELM = re.compile(
    r"(Chart|requirements)\.(yaml|lock)|values\.(yaml|schema\.json)|\.helmignore|templates/.*|crds/.*\.(ya?ml|json)"
    r"|charts/[^/]+\.tgz"
)
_FILES_USE = re.compile(
    rb"""\.Files\b(?:\.\w+\s+(?:(?:\(\s*printf\s+)?["`](?P<pattern>[^"`]+)["`]|(?P<variable>\$\w+)(?![\w.])))?"""
)
_GLOB_LOOP = re.compile(rb"range\s+(\$\w+)\s*,\s*\$\w+\s*:=\s*\(?\s*[$\w.]*\.Files\.Glob\b")
_WILDCARD = re.compile(r"%[^a-zA-Z]*[a-zA-Z]|\{.*\}|\[.*\]|\\|\*+/?")


def is_read_by_helm(name: str) -> bool:
    """Whether Helm itself reads the file. Any other is read only through `.Files`."""
    return bool(_READ_BY_HELM.fullmatch(_SUBCHARTS.sub("", name)))


def may_be_read(name: str, files: Files) -> bool:
    """`name` is one of `files`, which are those of a chart and its subcharts."""
    if _is_ignored(name, files.get(".helmignore", b"")):
        return False
    own_name = _SUBCHARTS.sub("", name)
    # A values file or any other can hold a template, for `tpl`.
    texts = (data for path, data in files.items() if b".Files" in data and not path.endswith(".md"))
    return is_read_by_helm(name) or any(_reads(text, own_name) for text in texts)


def _reads(template: bytes, name: str) -> bool:
    globbed = set(_GLOB_LOOP.findall(template))  # These variables hold only names that a glob has matched.
    for use in _FILES_USE.finditer(template):
        if use["pattern"]:
            if fnmatchcase(name, _WILDCARD.sub("*", os.fsdecode(use["pattern"]))):
                return True
        elif use["variable"] not in globbed:
            return True
    return False


def _is_ignored(name: str, helmignore: bytes) -> bool:
    """Covers the rules without a slash, which match a file or a folder of that name at any depth."""
    rules = [line.strip() for line in os.fsdecode(helmignore).splitlines()]
    if any(rule.startswith("!") for rule in rules):
        return False
    return any(fnmatchcase(part, rule) for rule in rules if not rule.startswith("#") for part in name.split("/"))
