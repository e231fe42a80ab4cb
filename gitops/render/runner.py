"""Runs a renderer and caches its output. A second render, with stand-ins, finds the fields that are secret."""

from __future__ import annotations

import hashlib
import json
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

from gitops.core import metadata
from gitops.core.fieldpath import leaves, show
from gitops.core.masking import hide_values, is_secret
from gitops.errors import SourceError, UnavailableError
from gitops.model import Document, mappings
from gitops.render import render_cache
from gitops.render.differences import differences
from gitops.render.sops import RenderInput
from gitops.sources.build_context import BuildContext
from gitops.sources.cache import key_of
from gitops.sources.manifests import FileContents
from gitops.sources.parse import check_aliases, load_all
from gitops.sources.temp_files import Files
from gitops.version import __version__

_LINE = re.compile(r"[^\r\n\ufffd]+")
_BYTES = re.compile(r"\[\d{1,3}(?: \d{1,3}){3,}\]")  # How Go prints a line that is not UTF-8.
_Renderer = Callable[[Files], FileContents]


def run_renderer(
    renderer: _Renderer,
    inputs: Mapping[str, RenderInput],
    settings: object,
    build: BuildContext,
    uses_disk_cache: bool = True,
) -> FileContents:
    """`settings` is everything besides `inputs` that the output depends on."""
    has_secrets, key = any(file.is_secret for file in inputs.values()), render_key(inputs, settings, build)
    # An entry's name would confirm a guess at a decrypted value. A review has only stand-ins.
    uses_disk_cache &= build.stand_in_salt is not None or not has_secrets

    def render() -> FileContents:
        if uses_disk_cache and (cached := render_cache.load(key, FileContents)):
            return cached
        files = {path: file.data for path, file in inputs.items()}
        doubles = {path: file.double for path, file in inputs.items()}
        check_aliases(files)
        with ThreadPoolExecutor(1) as pool:
            double = pool.submit(renderer, doubles) if has_secrets else None
            try:
                contents = renderer(files)
            except SourceError as error:
                raise without_secrets(error, inputs, (), build) from None
            if double:
                annotate_secret_fields(contents, [] if double.exception() else double.result().documents)
        holds_secrets = has_secrets or any(is_secret(document.manifest) for document in contents.documents)
        if uses_disk_cache and not contents.problems:
            render_cache.save(key, contents, holds_secrets)
        return contents

    return build.get_slow(("render", key), render, "it is still being rendered")


def render_key(inputs: Mapping[str, RenderInput], settings: object, build: BuildContext) -> str:
    digests = {path: digest_of(file.data) for path, file in inputs.items()}
    has_secrets = any(file.is_secret for file in inputs.values())
    return key_of(__version__, settings, digests, has_secrets, build.stand_in_salt is not None)


def without_secrets(
    error: SourceError, inputs: Mapping[str, RenderInput], others: Iterable[str] = (), build: BuildContext | None = None
) -> SourceError:
    """A renderer's error may quote the values in its inputs, or `others`."""
    secrets = {value for file in inputs.values() for value in file.secrets}
    secrets |= {*others, *_plain_secrets({path: file.data for path, file in inputs.items()})}
    message = hide_values(_BYTES.sub("[...]", str(error)), secrets)
    has_stand_ins = build and build.stand_in_salt is not None and any(file.is_secret for file in inputs.values())
    if has_stand_ins and not isinstance(error, UnavailableError):
        return UnavailableError(f"it does not render with stand-ins for its secrets: {message}")
    return type(error)(message, error.cause)


@lru_cache(8192)  # Many renders share a file.
def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _plain_secrets(files: Files) -> set[str]:
    """kustomize quotes whole objects in its errors. Values under four characters would garble the message."""
    documents = (document for data in files.values() if b"ecret" in data for document in load_all(data))
    values = set()
    for document in (document for document in documents if isinstance(document, dict)):
        if is_secret(document):
            values |= {str(leaf) for key in ("data", "stringData") for leaf in leaves(document.get(key))}
        for generator in mappings(document.get("secretGenerator")):
            names = {posixpath.basename(str(path)) for path in leaves([generator.get("envs"), generator.get("env")])}
            texts = (data.decode(errors="replace") for path, data in files.items() if posixpath.basename(path) in names)
            lines = [*leaves(generator.get("literals")), *(part for text in texts for part in _LINE.findall(text))]
            # Without its equals sign, a line is quoted whole.
            values |= {str(line).split("=", 1)[-1] for line in lines}
    return {value for value in values if len(value) >= 4}


def annotate_secret_fields(contents: FileContents, doubles: Sequence[Document]) -> None:
    """Hides the fields that differ from the render with stand-ins. An object that is missing there is hidden whole."""
    manifests, others = ([manifest for manifest, _ in documents] for documents in (contents.documents, doubles))
    is_aligned = [other["kind"] for other in others] == [manifest["kind"] for manifest in manifests]
    by_name = {(other["kind"], other["metadata"]["name"]): other for other in others}
    # A hashed name differs too, and so does each reference to it, but a name is never hidden.
    names = frozenset(manifest["metadata"]["name"] for manifest in manifests)
    for index, (manifest, location) in enumerate(contents.documents):
        double = by_name.get((manifest["kind"], manifest["metadata"]["name"]), others[index] if is_aligned else {})
        differing = differences(manifest, double, (), names)
        paths = [path for path in differing if path[0] != "data" or not is_secret(manifest)]
        if paths:
            hidden = json.dumps([show(path) for path in paths])
            contents.documents[index] = Document(metadata.with_annotation(manifest, metadata.HIDDEN, hidden), location)
