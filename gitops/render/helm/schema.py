"""Makes a chart's values.schema.json self-contained. Helm would resolve a `$ref` from any file or host by itself."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin

from gitops.errors import SourceError
from gitops.model import encode

_DEFINITIONS = "x-gitops-referenced"
_IN_CHART = "file:///"
_MAX_DOCUMENTS = 500
# Keywords whose value is data, in which a `$ref` key refers to nothing.
_DATA = ("default", "examples", "const", "enum")
_NAMED_SCHEMAS = ("properties", "patternProperties", "definitions", "$defs", "dependentSchemas")

# Returns a file of the chart or what a URL serves. None leaves whatever refers to it unchecked.
Reader = Callable[[str], bytes | None]


def bundled(name: str, schema: bytes, read_file: Callable[[str], bytes | None], read_url: Reader) -> bytes:
    """`name` is the schema's path in the chart."""
    own = _IN_CHART + name
    root = _parsed(schema, name)
    base = urljoin(own, str(root.get("$id", ""))) if isinstance(root, dict) else own
    pointers, documents = {own: "#", urldefrag(base).url: "#"}, dict[str, Any]()

    def pointer_to(url: str, beside: str) -> str | None:
        """`beside` is where the same reference leads from the file itself, whatever its `$id` says."""
        if url not in pointers:
            path = unquote(beside.removeprefix(_IN_CHART))
            data = read_file(path) if beside.startswith(_IN_CHART) else None
            if data is None and not url.startswith(("http://", "https://")):
                raise SourceError(f"{name} refers to {path}, which the chart does not have")
            place = url if data is None else beside
            if data is None and (data := read_url(url)) is None:
                return None
            if len(documents) >= _MAX_DOCUMENTS:
                raise SourceError(f"{name} refers to more than {_MAX_DOCUMENTS} other schemas")
            key = str(len(documents))
            pointers[url], documents[key] = f"#/{_DEFINITIONS}/{key}", None
            document = _parsed(data, place.removeprefix(_IN_CHART))
            if isinstance(document, dict):
                document = {word: value for word, value in document.items() if word not in ("$id", "$schema")}
            documents[key] = resolved(document, url, place)
        return pointers[url]

    def resolved(value: Any, url: str, place: str, is_schema: bool = True) -> Any:
        if isinstance(value, list):
            return [resolved(item, url, place) for item in value]
        if not isinstance(value, dict):
            return value
        result = {}
        for key, child in value.items():
            if is_schema and key == "$ref" and isinstance(child, str):
                target, fragment = urldefrag(urljoin(url, child))
                if pointer := pointer_to(target, urldefrag(urljoin(place, child)).url):
                    result[key] = pointer + fragment if fragment.startswith("/") or not fragment else f"#{fragment}"
            elif is_schema and key in _DATA:
                result[key] = child
            else:
                result[key] = resolved(child, url, place, not (is_schema and key in _NAMED_SCHEMAS))
        return result

    root = resolved(root, base, own)
    return encode({**root, _DEFINITIONS: documents} if documents else root)


def _parsed(data: bytes, name: str) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise SourceError(f"{name} is not JSON: {error}") from None
