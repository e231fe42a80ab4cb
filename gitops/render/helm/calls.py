"""Finds the calls in a chart's templates whose result differs from run to run, and routes them through helpers.

A call such as `randAlphaNum 20` becomes ``list `gitops:randAlphaNum` 20 | include `gitops.text.SITE` ``. The helper
decides the result, so everything that the chart derives from it is still computed by Helm. Lines keep their numbers.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from typing import NamedTuple

from gitops.sources.cache import key_of
from gitops.sources.temp_files import Files

# By function, the number of arguments that it takes.
TEXTS = {
    **dict.fromkeys(("randAlphaNum", "randAlpha", "randNumeric", "randAscii", "randBytes", "shuffle"), 1),
    "uuidv4": 0,
    "randInt": 2,
    "genPrivateKey": 1,
}
HASHES = {"bcrypt": 1, "htpasswd": 2, "encryptAES": 2}
CERTIFICATES = {
    "genCA": 2,
    "genSelfSignedCert": 4,
    "genSignedCert": 5,
    "genCAWithKey": 3,
    "genSelfSignedCertWithKey": 5,
    "genSignedCertWithKey": 6,
}
NOW = "now"
ARITIES = {**TEXTS, **HASHES, **CERTIFICATES, NOW: 0}
# Stands for a chain such as `randAlphaNum 32 | sha256sum`, in whose result the random text cannot be recognised.
DERIVED = "derived"
TIME_LAYOUT = "2006-01-02T15:04:05.999999999Z07:00"
HELPERS_FILE = "chart/templates/_gitops_random.tpl"

_DIGESTS = frozenset({"sha1sum", "sha256sum", "sha512sum"})
_TRANSFORMS = _DIGESTS.union(
    ("lower", "upper", "title", "nospace", "trunc", "substr", "replace", "regexReplaceAll", "regexReplaceAllLiteral"),
    ["b32enc"],
)
_KEYWORDS = frozenset({"if", "else", "with", "range", "template", "block"})
_MENTION = re.compile(rb"\b(rand[A-Z]|gen[A-Z]|uuidv4|shuffle|bcrypt|htpasswd|encryptAES|now\b|keys\b)")
_COMMENT = re.compile(r"-?\s*/\*.*?\*/", re.DOTALL)
# In JSON, or in a quoted YAML string, the quotes and line ends of a template are escaped.
_TOKEN = re.compile(
    r"""(?P<end>-?\}\})|(?P<space>(?:\s|\\[nrt])+)"""
    r"""|(?P<text>\\"(?:(?!\\").)*\\"|"(?:[^"\\\n]|\\.)*"|`[^`]*`)|(?P<sign>:=|[()|=,])|[\w.$]+|.""",
    re.DOTALL,
)
_LABEL = re.compile(r"""([\w./-]+)["']?\s*[:=][^:=]*$""")
_BEFORE_NAME = re.compile(rb'list (?=[`"]gitops:)')
_REWRITTEN = re.compile(
    r"list `gitops:(\w+)`| \| list `gitops:`| \| include `gitops\.(?:text\.\w+`|json\.\w+` \| fromJson"
    r"|int\.\w+` \| atoi|time\.\w+` \| toDate `[^`]*`)"
)


class Call(NamedTuple):
    function: str
    start: int  # Of the function's name.
    end: int  # Of its last argument.
    is_operand: bool = False
    label: str = ""  # The key or variable that its result is given to. For a name, the line up to the call.
    quote: str = "`"
    is_quoted: bool = False  # It is in a string, and so runs only if that is passed to `tpl`.


class Site(NamedTuple):
    name: str
    file: str
    repeat: int  # How many earlier calls in the file have the same label.
    call: Call

    @property
    def helper(self) -> str:
        return f"gitops.{_result_type(self.call.function)}.{self.name}"

    @property
    def may_be_text(self) -> bool:
        """What looks like a template in a value or a file may be one for `tpl`, or for some other program."""
        return self.call.is_quoted or "/templates/" not in self.file


class _Token(NamedTuple):
    text: str
    start: int
    end: int
    inner: list[_Token] | None = None  # The tokens between parentheses.


def sites_in(files: Files) -> list[Site]:
    sites = []
    for path, data in files.items():
        labels = Counter[str]()
        for position, call in enumerate(_calls_in(data)):
            if call.function != "keys":
                sites.append(Site(key_of(path, position)[:10], path, labels[call.label], call))
                labels[call.label] += 1
    return sites


def rewritten(files: Files, helper: Callable[[Site], str] | None, skipped: Collection[str] = ()) -> dict[str, bytes]:
    """`helper` gives the body of a site's helper, whose dot is the function's name followed by its arguments.

    Without it, only `keys` is rewritten. Go returns a map's keys in any order, and so sorted is one right answer.
    """
    sites = [site for site in sites_in(files) if site.name not in skipped] if helper else []
    edits: dict[str, list[tuple[int, int, str]]] = {}
    for site in sites:
        edits.setdefault(site.file, []).extend(_edits(site))
    for path, data in files.items():
        if "/templates/" in path:
            for call in _calls_in(data):
                if call.function == "keys" and not call.is_quoted:
                    edits.setdefault(path, []).insert(0, (call.end, call.end, " | sortAlpha"))
    result = {**files, **{path: _edited(files[path], its_edits) for path, its_edits in edits.items()}}
    if helper and sites:
        definitions = (
            f'{{{{- define "{site.helper}" }}}}{_check(site)}{helper(site)}{{{{ end }}}}\n' for site in sites
        )
        result[HELPERS_FILE] = "".join(definitions).encode()
    return result


def padded(files: Files, sites: Collection[Site]) -> dict[str, bytes]:
    """The rewritten files, with a space added to the calls in the files of these sites. They run as before."""
    return {**files, **{site.file: _BEFORE_NAME.sub(b"list  ", files[site.file]) for site in sites}}


def restored(text: str) -> str:
    """Undoes `rewritten` in a value."""
    return _REWRITTEN.sub(lambda match: match[1] or "", text)


def _check(site: Site) -> str:
    """Go cannot count the arguments of a call that has become a list."""
    count = ARITIES.get(site.call.function, 1)
    message = f"wrong number of args for {site.call.function}: want {count}"
    return f"{{{{ if ne (len .) {count + 1} }}}}{{{{ fail `{message}` }}}}{{{{ end }}}}"


def _result_type(function: str) -> str:
    return "json" if function in CERTIFICATES else {"randInt": "int", NOW: "time"}.get(function, "text")


def _edits(site: Site) -> list[tuple[int, int, str]]:
    call, quote = site.call, site.call.quote
    decoders = {"json": " | fromJson", "int": " | atoi", "time": f" | toDate {quote}{TIME_LAYOUT}{quote}"}
    tail = f" | include {quote}{site.helper}{quote}{decoders.get(_result_type(call.function), '')}"
    if call.function == DERIVED:
        return [(call.end, call.end, f" | list {quote}gitops:{quote}{tail}")]
    head = f"list {quote}gitops:{call.function}{quote}"
    if call.is_operand:
        return [(call.start, call.end, f"({head}{tail})")]
    return [(call.start, call.start + len(call.function), head), (call.end, call.end, tail)]


def _edited(data: bytes, edits: list[tuple[int, int, str]]) -> bytes:
    pieces, position = [], 0
    for start, end, text in sorted(edits, key=lambda edit: edit[0]):
        pieces += [data[position:start], text.encode()]
        position = end
    return b"".join([*pieces, data[position:]])


@lru_cache(4096)  # Many charts share a library.
def _calls_in(data: bytes) -> tuple[Call, ...]:
    if b"{{" not in data or not _MENTION.search(data):
        return ()
    # Latin-1 keeps the offsets of characters and bytes equal.
    return tuple(_calls_between(data.decode("latin-1"), 0, len(data)))


def _calls_between(text: str, position: int, end: int) -> Iterator[Call]:
    while (start := text.find("{{", position, end)) >= 0:
        comment = _COMMENT.match(text, start + 2, end)
        tokens, position = _tokens(text, comment.end() if comment else start + 2, end)
        calls = list[Call]()
        _read_pipeline(text, tokens, calls)
        line = text[max(text.rfind("\n", 0, start) + 1, start - 200) : start] if calls else ""
        variable = next((token.text for token in tokens[:1] if token.text.startswith("$")), "")
        label = found[1] if (found := _LABEL.search(line)) else ""
        label = line.strip() if label == "name" else label
        yield from (call._replace(label=call.label or variable or label) for call in calls)


def _tokens(text: str, position: int, end: int) -> tuple[list[_Token], int]:
    """Reads one action, and returns where it ends. One that is never closed has no tokens."""
    stack: list[tuple[int, list[_Token]]] = [(position, [])]
    for match in _TOKEN.finditer(text, position + text.startswith("-", position), end):
        if match["end"]:
            return stack[0][1], match.end()
        if match[0] == "{":
            return [], match.start()
        if match[0] == "(":
            stack.append((match.start(), []))
        elif match[0] == ")" and len(stack) > 1:
            start, inner = stack.pop()
            stack[-1][1].append(_Token("", start, match.end(), inner))
        elif not match["space"]:
            stack[-1][1].append(_Token(match[0], match.start(), match.end()))
    return [], end


def _read_pipeline(text: str, tokens: list[_Token], calls: list[Call]) -> bool:
    """Adds its calls. True if its result is random text, transformed or not."""
    signs = [index for index, token in enumerate(tokens) if token.text in (":=", "=")]
    tokens = tokens[signs[0] + 1 :] if signs else tokens
    while tokens and tokens[0].text in _KEYWORDS:
        tokens = tokens[2 if tokens[0].text in ("template", "block") else 1 :]
    commands: list[list[_Token]] = [[]]
    for token in tokens:
        if token.text == "|":
            commands.append([])
        else:
            commands[-1].append(token)
    is_random, first = False, len(calls)
    for head, *operands in filter(None, commands):
        has_random_operand = [_read_operand(text, operand, calls) for operand in operands].count(True) > 0
        function, end = head.text, (operands or [head])[-1].end
        # The digest of the time is no time. Like a password, it cannot be made again.
        is_random |= function in _DIGESTS and any(call.function == NOW for call in calls[first:])
        if function in ARITIES or function == "keys":
            calls.append(Call(function, head.start, end))
            is_random = function in TEXTS
        elif function in _TRANSFORMS and (is_random or has_random_operand):
            calls.append(Call(DERIVED, head.start, end))
            is_random = True
        else:
            is_random = _read_operand(text, head, calls)
    return is_random


def _read_operand(text: str, token: _Token, calls: list[Call]) -> bool:
    function = token.text.partition(".")[0]
    if token.inner is not None:
        return _read_pipeline(text, token.inner, calls)
    if ARITIES.get(function) == 0:
        calls.append(Call(function, token.start, token.start + len(function), is_operand=True))
    elif token.text.startswith(('"', "`")) and "{{" in token.text:
        quote = '"' if token.text.startswith("`") else "`"
        quoted = _calls_between(text, token.start + 1, token.end - 1)
        calls += (call._replace(quote=quote, is_quoted=True) for call in quoted)
    return function in TEXTS
