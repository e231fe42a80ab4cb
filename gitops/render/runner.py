"""Runs a renderer and caches its output. Extra renders find the fields that are secret or random."""

from __future__ import annotations

import hashlib
import json
import posixpath
import re
import time
from collections.abc import Callable, Mapping, Sequence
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
from gitops.render.volatile import as_later_release, stabilise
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
    rerender_delay: float | None = None,
    uses_disk_cache: bool = True,
) -> FileContents:
    """`settings` is everything besides `inputs` that the output depends on. `uses_disk_cache` turns the disk cache on.

    With `rerender_delay`, a second render starts that many seconds later, to find random fields.
    """
    has_secrets = any(file.is_secret for file in inputs.values())
    files = {path: file.data for path, file in inputs.items()}
    is_review = build.stand_in_salt is not None
    key = key_of(__version__, settings, {path: _digest(data) for path, data in files.items()}, has_secrets, is_review)
    # An entry's name would confirm a guess at a decrypted value. A review has only stand-ins.
    uses_disk_cache &= is_review or not has_secrets

    def render() -> FileContents:
        if uses_disk_cache and (cached := render_cache.load(key)):
            return cached
        check_aliases(files)
        doubles = {path: file.double for path, file in inputs.items()}
        with ThreadPoolExecutor(4) as pool:
            again = None if rerender_delay is None else pool.submit(_render_after, rerender_delay, renderer, files)
            later = pool.submit(renderer, edited) if (edited := as_later_release(files)) else None
            double = pool.submit(renderer, doubles) if has_secrets else None
            try:
                contents = renderer(files)
            except SourceError as error:
                if has_secrets and build.stand_in_salt is not None:
                    raise UnavailableError(f"it does not render with stand-ins for its secrets: {error}") from None
                secrets = {value for file in inputs.values() for value in file.secrets} | _plain_secrets(files)
                raise type(error)(hide_values(_BYTES.sub("[...]", str(error)), secrets)) from None
            if (again or later) and not contents.problems:
                later_documents = later.result().documents if later and not later.exception() else []
                stabilise(contents, again.result().documents if again else None, later_documents)
            if double:
                annotate_secret_fields(contents, [] if double.exception() else double.result().documents)
        holds_secrets = has_secrets or any(is_secret(document.manifest) for document in contents.documents)
        # A random password that will be applied has to be a new one.
        has_password = holds_secrets and not is_review and rerender_delay is not None
        if uses_disk_cache and not contents.problems and not has_password:
            render_cache.save(key, contents, holds_secrets)
        return contents

    return build.get_slow(("render", key), render, "it is still being rendered")


@lru_cache(8192)  # Many renders share a file.
def _digest(data: bytes) -> str:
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


def _render_after(seconds: float, renderer: _Renderer, files: Files) -> FileContents:
    time.sleep(seconds)
    return renderer(files)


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
