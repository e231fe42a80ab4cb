"""`${values.a}` and `${cluster.name}`. They are filled into parsed data, so no value can change its structure."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection
from typing import Any


class Filler:
    def __init__(self, prefix: str, look_up: Callable[[str], Any], only_text: Collection[str] = ()) -> None:
        """Beneath the keys in `only_text`, a value becomes a string. `$$` escapes the `$`."""
        self._name = re.compile(rf"\$(\$?)\{{{prefix}\.([^{{}}]+)\}}")
        self._look_up, self._only_text = look_up, only_text

    def fill(self, value: Any, keeps_type: bool = True) -> Any:
        if isinstance(value, dict):
            return {key: self.fill(part, keeps_type and key not in self._only_text) for key, part in value.items()}
        if isinstance(value, list):
            return [self.fill(part, keeps_type) for part in value]
        if not isinstance(value, str) or "${" not in value:
            return value
        whole = self._name.fullmatch(value)
        return self._look_up(whole[2]) if whole and not whole[1] and keeps_type else self._name.sub(self._text, value)

    def _text(self, match: re.Match[str]) -> str:
        value = match[0][1:] if match[1] else self._look_up(match[2])
        return value if isinstance(value, str) else json.dumps(value)
