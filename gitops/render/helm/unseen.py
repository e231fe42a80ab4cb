"""Keeps the random values that cannot be seen in a chart's output: short, escaped or hashed ones.

Each is found by rendering again with another value in its place, and looking at which words change.
"""

from __future__ import annotations

import base64
import re
import string
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial

from gitops.core.hooks import RUNS_TO_COMPLETION
from gitops.core.structs import replace
from gitops.model import CONFIG_MAP, SECRET, Document
from gitops.render.helm import matching
from gitops.render.helm.calls import NOW
from gitops.render.helm.comparison import SHORTEST, Comparison, Field, Fields, Words, values_of
from gitops.render.helm.draws import Draw, Turn
from gitops.render.helm.fields import (
    ObjectKey,
    is_marker,
    with_field,
)
from gitops.render.helm.matching import Order

_LONG_LOOP = 16
_ALPHABETS = (string.ascii_lowercase, string.ascii_uppercase, string.digits)
_NEXT_CHARACTER = str.maketrans("".join(_ALPHABETS), "".join(each[1:] + each[0] for each in _ALPHABETS))


class UnseenKeeper:
    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison
        self.derived: set[str] = set()  # The words that vary with such a value.
        self.at_risk: Words = {}  # Old words of that kind, which must not be missing in the end.
        self.lost: set[Field] = set()

    def find_job_names(self) -> None:
        comparison = self._comparison

        def jobs(fields: Fields) -> set[ObjectKey]:
            return {field.key for field in fields if field.key.kind in RUNS_TO_COMPLETION}

        def renames_job(draws: Sequence[Draw]) -> bool:
            other = comparison.fields_with({draw.turn: _altered(draw) for draw in draws})
            return bool(other) and jobs(other) != jobs(comparison.fields)

        if comparison.renews and jobs(comparison.fields):
            draws = [draw for draw in comparison.output.draws if draw.is_text and self._is_unseen(draw)]
            if draws and renames_job(draws):
                comparison.job_names = {draw.turn for draw in draws if len(draws) == 1 or renames_job([draw])}

    def keep_short_texts(self) -> None:
        """Such a text, as a password's first letter is, is found by rendering again with another in its place."""
        draws = [draw for draw in self._comparison.output.draws if draw.is_text and len(draw.value) < SHORTEST]
        if not (self._comparison.old and draws and self._varying(draws) != {}):
            return
        found = {}
        for group in _groups(draws):
            for draw in group:
                if (old := self._old_short_text(draw)) is not None:
                    found[draw.turn] = old
                elif draw is group[0]:
                    break
        self._comparison.force(found)

    def keep_recorded(self) -> None:
        """A value that is escaped or encoded cannot be seen. Its recorded value is replayed and checked instead."""
        recorded = {(draw.turn, draw.function, draw.arguments): draw.value for draw in self._comparison.earlier.draws}
        tried = {}
        for draw in self._comparison.output.draws:
            value = recorded.get((draw.turn, draw.function, draw.arguments), draw.value)
            is_open = (
                draw.turn not in self._comparison.forced
                and value != draw.value
                and value not in self._comparison.forced.values()
            )
            if is_open and (draw.is_text or draw.function == "encryptAES") and not self._comparison.is_renewed(draw):
                tried[draw.turn] = value
        replayed = self._comparison.fields_with(tried) if tried else {}
        if replayed == self._comparison.fields:
            self._comparison.forced |= tried
        if not _differing_words(replayed, self._comparison.fields):
            return
        words = {}
        for turn in tried:
            others = {other: value for other, value in tried.items() if other != turn}
            words[turn] = _differing_words(
                replayed, self._comparison.fields_with(others) if others else self._comparison.fields
            )
        fitting = {turn: tried[turn] for turn in self._fitting(words, replayed)}
        for turn in tried:
            for field, found in words[turn].items():
                if turn in fitting:
                    self.derived |= found
                else:
                    self.at_risk.setdefault(field, set()).update(
                        word for word in found if word in self._comparison.old_text(field)
                    )
        self._comparison.force(fitting)

    def patch_derived(self) -> bool:
        """True if the output now differs from Helm's."""
        comparison, patches = self._comparison, self._restore_derived()
        documents = list(comparison.output.contents.documents)
        for index, (manifest, location) in enumerate(documents if patches else ()):
            for field, words in patches.items():
                if field.key == ObjectKey.of(manifest, comparison.namespace):
                    manifest = with_field(manifest, field.path, partial(_replaced, words))
            documents[index] = Document(manifest, location)
        if patches:
            comparison.replace_output(
                replace(comparison.output, contents=replace(comparison.output.contents, documents=documents))
            )
        return bool(patches)

    def _old_short_text(self, draw: Draw) -> str | None:
        other = self._comparison.fields_with({draw.turn: _altered(draw)})
        varying, found = self._varying([draw], other) or {}, None
        for word, old in self._old_words(varying).items():
            starts = (at for at in range(len(word)) if word.startswith(draw.value, at))
            for start, end in ((at, at + len(draw.value)) for at in starts):
                twin = word[:start] + _altered(draw) + word[end:]
                if any(twin in other[field] for field, words in varying.items() if word in words):
                    found = old if word == draw.value else old[start:end]
        return found

    def _is_unseen(self, draw: Draw) -> bool:
        return "\n" not in draw.value and (len(draw.value) < SHORTEST or not self._comparison.places(draw.value))

    def _fitting(self, words: Mapping[Turn, Words], fields: Fields) -> Iterator[Turn]:
        """The draws whose replayed text is at the same place in the old objects."""
        in_place: Words = {}
        for field in {field for found in words.values() for field in found if self._comparison.old_text(field)}:
            text, old = fields[field], self._comparison.old_text(field)
            # The values that are kept already tell apart the items of a list too.
            by_turn = {
                turn: {value}
                for turn, value in self._comparison.forced.items()
                if len(value) >= SHORTEST and value in text
            }
            by_turn |= {turn: found[field] for turn, found in words.items() if field in found}
            present, order = set[str]().union(*by_turn.values()), self._comparison.order(field, by_turn)
            if text != old or order is Order.UNKNOWN:
                twins = matching.old_values(text, old, present, lambda *_: True, order)
                present = {word for word, twin in twins.items() if word == twin}
            in_place[field] = present
        for turn, found in words.items():
            checked = found.keys() & in_place.keys()
            if checked and all(found[field] <= in_place[field] for field in checked):
                yield turn

    def _varying(self, draws: Sequence[Draw], other: Fields | None = None) -> Words | None:
        """The words that change if these draws do. None if that cannot be found out, or renames an object."""
        other = self._comparison.fields_with({draw.turn: _altered(draw) for draw in draws}) if other is None else other
        if not other or (
            len(draws) == 1 and {each.key for each in other} != {each.key for each in self._comparison.fields}
        ):
            return None
        fields = [field for field, text in self._comparison.fields.items() if other.get(field, text) != text]
        # A checksum may stay only if nothing that it could be a checksum of has changed.
        keeps_markers = not self._comparison.renews and not self._has_new_configuration(fields)
        fields = [field for field in fields if keeps_markers or not is_marker(field.path)]
        return {field: matching.varying_parts(self._comparison.fields[field], other[field]) for field in fields}

    def _has_new_configuration(self, varying: Collection[Field]) -> bool:
        configuration = (field for field in self._comparison.fields if field.key[:2] in (SECRET, CONFIG_MAP))
        data = (field for field in configuration if field.path[0] == "data" and field not in varying)
        return any(self._comparison.fields[field] != self._comparison.old_text(field) for field in data)

    def _old_words(self, varying: Words) -> dict[str, str]:
        fresh = {
            value
            for draw in self._comparison.output.draws
            if draw.turn not in self._comparison.forced
            for value in values_of(draw)
        }
        found: dict[str, str] = {}
        for field, words in varying.items():
            old = matching.old_values(
                self._comparison.fields[field], self._comparison.old_text(field), words | fresh, _has_same_form
            )
            found = {word: old[word] for word in words & old.keys()} | found
        return found

    def _restore_derived(self) -> dict[Field, dict[str, str]]:
        """Puts back the old words where they derive from a draw that cannot be seen itself, as a hash does.

        Nothing shows that the draw is a new one, as long as every word that depends on it gets its old value.
        """
        draws = [
            draw
            for draw in self._comparison.output.draws
            if draw.turn not in self._comparison.forced and not self._comparison.is_renewed(draw)
        ]
        draws = [draw for draw in draws if (draw.is_text or draw.function == NOW) and "\n" not in draw.value]
        unseen = [draw for draw in draws if self._is_unseen(draw)]
        if not (draws if self._comparison.old else unseen):
            return {}
        altered = self._comparison.fields_with({draw.turn: _altered(draw) for draw in draws})
        together = self._varying(draws, altered) or {}
        spans = _differing_words(self._comparison.fields, altered) if together else {}
        self.derived |= {span for field, found in spans.items() if field.is_lasting for span in found}
        self.derived |= {word for field, words in together.items() if field.is_lasting for word in words}
        if all(word == old for word, old in self._old_words(together).items()):
            return {}
        patches: dict[Field, dict[str, str]] = {}
        for group in _groups(draws):
            varying = self._varying(group) or {}
            old = self._old_words(varying)
            if all(draw in unseen for draw in group) and all(words <= old.keys() for words in varying.values()):
                self.derived |= {old[word] for field, words in varying.items() if field.is_lasting for word in words}
                for field, words in varying.items():
                    patches.setdefault(field, {}).update({word: old[word] for word in words if word != old[word]})
            elif group[0].function != NOW:
                was_random = (field for field, words in varying.items() if self._was_generated(field, words, old))
                self.lost.update(field for field in was_random if field.is_lasting)
        return {field: words for field, words in patches.items() if words}

    def _was_generated(self, field: Field, words: Collection[str], old: Mapping[str, str]) -> bool:
        known = self._comparison.known_passwords(field)
        return any(word in old and old[word] != word and (known is None or old[word] in known) for word in words)


def _groups(draws: Sequence[Draw]) -> Iterator[list[Draw]]:
    """Each group costs a run of Helm. A loop that draws a password by the character makes one group."""
    by_site: dict[str, list[Draw]] = {}
    for draw in draws:
        by_site.setdefault(draw.turn[0], []).append(draw)
    for group in by_site.values():
        if len(group) > _LONG_LOOP and all(len(draw.value) < SHORTEST for draw in group):
            yield group
        else:
            yield from ([draw] for draw in group)


def _differing_words(fields: Fields, others: Fields) -> Words:
    """Leaves out annotations and labels, which are meant to differ."""
    differing = [field for field, text in fields.items() if others.get(field, text) != text]
    lasting = (field for field in differing if not is_marker(field.path))
    return {field: matching.varying_parts(fields[field], others[field], in_words=False) for field in lasting}


def _has_same_form(word: str, old: str) -> bool:
    return len(word) == len(old) or (word.isdecimal() and old.isdecimal())


def _altered(draw: Draw) -> str:
    """A value of the same form that differs in every letter and digit."""
    if draw.function == NOW:
        return "2002-02-02T02:02:02.2Z"
    altered = draw.value.translate(_NEXT_CHARACTER)
    if draw.function == "randBytes":
        return base64.b64encode(bytes(byte ^ 0x55 for byte in base64.b64decode(draw.value))).decode()
    return altered if altered != draw.value else "x" * len(draw.value)


def _replaced(words: Mapping[str, str], text: str) -> str:
    pattern = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    return re.sub(rf"(?<![\w+/-])({pattern})(?![\w+/-])", lambda match: words[match[0]], text)
