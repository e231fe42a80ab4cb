"""From a `source` to the tree that holds its files."""

from __future__ import annotations

import posixpath
from collections.abc import Callable
from typing import NamedTuple

from gitops.apps.source_spec import AppSource, Named
from gitops.apps.values import Lookup
from gitops.errors import Cause, SourceError
from gitops.sources.build_context import BuildContext
from gitops.sources.remote.address import Keys
from gitops.sources.remote.fetch import fetch
from gitops.sources.remote.login import Login
from gitops.sources.tree import Tree, follow


class Place(NamedTuple):
    tree: Tree
    root: str  # What its files are named from.
    start: str
    digest: str = ""  # Empty in the user's own tree.


def login_for(source: AppSource, secret: Named | None, namespace: str, lookup: Lookup, build: BuildContext) -> Login:
    """Credentials are this process's and not a cluster's, so the home cluster is asked first."""
    at_home = lookup.home if lookup.home and secret and lookup.home.find(secret.id(namespace)) else lookup
    return Login(
        at_home.data(secret, namespace)[0] if secret else {},
        lookup.file(source.ca_file, build) if source.ca_file else b"",
        home=source.remote.url if source.remote else "",
    )


def open_place(
    source: AppSource, beside: Place, login: Login, read_file: Callable[[str], bytes], build: BuildContext
) -> Place:
    """A `path` starts at `beside`."""

    if source.remote:
        files = {key: read_file(name) for key, name in source.verify.items()}
        if not all(files.values()):
            raise SourceError("a key file under verify is empty")
        keys = Keys(*(files.get(key, b"") for key in ("allowedSigners", "gpgKeys", "cosignKey")))
        tree, digest, _ = fetch(source.remote, build, login, keys)
        beside = Place(tree, "", "", digest)
    start = posixpath.normpath(posixpath.join(beside.start, source.path))
    if follow(beside.tree, start)[1] is None:
        raise SourceError(f"its source has no {source.path}", Cause("no such path in the source", source.path))
    return beside._replace(start="" if start == "." else start)


def open_own(source: AppSource, login: Login, lookup: Lookup, build: BuildContext) -> Place:
    """For a source that the user's own repository names."""
    top = Place(lookup.tree, lookup.root, lookup.root)
    return open_place(source, top, login, lambda name: lookup.file(name, build), build)
