"""Parses one YAML or JSON file into its documents, and reports every syntax error in it."""

from __future__ import annotations

import codecs
import json
import posixpath
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import yaml

from gitops.core.fieldpath import leaves
from gitops.errors import SourceError
from gitops.sources import limits
from gitops.sources.yaml_reader import (
    NON_BREAKING_SPACE,
    NON_BREAKING_SPACES,
    UNQUOTED_TAG,
    LimitError,
    Parsed,
    ParseError,
    TypoError,
    as_json,
    check_limits,
    read_stream,
)

_BOMS = {"utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)}
_SEPARATOR = re.compile(r"^(?=---(?:\s|$))", re.MULTILINE)
_BOM_AT_START = re.compile(r"(\A|^---[^\n]*\n|^(?=\ufeff---))\ufeff+", re.MULTILINE)
_ONLY_DIRECTIVES = re.compile(r"(?:(?:%[^\n]*|[ \t]*(?:#[^\n]*)?)\n)*")
_JSON_START = re.compile(r"\s*[{\[]")
_NOT_SPACE = re.compile(r"\S")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_ANCHOR, _ALIAS = re.compile(rb"&[\w-]"), re.compile(rb"\*[\w-]")
_FENCE = re.compile(r"\s*(```|~~~)")
_BAD_INDENT = re.compile(rf" *[{NON_BREAKING_SPACES}]")
_BAD_SEPARATOR = re.compile(rf" *(-|(- +)?[\w./\"'-]+:)[{NON_BREAKING_SPACES}]")
# These find the few files that are worth parsing for typos.
_LONE_TAG = re.compile(rb"!(?<=[\s\[]!)\S*[ \t]*(?:[#,\]}\r\n]|\Z)")
_PASTE_SIGNS = (b"\n```", b"\n~~~", *(space.encode() for space in NON_BREAKING_SPACES))
_HINTS = (
    (re.compile(r"^(<{7}|={7}|>{7})( |$)", re.MULTILINE), "The file has merge conflict markers."),
    (re.compile(r"^ *\t", re.MULTILINE), "YAML is indented with spaces, not tabs."),
    (re.compile(f"^{_BAD_INDENT.pattern}", re.MULTILINE), f"The indentation holds {NON_BREAKING_SPACE}."),
    (re.compile(r"^(```|~~~)", re.MULTILINE), "The file has a Markdown code fence. Remove it."),
    (re.compile(r"\{\{"), "If this file is a template, add it to exclude in gitops.yaml."),
)


def parse(data: bytes, every_line: bool = False) -> tuple[list[Parsed], list[ParseError]]:
    try:
        text = _decode(data)
        return (_parse_json(text, every_line), []) if _JSON_START.match(text) else _parse_yaml(text, every_line)
    except ParseError as error:
        return [], [error]
    except json.JSONDecodeError as error:
        # It may be YAML in flow style.
        documents, errors = _parse_yaml(text, every_line)
        if errors and re.match(r'[\s\[]*\{\s*"', text) and not documents:
            message = f"invalid JSON: {error.msg[0].lower()}{error.msg[1:]}"
            return [], [_paste_error(text, error.lineno - 1, error.lineno - 1, 1) or ParseError(error.lineno, message)]
        return documents, errors


def excess_aliased(documents: list[Parsed], data: bytes) -> int:
    """How much a file's aliases add beyond what its size allows."""
    return max(0, sum(parsed.aliased for parsed in documents) - limits.ALIASED_PER_BYTE * len(data))


def check_aliases(files: Mapping[str, bytes]) -> None:
    """Applies the limits to files that another program will parse. Inline patches count too."""
    excess = 0
    for name, data in files.items():
        # The search for anchors needs UTF-8.
        data = data.decode("utf-16", "replace").encode() if data.startswith(_BOMS["utf-16"]) else data
        pending = [data]
        while pending:
            if not (_ANCHOR.search(text := pending.pop()) and _ALIAS.search(text)):
                continue
            documents, errors = parse(text)
            excess += excess_aliased(documents, text)
            limit = next((str(error) for error in errors if isinstance(error, LimitError)), "")
            if limit or excess > limits.MAX_ALIASED_FOR_PROGRAM:
                raise SourceError(f"{name}: {limit or limits.TOO_MANY_ALIASES}")
            has_patches = posixpath.basename(name).lower().startswith("kustomization") or b"Transformer" in data
            if text is data and has_patches:
                pending += [
                    leaf.encode() for parsed in documents for leaf in leaves(parsed.value) if isinstance(leaf, str)
                ]


def check_typos(name: str, data: bytes) -> None:
    """For YAML that Helm or kustomize will read. They would accept a typo silently, or fail without its cause."""
    if typo := _first_typo(data):
        raise SourceError(f"{name}:{typo[0]}: {typo[1]}")


@lru_cache(8192)  # Many overlays read the same file.
def _first_typo(data: bytes) -> tuple[int, str] | None:
    has_sign = any(sign in data for sign in (*_PASTE_SIGNS, b"!!binary"))
    if not (has_sign or _LONE_TAG.search(data) or data.startswith((b"```", b"~~~"))):
        return None
    documents, errors = parse(data)
    typos = [(error.line, str(error)) for error in errors if isinstance(error, TypoError)]
    typos += [error for parsed in documents for error in parsed.json_errors if "!!binary" in error[1]]
    return min([*typos, *(typo for parsed in documents for typo in parsed.typos)], default=None)


def load_all(data: bytes) -> list[Any]:
    """Returns the value of each document that parses and is not empty."""
    return [parsed.value for parsed in parse(data)[0] if parsed.value]


@lru_cache(256)
def load_first(data: bytes) -> Any:
    """The value is shared, since many releases use one chart. Do not change it."""
    return next(iter(load_all(data)), None)


def _decode(data: bytes) -> str:
    encoding = next((name for name, boms in _BOMS.items() if data.startswith(boms)), "utf-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, errors="replace").count("\n") + 1
        raise ParseError(line, f"the file is not valid {encoding.upper()}. Save it as UTF-8") from None
    if "\0" in text[:2]:
        raise ParseError(1, "the file is not UTF-8, and has no byte order mark. Save it as UTF-8")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\ufeff" in text:
        text = _BOM_AT_START.sub(r"\1", text)
    # kubectl reads by lines, so a block scalar at the end of a file always ends in a newline.
    return text if text.endswith("\n") else text + "\n"


def _parse_yaml(text: str, every_line: bool) -> tuple[list[Parsed], list[ParseError]]:
    with suppress(yaml.YAMLError, ParseError, UnicodeError):
        return list(read_stream(text, 1, every_line)), []
    # libyaml cannot continue after an error, so parse each document separately.
    documents, errors, line = [], [], 1
    for chunk in _SEPARATOR.split(text):
        if not _ONLY_DIRECTIVES.fullmatch(chunk):
            try:
                documents += _parse_chunk(chunk, line, every_line)
            except ParseError as error:
                errors.append(error)
        line += chunk.count("\n")
    return documents, errors


def _parse_chunk(chunk: str, line: int, every_line: bool) -> list[Parsed]:
    repairs = 0
    while True:
        try:
            return list(read_stream(chunk, line, every_line))
        except yaml.MarkedYAMLError as error:
            at = error.problem_mark.index if error.problem_mark else 0
            if "unknown escape" not in str(error.problem) or chunk[at : at + 2] != "\\'" or repairs > 1000:
                raise _explain(error, chunk, line) from None
            # kubectl reads \' in double quotes as ', and libyaml does not.
            chunk, repairs = chunk[:at] + chunk[at + 1 :], repairs + 1
        except yaml.reader.ReaderError as error:
            line += chunk.encode()[: error.position].count(b"\n")
            raise ParseError(line, "invalid YAML: control characters are not allowed") from None
        except UnicodeError:
            raise TypoError(line, f"a tag is not valid UTF-8. {UNQUOTED_TAG}") from None


def _explain(error: yaml.MarkedYAMLError, chunk: str, first_line: int) -> ParseError:
    last = max(chunk.count("\n") - 1, 0)
    line = min(error.problem_mark.line, last) if error.problem_mark else 0
    if "nesting depth" in str(error.problem):
        return ParseError(line + first_line, limits.TOO_DEEP)
    if re.search(r"\btag\b", f"{error.context} {error.problem}"):
        return TypoError(line + first_line, UNQUOTED_TAG)
    # A key that lacks its colon is noticed only at the next token, which may be many lines further on.
    begins = error.context_mark.line if error.context_mark and "simple key" in str(error.context) else line
    if pasted := _paste_error(chunk, min(begins, line), line, first_line):
        return pasted
    if "scanning an alias" in str(error.context):
        return ParseError(line + first_line, "invalid YAML: a string that begins with * needs quotes")
    message = f"invalid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line < line:
        message += f", {error.context} that begins on line {error.context_mark.line + first_line}"
    hint = next((f" {hint}" for pattern, hint in _HINTS if pattern.search(chunk)), "")
    return ParseError(line + first_line, f"{message}.{hint}")


def _paste_error(text: str, begins: int, ends: int, first_line: int) -> TypoError | None:
    """Explains a syntax error by what a copy from a web page or a chat left on its lines, or on the one above."""
    lines = text.split("\n")
    above = next((index for index in reversed(range(begins)) if lines[index].strip(" ")), begins)
    for index in (*range(begins, min(ends + 1, len(lines))), above):
        # An indented fence above the error is more likely the end of a block of text.
        if _FENCE.match(lines[index]) and (index >= begins or not lines[index].startswith(" ")):
            return TypoError(index + first_line, "this line is a Markdown code fence, which is not YAML. Remove it")
        if _BAD_INDENT.match(lines[index]):
            return TypoError(index + first_line, f"the indentation holds {NON_BREAKING_SPACE}")
        if _BAD_SEPARATOR.match(lines[index]):
            return TypoError(index + first_line, f"a colon or a dash is followed by {NON_BREAKING_SPACE}")
    return None


def _parse_json(text: str, every_line: bool) -> list[Parsed]:
    """libyaml rejects some valid JSON: surrogate pairs, long keys, and several values in a row."""
    repeated: list[str] = []

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for key, value in pairs:
            if key in result:
                repeated.append(key)
            result[key] = value
        return result

    def number(digits: str) -> Any:
        return as_json(int(digits) if len(digits) < 21 and digits.lstrip("-").isdigit() else float(digits))

    decoder = json.JSONDecoder(object_pairs_hook=mapping, parse_float=number, parse_int=number, parse_constant=number)
    documents, end, line, counted = [], 0, 1, 0
    while next_value := _NOT_SPACE.search(text, end):
        start = next_value.start()
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except RecursionError:
            raise ParseError(line, limits.TOO_DEEP) from None
        except json.JSONDecodeError:
            raise
        except ValueError as error:
            raise ParseError(line, str(error)) from None
        check_limits(value, line)
        if _SURROGATE_ESCAPE.search(text, start, end) and _SURROGATE.search(json.dumps(value, ensure_ascii=False)):
            raise ParseError(line, "invalid JSON: a \\u escape is half of a surrogate pair, which is no character")
        parsed = Parsed(value, line, duplicates=[(line, key) for key in repeated])
        if every_line or repeated or isinstance(value, list) or (isinstance(value, dict) and "items" in value):
            with suppress(yaml.YAMLError, ParseError):
                located = next(read_stream(text[start:end], line, every_line))
                parsed.lines, parsed.duplicates = located.lines, located.duplicates
        repeated.clear()
        documents.append(parsed)
    return documents
