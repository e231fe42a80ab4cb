"""Finds the old value that stood where a new random value stands. In doubt it finds none, and never a wrong one."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from enum import Enum, auto
from itertools import pairwise, product
from typing import NamedTuple

# Says whether the second text may be the old value of the first.
Accept = Callable[[str, str], bool]

_PEM = re.compile(r"-----BEGIN [A-Z ]+-----\n.*?-----END [A-Z ]+-----", re.DOTALL)
_TOKEN = re.compile(r"([\w+/-]+=*)")
_KEY_BEFORE = re.compile(r"[\w.-]+\W{1,8}$")
# A blank line, an INI section or a command's flag.
_HEADER = re.compile(r"\s*(\[.*\]|--?\w[\w.-]*)?\s*")


class Order(Enum):
    """What the position of a value says about whose it is."""

    FIXED = auto()  # Each comes from its own place in a template.
    LISTED = auto()  # They come from a loop, so a position holds only while the lines around it are the same.
    UNKNOWN = auto()  # They come from a loop, and the list may have changed elsewhere.


class _Lines(NamedTuple):
    """The lines of a text, and the positions of those that are alike apart from a random value."""

    all: Sequence[str]
    alike: Sequence[int]


def old_values(
    new: str, old: str, values: Collection[str], accept: Accept, order: Order = Order.FIXED
) -> dict[str, str]:
    """`values` are the random values in the text `new`."""
    blocks = {value for value in values if _PEM.match(value)}
    found = {value: twin for value in blocks if (twin := _old_block(new, old, value)) and accept(value, twin)}
    if not (values := {value for value in values if "\n" not in value}):
        return found
    splitter = re.compile(f"({'|'.join(map(re.escape, sorted(values, key=len, reverse=True)))})")
    new_lines, old_lines = new.split("\n"), old.split("\n")
    parts = {at: split for at, line in enumerate(new_lines) if len(split := splitter.split(line)) > 1}
    unchanged = set(new_lines) - {new_lines[at] for at in parts}
    candidates = [at for at, line in enumerate(old_lines) if line not in unchanged]
    for key in sorted({_key_of(split) for split in parts.values()}, key=lambda key: (-len(key), key)):
        news, matches = [at for at, split in parts.items() if _key_of(split) == key], {}
        for at, other in product(news, candidates):
            has_order = order is not Order.UNKNOWN or all(re.search(r"\w", text) for text in parts[at][2:-1:2])
            pairs = _whole_line(parts[at], old_lines[other])
            if has_order and pairs and all(accept(*pair) for pair in pairs):
                matches[at, other] = pairs
        # The other lines with this key count too. Their values may be escaped, or given.
        new_alike = _Lines(new_lines, _starting_with(key, new_lines) if key else news)
        old_alike = _Lines(old_lines, _starting_with(key, old_lines) if key else sorted({at for _, at in matches}))
        paired = _paired(new_alike, old_alike, order)
        for at, other in sorted(matches.keys() & paired):
            found |= dict(matches[at, other])
            candidates.remove(other)
            del parts[at]
        if len(new_alike.alike) + len(old_alike.alike) > 2:
            for at, other in paired:
                if at in parts:
                    found |= _by_keys([parts.pop(at)], [old_lines[other]], accept)
        if old_alike.alike and len(new_alike.alike) + len(old_alike.alike) > 2:
            parts = {at: split for at, split in parts.items() if at not in news}
    return _by_keys(list(parts.values()), [old_lines[at] for at in candidates], accept) | found


def _by_keys(splits: Sequence[list[str]], old_lines: list[str], accept: Accept) -> dict[str, str]:
    """For lines that were edited too, such as a URL with a new host."""
    keyed = [(before, value) for split in splits for before, value in zip(split[::2], split[1::2], strict=False)]
    keys, found = [match[0] if (match := _KEY_BEFORE.search(before)) else "" for before, _ in keyed], dict[str, str]()
    for key, (_, value) in zip(keys, keyed, strict=True):
        twins = set(_after_key(key, value, old_lines)) if keys.count(key) == 1 else set()
        if key and len(twins := {twin for twin in twins if accept(value, twin)}) == 1:
            found.setdefault(value, twins.pop())
    return found


def _key_of(split: list[str]) -> str:
    """A line up to the last word before its first random value."""
    return re.sub(r"\W*$", "", split[0])


def _starting_with(key: str, lines: Sequence[str]) -> list[int]:
    pattern = re.compile(rf"{re.escape(key)}(?![\w.-])")
    return [at for at, line in enumerate(lines) if pattern.match(line)]


def varying_parts(text: str, other: str, in_words: bool = True) -> set[str]:
    """The words of `text` that differ in `other`, which is the same template's output with other random values.

    Without `in_words`, a line has one part, from its first difference to its last.
    """
    parts = set()
    lines, others = text.split("\n"), other.split("\n")
    for line, twin in zip(lines, others, strict=True) if len(lines) == len(others) else [(text, other)]:
        words, twins = _TOKEN.split(line), _TOKEN.split(twin)
        if (in_words or line == twin) and words[::2] == twins[::2]:
            parts |= {word for word, its_twin in zip(words, twins, strict=True) if word != its_twin}
        else:
            start = _shared_words(line, twin)
            end = _shared_words(line[start:][::-1], twin[start:][::-1])
            parts.add(line[start : len(line) - end])
    return parts - {""}


def _shared_words(text: str, other: str) -> int:
    """The length of their common start, up to the word in which they differ."""
    differing = (at for at, pair in enumerate(zip(text, other, strict=False)) if pair[0] != pair[1])
    return len(re.sub(r"\w+$", "", text[: next(differing, min(len(text), len(other)))]))


def _old_block(new: str, old: str, value: str) -> str:
    """Certificates and keys are matched by their position among the blocks of their kind."""
    header = value.partition("\n")[0]
    blocks, twins = (
        [block for block in _PEM.findall(re.sub(r"\n +", "\n", text)) if block.startswith(header)]
        for text in (new, old)
    )
    if value.rstrip() not in blocks or len(blocks) != len(twins):
        return ""
    return f"{twins[blocks.index(value.rstrip())]}{value[len(value.rstrip()) :]}"


def _whole_line(split: list[str], line: str) -> list[tuple[str, str]]:
    """`split` alternates between fixed text and random values. Only a line's one value may have changed its length."""
    values = split[1::2]
    groups = [f"(.{{{len(value)}}})" for value in values] if len(values) > 1 else ["(.+)"]
    pattern = "".join(re.escape(text) + group for text, group in zip(split[::2], [*groups, ""], strict=True))
    match = re.fullmatch(pattern, line)
    return list(zip(values, match.groups(), strict=True)) if match else []


def _paired(new: _Lines, old: _Lines, order: Order) -> list[tuple[int, int]]:
    """Lines that are alike belong together if their records share a line that no other has, such as a user's name."""
    if len(new.alike) == len(old.alike) == 1 or not (new.alike and old.alike):
        return list(zip(new.alike, old.alike, strict=False))
    depth = max(min(map(_depth, side.all[a + 1 : b + 1])) for side in (new, old) for a, b in pairwise(side.alike))
    news, olds = _labels(new, depth), _labels(old, depth)
    votes = {(news[label], olds[label]) for label in news.keys() & olds.keys()}
    has_same_order = order is Order.FIXED or (order is Order.LISTED and _surroundings(new) == _surroundings(old))
    if has_same_order and len(new.alike) == len(old.alike):
        in_order = list(zip(new.alike, old.alike, strict=True))
        if votes <= set(in_order):
            return in_order
    rivals = Counter(at for at, _ in votes), Counter(other for _, other in votes)
    return [(at, other) for at, other in votes if rivals[0][at] == rivals[1][other] == 1]


def _depth(line: str) -> int:
    return -1 if _HEADER.fullmatch(line) and line[:1] != " " else len(line) - len(line.lstrip())


def _labels(lines: _Lines, depth: int) -> dict[str, int]:
    """The lines that only one record has, each with that record's random line. A record starts at this depth."""
    starts = [at for at, line in enumerate(lines.all) if _depth(line) <= depth]
    holders: dict[str, set[int]] = {}
    for at in lines.alike:
        start = max((start for start in starts if start <= at), default=0)
        end = min((start for start in starts if start > at), default=len(lines.all))
        for line in (*lines.all[start:at], *lines.all[at + 1 : end]):
            holders.setdefault(line.strip(" ,"), set()).add(at)
    return {line: min(found) for line, found in holders.items() if len(found) == 1 and re.search(r"\w", line)}


def _surroundings(lines: _Lines) -> list[str]:
    """The lines between those that are alike, and as many before the first and after the last."""
    gap = max((b - a - 1 for a, b in pairwise(lines.alike)), default=0)
    span = range(max(lines.alike[0] - gap, 0), min(lines.alike[-1] + gap + 1, len(lines.all)))
    return ["" if at in lines.alike else lines.all[at] for at in span]


def _after_key(key: str, value: str, lines: list[str]) -> Iterator[str]:
    """The words of the value's length that follow the key."""
    pattern = re.compile(rf"(?<![\w.-]){re.escape(key)}(.{{{len(value)}}})(?![A-Za-z0-9])")
    return (word for line in lines for word in pattern.findall(line))
