"""Resolves a remote to its files and their digest, from the cache where that is safe."""

from __future__ import annotations

import re
from contextlib import suppress

from msgspec.structs import astuple

from gitops.errors import FetchError
from gitops.sources.build_context import BuildContext
from gitops.sources.cache import cache_folder, key_of, touch
from gitops.sources.remote.address import Remote, TrustedKeys
from gitops.sources.remote.git import open_mirror, tree_at
from gitops.sources.remote.login import Login
from gitops.sources.remote.packs import PackedTree
from gitops.sources.remote.versions import is_exact, is_range, newest
from gitops.sources.repository import CommitTree


def resolve_commit(remote: Remote, login: Login, keys: TrustedKeys, build: BuildContext) -> tuple[CommitTree, str]:
    with open_mirror(remote.url, login) as mirror:
        commit, named = mirror.resolve(remote.version or None, build.offline)
    if keys != TrustedKeys():
        from gitops.sources.remote import signatures

        # A signed tag counts only under the name that was signed. A server could serve an old tag under a new name.
        header = mirror.repository.output("cat-file", "tag", named) if named != commit else ""
        tag = next(iter(re.findall(r"^tag (.*)$", header, re.MULTILINE)), "")
        wanted = remote.version.removeprefix("refs/tags/")
        tag_matches = bool(tag) and (tag == wanted or (is_range(wanted) and newest(wanted, [tag]) == tag))
        signatures.verify_commit(mirror.repository, commit, named if tag_matches else "", keys, mirror.url)
    return tree_at(mirror.repository, commit, remote.url, login, build), commit


def resolve_pack(remote: Remote, login: Login, keys: TrustedKeys, build: BuildContext) -> tuple[PackedTree, str]:
    """The result is cached, and reused under `--offline` and for versions that cannot change."""
    # A mirror can replace the archive that an index names. One that a pull request adds must not serve other reviews.
    mirrors = [sorted(build.mirrors.items())] if build.mirrors and remote.kind == "helm" else []
    last_resolved = cache_folder("resolved") / key_of(
        astuple(remote), keys.cosign, build.allows_stale_index, *mirrors, *keys.identities
    )
    is_pinned = (remote.kind == "helm" and is_exact(remote.version)) or "@sha256:" in remote.url
    if build.offline or is_pinned:
        with suppress(OSError, ValueError):
            name, digest = last_resolved.read_text().split()
            if tree := PackedTree.load(name):
                touch(last_resolved)
                return tree, digest
    if build.offline:
        raise FetchError(f"{remote.place} has not been fetched before, and --offline fetches nothing.")
    # The HTTP and TLS libraries take long to import.
    from gitops.sources.remote.downloads import download

    tree, digest = download(remote, login, keys, build)
    last_resolved.write_text(f"{tree.pack.name} {digest}")
    return tree, digest
