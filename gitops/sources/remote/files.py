"""A file or an archive over HTTP."""

from __future__ import annotations

import posixpath
import tempfile
from pathlib import Path
from urllib.parse import unquote, urlsplit

from gitops.core.network import shown
from gitops.errors import VerificationError
from gitops.sources.build_context import BuildContext
from gitops.sources.cache import cache_folder
from gitops.sources.remote import signatures, web
from gitops.sources.remote.login import Login
from gitops.sources.remote.packs import PackedTree, Packer, is_archive, packed, stored
from gitops.sources.scan import SUFFIXES


class DigestMismatchError(VerificationError):
    pass


def fetch_file(
    url: str, sha256: str, login: Login, key: bytes, build: BuildContext, keeps_name: bool = False
) -> tuple[PackedTree, str]:
    """With `key`, it is in the cache only once that key has verified it."""
    wanted = sha256 and f"sha256:{sha256.lower().removeprefix('sha256:')}"
    name = unquote(posixpath.basename(urlsplit(url).path)).replace("/", "-").lstrip(".") or "manifests"
    name += "" if keeps_name or name.lower().endswith(SUFFIXES) else ".yaml"
    if wanted and (tree := stored([wanted, name, key])):
        return tree, wanted
    with tempfile.NamedTemporaryFile(dir=cache_folder("packs")) as stream:
        digest = web.download(url, login, {"Authorization": login.for_url(url)}, stream, build.say).digest
        stream.flush()
        if wanted and digest != wanted:
            raise DigestMismatchError(f"{shown(url)} has the digest {digest}, and {wanted} was asked for")
        if key:
            signatures.verify_file(Path(stream.name), url, login, key)

        def fill(packer: Packer) -> None:
            packer.unpack(stream) if is_archive(stream) else packer.add(name, stream)

        return packed([digest, name, key], fill), digest
