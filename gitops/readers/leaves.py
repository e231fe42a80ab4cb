"""A leaf is a kustomization that leads to no more files. A review builds it only if its text says it may matter."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, lru_cache
from typing import NamedTuple

from msgspec import Struct

from gitops.apps.expander import Query
from gitops.core.structs import replace
from gitops.errors import SourceError
from gitops.model import ObjectId
from gitops.render.envsubst import envsubst
from gitops.render.inputs import Outline
from gitops.render.kustomize_files import KustomizeFiles
from gitops.render.root_inputs import outline_of
from gitops.sources.build_context import BuildContext

_GENERATED_SUFFIX = re.compile(r"-[2456789bcdfghkmt]{10}$")  # The hash that kustomize adds to a generator's name.
_CONTINUATION = re.compile(rb"\\\r?\n\s*")  # In double quotes, a word may go on in the next line.


class Clue(NamedTuple):
    """What a leaf's output must have, for the leaf to matter. Every leaf matches the empty clue."""

    words: tuple[str, ...] = ()
    name: str = ""
    namespace: str = ""
    is_located: bool = False  # An object must be in that namespace, and not just refer to it.


EVERY_LEAF = Clue()


def defining(id: ObjectId) -> Clue:
    return Clue(kind_words(id), id.name, id.namespace, is_located=True)


def answering(query: Query) -> Clue:
    return defining(query) if query.name else Clue((*kind_words(query), *filter(None, [query.namespace])))


def kind_words(id: ObjectId) -> tuple[str, ...]:
    return (id.group, id.kind) if id.group else (id.kind,)


class Leaf(Struct, dict=True):
    outline: Outline  # Has no `remotes` once they have been added.
    read: Callable[[], Iterable[bytes]]  # Its files, and the deployer's edits.
    variables: Callable[[], Mapping[str, str]]
    default_namespace: str
    _remote_texts: list[bytes] = []
    _found: dict[str, bool] = {}

    def add_remotes(self, build: BuildContext) -> None:
        """Fetches them. One that is unavailable is left out, as it would be from a build."""
        overlay = KustomizeFiles(build)
        for entry in self.outline.remotes:
            overlay.gather_remote(entry)
        own, remote = self.outline, outline_of(overlay)
        flags = ("leads_further", "generates", "renames", "copies_fields", "hides_words")
        self.outline = replace(own, remotes=(), **{flag: getattr(own, flag) or getattr(remote, flag) for flag in flags})
        self._remote_texts = list(overlay.files.values())

    def matches(self, clue: Clue) -> bool:
        """False only if no build of it could have what the clue asks for."""
        return self._has_namespace(clue) and all(map(self._has, clue.words)) and self._has_name(clue.name)

    def _has_namespace(self, clue: Clue) -> bool:
        outline = self.outline
        if not clue.namespace or outline.copies_fields:
            return True
        is_known = clue.is_located and outline.namespace and "$" not in outline.namespace
        return clue.namespace == outline.namespace if is_known else self._has(clue.namespace)

    def _has_name(self, name: str) -> bool:
        if not name or self.outline.renames or self.outline.copies_fields:
            return True
        return self._has(name) or self._has(_GENERATED_SUFFIX.sub("", name))

    def _has(self, word: str) -> bool:
        if word not in self._found:
            text, wanted = self._text, word.encode(errors="replace")
            self._found[word] = text is None or (wanted in text and bool(_ending_with(wanted).search(text)))
        return self._found[word]

    @cached_property
    def _text(self) -> bytes | None:
        """All the words that a build could have. None if they are unknown."""
        if self.outline.hides_words:
            return None
        implied = [
            "ConfigMap Secret" if self.outline.generates else "",
            "" if self.outline.namespace else self.default_namespace,
        ]
        try:
            texts = [*self.read(), *self._remote_texts]
            texts += [_CONTINUATION.sub(b"", text) for text in texts if b"\\\n" in text or b"\\\r" in text]
            if templates := "\n".join(filter(None, map(_lines_with_variables, texts))):
                implied.append(envsubst(templates, self.variables()))
        except SourceError:
            return None
        return b"\n".join([*texts, " ".join(implied).encode(errors="replace")])


@lru_cache(8192)  # Many leaves read the same file.
def _lines_with_variables(data: bytes) -> str:
    lines = data.decode(errors="replace").split("\n") if b"${" in data else ()
    return "\n".join(line for line in lines if "${" in line and not line.lstrip().startswith("#"))


@lru_cache(4096)
def _ending_with(word: bytes) -> re.Pattern[bytes]:
    """What comes before a word is not checked, since that may be an escape such as `\\n`."""
    return re.compile(re.escape(word) + rb"(?![A-Za-z0-9-])")
