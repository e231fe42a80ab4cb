"""Renders a chart so that the passwords and certificates that it generated earlier stay as they are.

Helm draws new ones on every render. We find where each lands, take the old value from the same place, and render again
with that value. So every edit lands, and all that is derived from a value, such as a checksum, agrees with it.
"""

from __future__ import annotations

import base64
import json
import re
import string
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec import Struct

from gitops.core import metadata
from gitops.core.fieldpath import Pattern, show
from gitops.core.hooks import RUNS_TO_COMPLETION
from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.errors import SourceError
from gitops.model import CONFIG_MAP, SECRET, Document, Location, Manifest, Notice, ObjectId
from gitops.render.helm import matching, proofs
from gitops.render.helm.calls import CERTIFICATES, NOW
from gitops.render.helm.draws import Dealer, Draw, Turn
from gitops.render.helm.dry_run import Output
from gitops.render.helm.fields import (
    ObjectKey,
    fields_of,
    holds,
    holds_any,
    is_marker,
    records_of,
    spellings,
    with_field,
)
from gitops.render.helm.matching import Order
from gitops.sources.cache import key_of

# A shorter value cannot be told from other text, and so is found only by what changes with it.
SHORTEST = 5
_ALPHABETS = (string.ascii_lowercase, string.ascii_uppercase, string.digits)
_NEXT_CHARACTER = str.maketrans("".join(_ALPHABETS), "".join(each[1:] + each[0] for each in _ALPHABETS))
_NAME = ("metadata", "name")


class Field(NamedTuple):
    key: ObjectKey
    path: Pattern

    @property
    def is_secret(self) -> bool:
        return self.key[:2] == SECRET and self.path[0] == "data"


Fields = dict[Field, str]
Words = dict[Field, set[str]]
Render = Callable[[Dealer], Output]


class Earlier(Struct, frozen=True):
    """What is deployed."""

    # Returns old objects, of which it is unknown what was generated. It is given the new ones that may hold a value.
    find: Callable[[Sequence[Manifest]], Iterable[Manifest]]
    # What gitops has stored, which comes first.
    stored: Sequence[Manifest] = ()
    passwords: frozenset[str] = frozenset()
    draws: Sequence[Draw] = ()


class Kept(Struct):
    output: Output
    digest: str  # Of Helm's own output, which the same draws give again.
    passwords: frozenset[str] = frozenset()
    lost: Mapping[ObjectKey, list[str]] = {}  # For each object, the keys whose old random value could not be kept.
    renewed: Sequence[ObjectKey] = ()  # The objects whose certificates are replaced.
    is_patched: bool = False  # The documents differ from Helm's output.


def digest_of_output(output: Output) -> str:
    return key_of([manifest for manifest, _ in output.contents.documents], output.crds)


def render_keeping(render: Render, earlier: Earlier, namespace: str, renews: bool, known: Sequence[Draw] = ()) -> Kept:
    """With `renews`, what is meant to differ in each revision does: a Job's name, an annotation, or the time."""
    keeper = _Keeper(render, earlier, namespace, renews, render(Dealer(known)))
    if keeper.output.draws and not keeper.output.contents.problems:
        keeper.read_old_objects()
        keeper.keep_short_texts()
        keeper.keep_texts()
        keeper.keep_recorded()
        keeper.keep_hashes()
        keeper.keep_certificates()
    return keeper.finish()


def generated_passwords(output: Output, earlier: Earlier, namespace: str) -> frozenset[str]:
    """The old values at the places where this output has random ones. It renders nothing."""
    keeper = _Keeper(lambda _: output, earlier, namespace, True, output)
    keeper.read_old_objects()
    return frozenset(keeper.old_texts().values())


def with_generated_keys(documents: Sequence[Document], passwords: Collection[str]) -> list[Document]:
    """Annotates each Secret with the keys that hold a generated value, since Git cannot restore those."""
    marked = []
    for manifest, location in documents:
        fields = fields_of(manifest) if (manifest["apiVersion"], manifest["kind"]) == ("v1", "Secret") else ()
        if paths := [show(path) for path, text in fields if path[0] == "data" and holds_any(text, passwords)]:
            manifest = metadata.with_annotation(manifest, metadata.GENERATED, json.dumps(paths))
        marked.append(Document(manifest, location))
    return marked


def renewal_notices(ids: Iterable[ObjectId], unit: str) -> list[Notice]:
    message = "its certificate cannot be kept, and so the chart's certificates are all generated anew"
    return [Notice(WarningReason.RANDOM_VALUE, message, id, Location(unit, 1)) for id in ids]


class _Keeper:
    def __init__(self, render: Render, earlier: Earlier, namespace: str, renews: bool, output: Output) -> None:
        self._render, self._earlier, self._namespace, self._renews = render, earlier, namespace, renews
        self.output, self._fields = output, self._fields_of(output)
        self._old: dict[ObjectKey, dict[Pattern, str]] = {}
        self._stored = {ObjectKey.of(manifest, namespace): manifest for manifest in reversed(earlier.stored)}
        self._forced: dict[Turn, str] = {}
        self._lost: set[Field] = set()
        self._renewed: set[ObjectKey] = set()
        self._derived: set[str] = set()  # Words that vary with a draw which cannot be seen itself.
        self._at_risk: Words = {}  # Old words of that kind, which must not be missing in the end.

    def read_old_objects(self) -> None:
        values = [value for draw in self.output.draws for value in _values_of(draw)]
        holders = {field.key for field, text in self._fields.items() if field.is_secret or holds_any(text, values)}
        manifests = (manifest for manifest, _ in self.output.contents.documents)
        wanted = [manifest for manifest in manifests if ObjectKey.of(manifest, self._namespace) in holders]
        unrecorded = [manifest for manifest in wanted if ObjectKey.of(manifest, self._namespace) not in self._stored]
        for manifest in (*self._earlier.stored, *self._earlier.find(unrecorded)):
            self._old.setdefault(ObjectKey.of(manifest, self._namespace), dict(records_of(manifest)))

    def old_texts(self) -> dict[str, str]:
        """For each random text, the old one. Where two places disagree, a Secret wins, and then the older object."""
        values = {draw.value for draw in self.output.draws if draw.is_text and not self._is_renewed(draw)}
        return self._old_values({value for value in values if len(value) >= SHORTEST}, self._accepts)

    def keep_short_texts(self) -> None:
        """Such a text, as a password's first letter is, is found by rendering again with another in its place."""
        draws = [draw for draw in self.output.draws if draw.is_text and len(draw.value) < SHORTEST]
        if not (self._old and draws and self._varying(draws) != {}):
            return
        found = {}
        for draw in draws:
            other = self._fields_with({draw.turn: _altered(draw)})
            varying = self._varying([draw], other) or {}
            for word, old in self._old_words(varying).items():
                starts = (at for at in range(len(word)) if word.startswith(draw.value, at))
                for start, end in ((at, at + len(draw.value)) for at in starts):
                    twin = word[:start] + _altered(draw) + word[end:]
                    if any(twin in other[field] for field, words in varying.items() if word in words):
                        found[draw.turn] = old if word == draw.value else old[start:end]
        self._force(found)

    def keep_texts(self) -> None:
        old = self.old_texts()
        self._force({draw.turn: old[draw.value] for draw in self.output.draws if draw.is_text and draw.value in old})

    def keep_recorded(self) -> None:
        """A value that is escaped or encoded cannot be seen. What its call gave last time is kept if that fits."""
        recorded = {(draw.turn, draw.function, draw.arguments): draw.value for draw in self._earlier.draws}
        tried = {}
        for draw in self.output.draws:
            value = recorded.get((draw.turn, draw.function, draw.arguments), draw.value)
            is_open = draw.turn not in self._forced and value != draw.value and value not in self._forced.values()
            if is_open and (draw.is_text or draw.function == "encryptAES") and not self._is_renewed(draw):
                tried[draw.turn] = value
        replayed = self._fields_with(tried) if tried else {}
        if replayed == self._fields:
            self._forced |= tried
        if not _differing_words(replayed, self._fields):
            return
        words = {}
        for turn in tried:
            others = {other: value for other, value in tried.items() if other != turn}
            words[turn] = _differing_words(replayed, self._fields_with(others) if others else self._fields)
        fitting = {turn: tried[turn] for turn in self._fitting(words, replayed)}
        for turn in tried:
            for field, found in words[turn].items():
                if turn in fitting:
                    self._derived |= found
                else:
                    self._at_risk.setdefault(field, set()).update(
                        word for word in found if word in self._old_text(field)
                    )
        self._force(fitting)

    def _fitting(self, words: Mapping[Turn, Words], fields: Fields) -> Iterator[Turn]:
        """The draws all of whose words stand where they stood."""
        in_place: Words = {}
        for field in {field for found in words.values() for field in found if self._old_text(field)}:
            turns = [turn for turn in words if field in words[turn]]
            text, old, order = fields[field], self._old_text(field), self._order(field, turns)
            present = {word for turn in turns for word in words[turn][field]}
            if text != old or order is Order.UNKNOWN:
                twins = matching.old_values(text, old, present, lambda *_: True, order)
                present = {word for word, twin in twins.items() if word == twin}
            in_place[field] = present
        for turn, found in words.items():
            checked = found.keys() & in_place.keys()
            if checked and all(found[field] <= in_place[field] for field in checked):
                yield turn

    def keep_hashes(self) -> None:
        """A new salt would restart pods for nothing."""
        draws = [draw for draw in self.output.draws if draw.function in ("bcrypt", "htpasswd")]
        old = self._old_values({draw.value for draw in draws}, lambda *_: True)
        are_valid = (d for d in draws if d.value in old and proofs.is_hash_of_same_password(d, old[d.value]))
        self._force({draw.turn: old[draw.value] for draw in are_valid})

    def keep_certificates(self) -> None:
        """All of them are kept or none, since a CA whose key was never stored cannot sign a new certificate."""
        draws = [draw for draw in self.output.draws if draw.function in CERTIFICATES]
        shown = {value for draw in draws for value in _values_of(draw) if self._places(value)}
        old = self._old_values(shown, lambda *_: True)
        is_kept = bool(shown) and old.keys() == shown and all(self._is_valid(draw, old) for draw in draws)
        for value in shown if is_kept else ():
            # Two old objects disagree if one of them was once made anew.
            copies = filter(None, map(self._old_text, self._places(value)))
            is_kept &= all(holds_any(text, [old[value]]) for text in copies)
        if is_kept:
            pairs = {draw.turn: json.loads(draw.value) for draw in draws if not shown.isdisjoint(_values_of(draw))}
            olds = {turn: {part: old.get(pem, pem) for part, pem in pair.items()} for turn, pair in pairs.items()}
            if olds == pairs:
                return
            with suppress(SourceError):
                self._force({turn: json.dumps(pair) for turn, pair in olds.items()})
                return
        self._renewed = {field.key for value in shown for field in self._places(value) if self._old_text(field)}

    def finish(self) -> Kept:
        digest, patches = digest_of_output(self.output), self._restore_derived()
        documents = list(self.output.contents.documents)
        for index, (manifest, location) in enumerate(documents if patches else ()):
            for field, words in patches.items():
                if field.key == ObjectKey.of(manifest, self._namespace):
                    manifest = with_field(manifest, field.path, partial(_replaced, words))
            documents[index] = Document(manifest, location)
        self.output = replace(self.output, contents=replace(self.output.contents, documents=documents))
        self._fields = self._fields_of(self.output) if patches else self._fields
        self._find_losses()
        drawn = (value for draw in self.output.draws if not self._is_renewed(draw) for value in _values_of(draw))
        candidates = {*drawn, *self._derived, *self._earlier.passwords}
        passwords = frozenset(value for value in candidates if len(value) >= SHORTEST and self._places(value))
        lost: dict[ObjectKey, list[str]] = {}
        for field in sorted(self._lost, key=str):
            lost.setdefault(field.key, []).append(str(field.path[-1]))
        return Kept(self.output, digest, passwords, lost, sorted(self._renewed), bool(patches))

    def _fields_of(self, output: Output) -> Fields:
        fields: Fields = {}
        for manifest, _ in reversed(output.contents.documents):
            key = ObjectKey.of(manifest, self._namespace)
            fields |= {Field(key, path): text for path, text in records_of(manifest)}
        return fields

    def _force(self, values: Mapping[Turn, str]) -> None:
        if any(values.get(draw.turn, draw.value) != draw.value for draw in self.output.draws):
            self.output = self._render(Dealer(self.output.draws, {**self._forced, **values}))
            self._fields = self._fields_of(self.output)
        self._forced |= values

    def _places(self, value: str) -> list[Field]:
        return [field for field, text in self._fields.items() if holds_any(text, [value])]

    def _is_renewed(self, draw: Draw) -> bool:
        if not self._renews or not draw.is_text:
            return self._renews and draw.function == NOW
        places = self._places(draw.value) if len(draw.value) >= SHORTEST else []
        names_job = any(field.path == _NAME and field.key.kind in RUNS_TO_COMPLETION for field in places)
        return names_job or (bool(places) and all(is_marker(field.path) for field in places))

    def _old_key(self, key: ObjectKey) -> ObjectKey:
        """An object with a random name is paired with the one old object whose name has the same form."""
        values = [draw.value for draw in self.output.draws if len(draw.value) >= SHORTEST and draw.value in key.name]
        if key in self._old or not values:
            return key
        form = ".+".join(map(re.escape, re.split("|".join(map(re.escape, values)), key.name)))
        gone = (old for old in self._old if old[:3] == key[:3] and Field(old, _NAME) not in self._fields)
        twins = [old for old in gone if re.fullmatch(form, old.name)]
        return twins[0] if len(twins) == 1 else key

    def _old_text(self, field: Field) -> str:
        return self._old.get(self._old_key(field.key), {}).get(field.path, "")

    def _known_passwords(self, field: Field) -> frozenset[str] | None:
        return self._earlier.passwords if self._old_key(field.key) in self._stored else None

    def _order(self, field: Field, turns: Collection[Turn]) -> Order:
        """`turns` are those of the values in the field."""
        if len({site for site, _ in turns}) == len(turns):
            return Order.FIXED
        values = [value for draw in self.output.draws for value in _values_of(draw)]
        others = (other for other in self._fields if other.key == field.key and other.path[0] != "metadata")
        texts = ((self._fields[other], self._old_text(other)) for other in others if other != field)
        is_same = all(old in ("", text) or holds_any(text, values) for text, old in texts)
        return Order.LISTED if is_same else Order.UNKNOWN

    def _accepts(self, field: Field, value: str, old: str) -> bool:
        if (known := self._known_passwords(field)) is not None:
            return old in known
        return field.is_secret or len(old) == len(value)

    def _old_values(self, values: Collection[str], accepts: Callable[[Field, str, str], bool]) -> dict[str, str]:
        encoded = {spellings(value)[1]: value for value in values}
        ages = {key: position for position, key in enumerate(self._old)}
        holders = [field for field, text in self._fields.items() if holds_any(text, values)]
        found: dict[str, str] = {}
        for field in sorted(holders, key=lambda field: (not field.is_secret, ages.get(field.key, len(ages)))):
            text, old_text = self._fields[field], self._old_text(field)

            def plain(value: str, old: str) -> tuple[str, str]:
                return (encoded[value], _decoded(old)) if value in encoded else (value, old)

            def accept(value: str, old: str, field: Field = field) -> bool:
                return bool(plain(value, old)[1]) and accepts(field, *plain(value, old))

            present = [value for value in (*values, *encoded) if holds(text, value)]
            draws = (draw for draw in self.output.draws if draw.value in values and holds_any(text, [draw.value]))
            order = self._order(field, [draw.turn for draw in draws])
            for pair in matching.old_values(text, old_text, present, accept, order).items():
                found.setdefault(*plain(*pair))
        return found

    def _is_valid(self, draw: Draw, old: Mapping[str, str]) -> bool:
        certificate, key = (json.loads(draw.value)[part] for part in ("Cert", "Key"))
        if certificate not in old:
            return key not in old
        issuer = json.loads(draw.arguments)[4] if draw.function.startswith("genSignedCert") else certificate
        is_issuer_lost = issuer not in old and any(issuer in _values_of(other) for other in self.output.draws)
        # A CA that appears in no object is trusted by nobody, so it does not matter that it was another.
        signer = "" if is_issuer_lost else old.get(issuer, issuer)
        return proofs.is_same_certificate(draw, old[certificate], signer, must_last=self._renews)

    def _fields_with(self, values: Mapping[Turn, str]) -> Fields:
        """Renders with other values for these draws. Empty if that fails."""
        with suppress(SourceError):
            return self._fields_of(self._render(Dealer(self.output.draws, {**self._forced, **values})))
        return {}

    def _varying(self, draws: Sequence[Draw], other: Fields | None = None) -> Words | None:
        """The words that change if these draws do. None if that cannot be found out, or renames an object."""
        other = self._fields_with({draw.turn: _altered(draw) for draw in draws}) if other is None else other
        if not other or (len(draws) == 1 and {each.key for each in other} != {each.key for each in self._fields}):
            return None
        fields = [field for field, text in self._fields.items() if other.get(field, text) != text]
        # A checksum may stay only if nothing that it could be a checksum of has changed.
        keeps_markers = not self._renews and not self._has_new_configuration(fields)
        fields = [field for field in fields if keeps_markers or not is_marker(field.path)]
        return {field: matching.varying_parts(self._fields[field], other[field]) for field in fields}

    def _has_new_configuration(self, varying: Collection[Field]) -> bool:
        configuration = (field for field in self._fields if field.key[:2] in (SECRET, CONFIG_MAP))
        data = (field for field in configuration if field.path[0] == "data" and field not in varying)
        return any(self._fields[field] != self._old_text(field) for field in data)

    def _old_words(self, varying: Words) -> dict[str, str]:
        fresh = {value for draw in self.output.draws if draw.turn not in self._forced for value in _values_of(draw)}
        found: dict[str, str] = {}
        for field, words in varying.items():
            old = matching.old_values(self._fields[field], self._old_text(field), words | fresh, _has_same_form)
            found = {word: old[word] for word in words & old.keys()} | found
        return found

    def _restore_derived(self) -> dict[Field, dict[str, str]]:
        """Puts back the old words where they derive from a draw that cannot be seen itself, as a hash does.

        Nothing shows that the draw is a new one, as long as every word that depends on it gets its old value.
        """
        draws = [draw for draw in self.output.draws if draw.turn not in self._forced and not self._is_renewed(draw)]
        draws = [draw for draw in draws if (draw.is_text or draw.function == NOW) and "\n" not in draw.value]
        unseen = [draw for draw in draws if len(draw.value) < SHORTEST or not self._places(draw.value)]
        values = [value for draw in self.output.draws for value in _values_of(draw) if len(value) >= SHORTEST]
        has_other_secrets = any(f.is_secret and not holds_any(text, values) for f, text in self._fields.items())
        if not (draws if self._old else unseen and has_other_secrets):
            return {}
        together = self._varying(draws) or {}
        self._derived |= {word for field, words in together.items() if field.is_secret for word in words}
        if all(word == old for word, old in self._old_words(together).items()):
            return {}
        patches: dict[Field, dict[str, str]] = {}
        for draw in draws:
            varying = self._varying([draw]) or {}
            old = self._old_words(varying)
            if draw in unseen and all(words <= old.keys() for words in varying.values()):
                self._derived |= {old[word] for field, words in varying.items() if field.is_secret for word in words}
                for field, words in varying.items():
                    patches.setdefault(field, {}).update({word: old[word] for word in words if word != old[word]})
            elif draw.function != NOW:
                was_random = (field for field, words in varying.items() if self._was_generated(field, words, old))
                self._lost.update(field for field in was_random if field.is_secret)
        return {field: words for field, words in patches.items() if words}

    def _was_generated(self, field: Field, words: Collection[str], old: Mapping[str, str]) -> bool:
        known = self._known_passwords(field)
        return any(word in old and old[word] != word and (known is None or old[word] in known) for word in words)

    def _find_losses(self) -> None:
        """A field that is still random must not have lost the random value that it had."""
        draws = (draw for draw in self.output.draws if draw.is_text and draw.turn not in self._forced)
        fresh = [draw.value for draw in draws if not self._is_renewed(draw)]
        fresh = [value for value in (*fresh, *self._derived) if len(value) >= SHORTEST]
        for field, text in self._fields.items():
            if is_marker(field.path) or field.key.kind in RUNS_TO_COMPLETION:
                continue
            if any(word not in text for word in self._at_risk.get(field, ()) if len(word) >= SHORTEST):
                self._lost.add(field)
            if not holds_any(text, fresh) or (old := self._old_text(field)) in ("", text):
                continue
            if (known := self._known_passwords(field)) is None:
                is_lost = not holds_any(text, [*self._forced.values(), *(word for word in fresh if word in old)])
            else:
                passwords = (value for value in known if "CERTIFICATE" not in value)
                is_lost = any(holds_any(old, [value]) and not holds_any(text, [value]) for value in passwords)
            if is_lost and field.key not in self._renewed:
                self._lost.add(field)


def _values_of(draw: Draw) -> Iterator[str]:
    if draw.function in CERTIFICATES:
        pair = json.loads(draw.value)
        yield from filter(None, (pair["Cert"], pair["Key"]))
    elif draw.is_text and len(draw.value) >= SHORTEST:
        yield draw.value


def _differing_words(fields: Fields, others: Fields) -> Words:
    """Leaves out annotations and labels, which are meant to differ."""
    differing = [field for field, text in fields.items() if others.get(field, text) != text]
    lasting = (field for field in differing if not is_marker(field.path))
    return {field: matching.varying_parts(fields[field], others[field]) for field in lasting}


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


def _decoded(text: str) -> str:
    with suppress(ValueError):
        return base64.b64decode(text, validate=True).decode()
    return ""


def _replaced(words: Mapping[str, str], text: str) -> str:
    pattern = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    return re.sub(rf"(?<![\w+/-])({pattern})(?![\w+/-])", lambda match: words[match[0]], text)
