"""Renders a chart so that the passwords and certificates that it generated earlier stay as they are.

Helm draws new ones on every render. We find where each lands, take the old value from the same place, and render again
with that value. So every edit lands, and all that is derived from a value, such as a checksum, agrees with it.
"""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from msgspec import Struct

from gitops.core import metadata
from gitops.core.fieldpath import show
from gitops.core.masking import is_secret
from gitops.core.reasons import WarningReason
from gitops.errors import SourceError
from gitops.model import Document, Location, Notice, ObjectId
from gitops.render.helm import matching
from gitops.render.helm.calls import CERTIFICATES
from gitops.render.helm.comparison import SHORTEST, Comparison, Earlier, Field, Render, values_of
from gitops.render.helm.draws import Draw, DrawRecorder, Turn
from gitops.render.helm.dry_run import Output
from gitops.render.helm.fields import (
    ObjectKey,
    fields_of,
    holds,
    holds_any,
    spellings,
)
from gitops.render.helm.unseen import UnseenKeeper
from gitops.sources.cache import key_of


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
    comparison = Comparison(render, render(DrawRecorder(known)), earlier, namespace, renews)
    keeper, unseen = _Keeper(comparison), UnseenKeeper(comparison)
    if comparison.output.draws and not comparison.output.contents.problems:
        comparison.read_old_objects()
        unseen.find_job_names()
        unseen.keep_short_texts()
        keeper.keep_texts()
        unseen.keep_recorded()
        keeper.keep_hashes()
        keeper.keep_certificates()
    digest, is_patched = digest_of_output(comparison.output), unseen.patch_derived()
    drawn = (value for draw in comparison.output.draws if not comparison.is_renewed(draw) for value in values_of(draw))
    candidates = {*drawn, *unseen.derived, *earlier.passwords}
    passwords = frozenset(value for value in candidates if len(value) >= SHORTEST and comparison.places(value))
    lost: dict[ObjectKey, list[str]] = {}
    for field in sorted(unseen.lost.union(keeper.losses(unseen)), key=str):
        lost.setdefault(field.key, []).append(str(field.path[-1]))
    return Kept(comparison.output, digest, passwords, lost, sorted(keeper.renewed), is_patched)


def generated_passwords(output: Output, earlier: Earlier, namespace: str) -> frozenset[str]:
    """The old values at the places where this output has random ones. It renders nothing."""
    comparison = Comparison(lambda _: output, output, earlier, namespace, renews=True)
    comparison.read_old_objects()
    return frozenset(_Keeper(comparison).old_texts().values())


def with_generated_keys(documents: Sequence[Document], passwords: Collection[str]) -> list[Document]:
    """Annotates each Secret with the keys that hold a generated value, since Git cannot restore those."""
    marked = []
    for manifest, location in documents:
        fields = fields_of(manifest) if is_secret(manifest) else ()
        if paths := [show(path) for path, text in fields if path[0] == "data" and holds_any(text, passwords)]:
            manifest = metadata.with_annotation(manifest, metadata.GENERATED, json.dumps(paths))
        marked.append(Document(manifest, location))
    return marked


def renewal_notices(ids: Iterable[ObjectId], unit: str) -> list[Notice]:
    message = "its certificate cannot be kept, and so the chart's certificates are all generated anew"
    return [Notice(WarningReason.RANDOM_VALUE, message, id, Location(unit, 1)) for id in ids]


class _Keeper:
    """Keeps the values that can be seen in the output."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison
        self.renewed: set[ObjectKey] = set()

    def old_texts(self) -> dict[str, str]:
        """For each random text, the old one. Where two places disagree, a Secret wins, and then the older object."""
        values = {
            draw.value
            for draw in self._comparison.output.draws
            if draw.is_text and not self._comparison.is_renewed(draw)
        }
        return self._old_values({value for value in values if len(value) >= SHORTEST}, self._accepts)

    def keep_texts(self) -> None:
        """Renders with the old texts. One that the chart escapes again was not the raw value, and is not used."""
        comparison, old = self._comparison, self.old_texts()
        values = {draw.turn: old[draw.value] for draw in comparison.output.draws if draw.is_text and draw.value in old}
        output, forced, expected = comparison.output, dict(comparison.forced), {}
        for field in {field for value in old for field in comparison.places(value)}:
            expected[field] = re.sub(
                "|".join(map(re.escape, old)), lambda match: old[match[0]], comparison.fields[field]
            )
        comparison.force(values)

        def is_intact(turn: Turn) -> bool:
            """Also compares the character on either side of the value, since a template may have added quotes."""
            pattern = re.compile(f".?{re.escape(values[turn])}.?")
            fields = (
                field for field in expected.keys() & comparison.fields if values[turn] in comparison.old_text(field)
            )
            return all(
                text in comparison.fields[field] for field in fields for text in pattern.findall(expected[field])
            )

        if len(intact := list(filter(is_intact, values))) < len(values):
            comparison.replace_output(output)
            comparison.forced = forced
            comparison.force({turn: values[turn] for turn in intact})

    def keep_hashes(self) -> None:
        """A new salt would restart pods for nothing."""
        draws = [draw for draw in self._comparison.output.draws if draw.function in ("bcrypt", "htpasswd")]
        old = self._old_values({draw.value for draw in draws}, lambda *_: True)
        kept = {}
        for draw in draws:
            from gitops.render.helm.credentials import is_hash_of_same_password

            if draw.value in old and is_hash_of_same_password(draw, old[draw.value]):
                kept[draw.turn] = old[draw.value]
        self._comparison.force(kept)

    def keep_certificates(self) -> None:
        """All of them are kept or none, since a CA whose key was never stored cannot sign a new certificate."""
        draws = [draw for draw in self._comparison.output.draws if draw.function in CERTIFICATES]
        shown = {value for draw in draws for value in values_of(draw) if self._comparison.places(value)}
        old = self._old_values(shown, lambda *_: True)
        is_kept = bool(shown) and old.keys() == shown and all(self._is_valid(draw, old) for draw in draws)
        if is_kept:
            for value in shown:
                # Two old objects disagree if one of them was once made anew.
                copies = filter(None, map(self._comparison.old_text, self._comparison.places(value)))
                is_kept &= all(holds_any(text, [old[value]]) for text in copies)
        if is_kept:
            pairs = {draw.turn: json.loads(draw.value) for draw in draws if not shown.isdisjoint(values_of(draw))}
            olds = {turn: {part: old.get(pem, pem) for part, pem in pair.items()} for turn, pair in pairs.items()}
            if olds == pairs:
                return
            with suppress(SourceError):
                self._comparison.force({turn: json.dumps(pair) for turn, pair in olds.items()})
                return
        self.renewed = {
            field.key for value in shown for field in self._comparison.places(value) if self._comparison.old_text(field)
        }

    def losses(self, unseen: UnseenKeeper) -> Iterator[Field]:
        """A field that is still random must not have lost the random value that it had."""
        draws = (
            draw for draw in self._comparison.output.draws if draw.is_text and draw.turn not in self._comparison.forced
        )
        fresh = [draw.value for draw in draws if not self._comparison.is_renewed(draw)]
        fresh = [value for value in (*fresh, *unseen.derived) if len(value) >= SHORTEST]
        for field, text in self._comparison.fields.items():
            if not field.is_lasting:
                continue
            if any(word not in text for word in unseen.at_risk.get(field, ())):
                yield field
            if not holds_any(text, fresh) or (old := self._comparison.old_text(field)) in ("", text):
                continue
            if (known := self._comparison.known_passwords(field)) is None:
                is_lost = not holds_any(
                    text, [*self._comparison.forced.values(), *(word for word in fresh if word in old)]
                )
            else:
                passwords = (value for value in known if "CERTIFICATE" not in value)
                is_lost = any(holds_any(old, [value]) and not holds_any(text, [value]) for value in passwords)
            if is_lost and field.key not in self.renewed:
                yield field

    def _accepts(self, field: Field, value: str, old: str) -> bool:
        if (known := self._comparison.known_passwords(field)) is not None:
            return old in known
        return field.is_secret or len(old) == len(value)

    def _old_values(self, values: Collection[str], accepts: Callable[[Field, str, str], bool]) -> dict[str, str]:
        encoded = {spellings(value)[1]: value for value in values}
        ages = {key: position for position, key in enumerate(self._comparison.old)}
        holders = [field for field, text in self._comparison.fields.items() if holds_any(text, values)]
        found: dict[str, str] = {}
        for field in sorted(holders, key=lambda field: (not field.is_secret, ages.get(field.key, len(ages)))):
            text, old_text = self._comparison.fields[field], self._comparison.old_text(field)

            def plain(value: str, old: str) -> tuple[str, str]:
                return (encoded[value], _decoded(old)) if value in encoded else (value, old)

            def accept(value: str, old: str, field: Field = field) -> bool:
                return bool(plain(value, old)[1]) and accepts(field, *plain(value, old))

            present = [value for value in (*values, *encoded) if holds(text, value)]
            draws = (
                draw for draw in self._comparison.output.draws if draw.value in values and holds_any(text, [draw.value])
            )
            order = self._comparison.order(field, [draw.turn for draw in draws])
            for pair in matching.old_values(text, old_text, present, accept, order).items():
                found.setdefault(*plain(*pair))
        return found

    def _is_valid(self, draw: Draw, old: Mapping[str, str]) -> bool:
        from gitops.render.helm.credentials import is_same_certificate

        certificate, key = (json.loads(draw.value)[part] for part in ("Cert", "Key"))
        if certificate not in old:
            return key not in old
        issuer = json.loads(draw.arguments)[4] if draw.function.startswith("genSignedCert") else certificate
        is_issuer_lost = issuer not in old and any(
            issuer in values_of(other) for other in self._comparison.output.draws
        )
        # A CA that appears in no object is trusted by nobody, so it does not matter that it was another.
        signer = "" if is_issuer_lost else old.get(issuer, issuer)
        return is_same_certificate(draw, old[certificate], signer, must_last=self._comparison.renews)


def _decoded(text: str) -> str:
    with suppress(ValueError):
        return base64.b64decode(text, validate=True).decode()
    return ""
