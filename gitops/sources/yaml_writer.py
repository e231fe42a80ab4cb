"""Writes YAML that kubectl and Helm read back as the same value."""

from __future__ import annotations

import re
from typing import Any

import yaml

from gitops.sources.yaml_reader import read_plain


class _ManifestDumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> Any:
        # PyYAML would leave `y` and `1e3` bare, which kubectl reads as a boolean and a number.
        style = "|" if "\n" in text else "" if read_plain(text) == text else '"'
        if re.search(r"[\x85\u2028\u2029]", text):
            style = '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=style or None)


_ManifestDumper.add_representer(str, _ManifestDumper.represent_text)


def as_yaml(value: Any) -> str:
    text: str = yaml.dump(value, Dumper=_ManifestDumper, sort_keys=False, allow_unicode=True, width=2**30)
    return text.removesuffix("...\n") if text.endswith("\n...\n") else text
