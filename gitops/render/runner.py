"""Runs a renderer and caches its output. A second render, with stand-ins, finds the fields that are secret."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from gitops.core import threads
from gitops.core.masking import is_secret
from gitops.errors import SourceError
from gitops.render import render_cache
from gitops.render.secret_errors import without_secrets
from gitops.render.secret_fields import annotate_secret_fields
from gitops.render.sops import RenderInput, secrets_of
from gitops.sources.build_context import BuildContext
from gitops.sources.cache import digest_of, key_of
from gitops.sources.manifests import FileContents
from gitops.sources.parse import check_aliases
from gitops.sources.temp_files import Files
from gitops.version import __version__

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
        with threads.pool(1) as pool:
            double = pool.submit(renderer, doubles) if has_secrets else None
            try:
                contents = renderer(files)
            except SourceError as error:
                raise without_secrets(error, inputs, double.result if double else None, build=build) from None
            if double:
                annotate_secret_fields(contents, double.result, secrets_of(inputs))
        holds_secrets = has_secrets or any(is_secret(document.manifest) for document in contents.documents)
        if uses_disk_cache and not contents.problems:
            render_cache.save(key, contents, holds_secrets)
        return contents

    return build.get_slow(("render", key), render, "it is still being rendered")


def render_key(inputs: Mapping[str, RenderInput], settings: object, build: BuildContext) -> str:
    digests = {path: digest_of(file.data) for path, file in inputs.items()}
    has_secrets = any(file.is_secret for file in inputs.values())
    return key_of(__version__, settings, digests, has_secrets, build.stand_in_salt is not None)
