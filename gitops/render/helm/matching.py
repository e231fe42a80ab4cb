"""Finds the old value that stood where a new random value stands. In doubt it finds none, and never a wrong one."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator

# Says whether the second text may be the old value of the first.
Accept = Callable[[str, str], bool]

_PEM = re.compile(r"-----BEGIN [A-Z ]+-----\n.*?-----END [A-Z ]+-----", re.DOTALL)
_TOKEN = re.compile(r"([\w+/-]+=*)")
_KEY_BEFORE = re.compile(r"[\w.-]+\W{1,8}$")
_CONTEXT_LINES = 5


def old_values(new: str, old: str, values: Collection[str], accept: Accept) -> dict[str, str]:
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
    matches = []
    for at, split in parts.items():
        for other in candidates:
            pairs = _whole_line(split, old_lines[other])
            if pairs and all(accept(*pair) for pair in pairs):
                matches.append((_agreement(new_lines, old_lines, at, other), at, other, pairs))
    for at, other, pairs in _unambiguous(matches):
        found |= dict(pairs)
        candidates.remove(other)
        del parts[at]
    # What is left is on a line that was edited too, such as a URL with a new host.
    keyed = [
        (before, value) for split in parts.values() for before, value in zip(split[::2], split[1::2], strict=False)
    ]
    keys = [match[0] if (match := _KEY_BEFORE.search(before)) else "" for before, _ in keyed]
    for key, (_, value) in zip(keys, keyed, strict=True):
        twins = set(_after_key(key, value, [old_lines[at] for at in candidates])) if keys.count(key) == 1 else set()
        if key and len(twins := {twin for twin in twins if accept(value, twin)}) == 1:
            found.setdefault(value, twins.pop())
    return found


def varying_parts(text: str, other: str) -> set[str]:
    """The words of `text` that differ in `other`, which is the same template's output with other random values."""
    parts = set()
    lines, others = text.split("\n"), other.split("\n")
    for line, twin in zip(lines, others, strict=True) if len(lines) == len(others) else [(text, other)]:
        words, twins = _TOKEN.split(line), _TOKEN.split(twin)
        if words[::2] == twins[::2]:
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


def _agreement(new: list[str], old: list[str], at: int, other: int) -> int:
    """How many of the lines just above are the same. They tell apart the same key in two sections."""
    count = 0
    while count < min(_CONTEXT_LINES, at, other) and new[at - count - 1] == old[other - count - 1]:
        count += 1
    return count


def _unambiguous(
    matches: list[tuple[int, int, int, list[tuple[str, str]]]],
) -> Iterator[tuple[int, int, list[tuple[str, str]]]]:
    """The best pairs of a new and an old line come first. Equally good ones pair up in order, or not at all."""
    while matches:
        best = max(match[0] for match in matches)
        _, at, other, _ = next(match for match in matches if match[0] == best)
        olds = sorted(match[2] for match in matches if match[:2] == (best, at))
        news = sorted(match[1] for match in matches if (match[0], match[2]) == (best, other))
        pairs = {(match[1], match[2]): match[3] for match in matches}
        for pair in zip(news, olds, strict=True) if len(news) == len(olds) else ():
            if pair in pairs:
                yield *pair, pairs[pair]
        matches = [match for match in matches if match[1] not in news and match[2] not in olds]


def _after_key(key: str, value: str, lines: list[str]) -> Iterator[str]:
    """The words of the value's length that follow the key."""
    pattern = re.compile(rf"(?<![\w.-]){re.escape(key)}(.{{{len(value)}}})(?![A-Za-z0-9])")
    return (word for line in lines for word in pattern.findall(line))
