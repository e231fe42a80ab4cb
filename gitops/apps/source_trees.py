"""Opens the file tree that a `source` names, and finds the credentials for it."""

from __future__ import annotations

import posixpath
from collections.abc import Callable
from typing import NamedTuple

from gitops.apps.source_spec import AppSource
from gitops.apps.values import Lookup
from gitops.errors import Cause, SourceError
from gitops.sources.build_context import BuildContext
from gitops.sources.remote.address import TrustedKeys
from gitops.sources.remote.fetch import fetch
from gitops.sources.remote.login import Login
from gitops.sources.tree import Tree, follow


class SourceTree(NamedTuple):
    tree: Tree
    root: str  # File names are shown relative to it.
    start: str  # The folder or file that the source names.
    digest: str = ""  # Empty for the user's own repository.


def login_for(source: AppSource, namespace: str, lookup: Lookup, build: BuildContext) -> Login:
    """This process does the fetching, and not the App's cluster, so a Secret on the home cluster wins."""
    data: dict[str, bytes] = {}
    for secret in filter(None, (source.secret, source.cert_secret)):
        holder = lookup.home if lookup.home and lookup.home.find(secret.id(namespace)) else lookup
        if not secret.is_optional or holder.has(secret, namespace):
            data |= holder.data(secret, namespace)[0]
    authority = lookup.file(source.ca_file, build) if source.ca_file else b""
    return Login(data, authority, home=source.remote.url if source.remote else "")


def open_source_at(
    source: AppSource, base: SourceTree, login: Login, read_file: Callable[[str], bytes], build: BuildContext
) -> SourceTree:
    """A local `path` is relative to `base`. `read_file` reads the key files under `verify`."""
    if source.remote:
        files = {key: read_file(name) for key, name in source.verify.items()}
        if not all(files.values()):
            raise SourceError("a key file under verify is empty")
        signers, gpg, cosign = (files.get(key, b"") for key in ("allowedSigners", "gpgKeys", "cosignKey"))
        keys = TrustedKeys(signers, gpg, cosign, source.identities)
        tree, digest, _ = fetch(source.remote, build, login, keys)
        base = SourceTree(tree, "", "", digest)
    start = posixpath.normpath(posixpath.join(base.start, source.path))
    if follow(base.tree, start)[1] is None:
        raise SourceError(f"its source has no {source.path}", Cause("no such path in the source", source.path))
    return base._replace(start="" if start == "." else start)


def open_own_source(source: AppSource, login: Login, lookup: Lookup, build: BuildContext) -> SourceTree:
    """For a source that the user's own repository names."""
    base = SourceTree(lookup.tree, lookup.root, lookup.root)
    return open_source_at(source, base, login, lambda name: lookup.file(name, build), build)
