"""Compares a chart's output with the deployed objects, and renders it again when a draw gets its old value."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct

from gitops.core.fieldpath import Pattern
from gitops.core.hooks import RUNS_TO_COMPLETION
from gitops.errors import SourceError
from gitops.model import SECRET, Manifest
from gitops.render.helm.calls import CERTIFICATES, NOW
from gitops.render.helm.draws import Draw, DrawRecorder, Turn
from gitops.render.helm.dry_run import Output
from gitops.render.helm.fields import (
    ObjectKey,
    holds_any,
    is_marker,
    records_of,
)
from gitops.render.helm.matching import Order

# A shorter value cannot be told from other text, and so is found only by what changes with it.
SHORTEST = 5
_NAME = ("metadata", "name")


class Field(NamedTuple):
    key: ObjectKey
    path: Pattern

    @property
    def is_secret(self) -> bool:
        return self.key[:2] == SECRET and self.path[0] == "data"

    @property
    def is_lasting(self) -> bool:
        """Whether something may depend on a random value in it."""
        return not is_marker(self.path) and self.key.kind not in RUNS_TO_COMPLETION


Fields = dict[Field, str]
Words = dict[Field, set[str]]
Render = Callable[[DrawRecorder], Output]


class Earlier(Struct, frozen=True):
    """What is deployed."""

    # Given the new objects that may hold a random value, returns old ones whose generated values were not recorded.
    find: Callable[[Sequence[Manifest]], Iterable[Manifest]]
    # What gitops has stored, which comes first.
    stored: Sequence[Manifest] = ()
    passwords: frozenset[str] = frozenset()
    draws: Sequence[Draw] = ()


class Comparison:
    """With `renews`, what is meant to differ in each revision does: a Job's name, an annotation, or the time."""

    def __init__(self, render: Render, output: Output, earlier: Earlier, namespace: str, renews: bool) -> None:
        self._render, self.earlier, self.namespace, self.renews = render, earlier, namespace, renews
        self._stored = {ObjectKey.of(manifest, namespace) for manifest in earlier.stored}
        self.old: dict[ObjectKey, dict[Pattern, str]] = {}
        self.forced: dict[Turn, str] = {}
        self.job_names: set[Turn] = set()  # The draws that name a Job or a Pod, although they cannot be seen there.
        self.replace_output(output)

    def replace_output(self, output: Output) -> None:
        self.output, self.fields = output, self._fields_in(output)

    def read_old_objects(self) -> None:
        values = [value for draw in self.output.draws for value in values_of(draw)]
        holders = {field.key for field, text in self.fields.items() if field.is_secret or holds_any(text, values)}
        manifests = (manifest for manifest, _ in self.output.contents.documents)
        wanted = [manifest for manifest in manifests if ObjectKey.of(manifest, self.namespace) in holders]
        unrecorded = [manifest for manifest in wanted if ObjectKey.of(manifest, self.namespace) not in self._stored]
        for manifest in (*self.earlier.stored, *self.earlier.find(unrecorded)):
            self.old.setdefault(ObjectKey.of(manifest, self.namespace), dict(records_of(manifest)))

    def force(self, values: Mapping[Turn, str]) -> None:
        if any(values.get(draw.turn, draw.value) != draw.value for draw in self.output.draws):
            self.replace_output(self._render(DrawRecorder(self.output.draws, {**self.forced, **values})))
        self.forced |= values

    def fields_with(self, values: Mapping[Turn, str]) -> Fields:
        """Renders with other values for these draws. Empty if that fails."""
        with suppress(SourceError):
            return self._fields_in(self._render(DrawRecorder(self.output.draws, {**self.forced, **values})))
        return {}

    def places(self, value: str) -> list[Field]:
        return [field for field, text in self.fields.items() if holds_any(text, [value])]

    def is_renewed(self, draw: Draw) -> bool:
        if not self.renews or not draw.is_text:
            return self.renews and draw.function == NOW
        places = self.places(draw.value) if len(draw.value) >= SHORTEST else []
        names_job = any(field.path == _NAME and field.key.kind in RUNS_TO_COMPLETION for field in places)
        return (
            names_job
            or draw.turn in self.job_names
            or (bool(places) and all(is_marker(field.path) for field in places))
        )

    def old_text(self, field: Field) -> str:
        return self.old.get(self._old_key(field.key), {}).get(field.path, "")

    def known_passwords(self, field: Field) -> frozenset[str] | None:
        return self.earlier.passwords if self._old_key(field.key) in self._stored else None

    def order(self, field: Field, turns: Collection[Turn]) -> Order:
        """`turns` are those of the values in the field."""
        if len(sites := {site for site, _ in turns}) == len(turns):
            is_looped = any(draw.turn[0] in sites and draw.turn[1] for draw in self.output.draws)
            return Order.LISTED if is_looped else Order.FIXED
        values = [value for draw in self.output.draws for value in values_of(draw)]
        others = (other for other in self.fields if other.key == field.key and other.path[0] != "metadata")
        texts = ((self.fields[other], self.old_text(other)) for other in others if other != field)
        is_same = all(old in ("", text) or holds_any(text, values) for text, old in texts)
        return Order.LISTED if is_same else Order.UNKNOWN

    def _old_key(self, key: ObjectKey) -> ObjectKey:
        """An object with a random name is paired with the one old object whose name has the same form."""
        values = [draw.value for draw in self.output.draws if len(draw.value) >= SHORTEST and draw.value in key.name]
        if key in self.old or not values:
            return key
        form = ".+".join(map(re.escape, re.split("|".join(map(re.escape, values)), key.name)))
        gone = (old for old in self.old if old[:3] == key[:3] and Field(old, _NAME) not in self.fields)
        twins = [old for old in gone if re.fullmatch(form, old.name)]
        return twins[0] if len(twins) == 1 else key

    def _fields_in(self, output: Output) -> Fields:
        fields: Fields = {}
        for manifest, _ in reversed(output.contents.documents):
            key = ObjectKey.of(manifest, self.namespace)
            fields |= {Field(key, path): text for path, text in records_of(manifest)}
        return fields


def values_of(draw: Draw) -> Iterator[str]:
    if draw.function in CERTIFICATES:
        pair = json.loads(draw.value)
        yield from filter(None, (pair["Cert"], pair["Key"]))
    elif draw.is_text and len(draw.value) >= SHORTEST:
        yield draw.value
