"""Fetches a remote source as a file tree. Applies pins, mirrors and the rules for credentials."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from gitops.core.structs import replace
from gitops.errors import Cause, FetchError, PendingError
from gitops.sources.build_context import BuildContext
from gitops.sources.cache import key_of
from gitops.sources.remote.address import Remote, TrustedKeys
from gitops.sources.remote.freshness import no_answer, with_last_fetch
from gitops.sources.remote.git import is_local
from gitops.sources.remote.login import Login
from gitops.sources.repository import CommitTree

if TYPE_CHECKING:
    from gitops.sources.remote.packs import PackedTree


class Fetched(NamedTuple):
    tree: PackedTree | CommitTree
    digest: str
    fetched_at: float


def fetch(remote: Remote, build: BuildContext, login: Login | None = None, keys: TrustedKeys | None = None) -> Fetched:
    login, keys = login or Login(), keys or TrustedKeys()
    place = remote.place
    build.check_remote(remote)
    if not build.is_trusted(place, remote.mirrored):
        login = replace(login, is_withheld=True)
    asked, given = remote.asked, remote
    # Pins that an earlier release stored do not say which version was asked for.
    names_versions = any(key.startswith(f"{place}#") for key in build.pins)
    if (pin := build.pins.get(asked if names_versions else place)) and remote.kind in ("git", "http", "oci"):
        # A pinned digest was verified when it was first applied.
        is_oci = remote.kind == "oci"
        remote = replace(remote, url=f"{place}@{pin}" if is_oci else remote.url, version="" if is_oci else pin)
        keys = TrustedKeys()
    if (mirror := remote.mirrored(build.mirrors)) != remote:
        remote, login = mirror, replace(login, home=login.home or remote.url).within(mirror.url)
    if login.is_withheld and remote.kind == "git" and is_local(remote.url):
        raise FetchError(f"{remote.place} is on this machine, outside the repository, and so is not read")
    build.fetched.setdefault(place, "")

    def is_fresh(old: Fetched) -> bool:
        if time.monotonic() - old.fetched_at >= build.interval:
            return False
        return old.tree.repository.top.exists() if isinstance(old.tree, CommitTree) else old.tree.is_intact

    def resolve() -> Fetched:
        from gitops.sources.remote.resolver import resolve_commit, resolve_pack

        if not build.offline:
            build.log(f"Fetching {remote.place}")
        try:
            tree, digest = (resolve_commit if remote.kind == "git" else resolve_pack)(remote, login, keys, build)
        except FetchError as error:
            if build.offline:
                raise FetchError(str(error), Cause("not cached, and --offline was given", remote.place)) from None
            why = " No credentials were sent, since this change is what names it." if login.is_withheld else ""
            raise FetchError(f"{error}{why}", Cause("could not be fetched", remote.place)) from None
        except OSError as error:
            raise FetchError(f"{remote.place} cannot be written to the cache: {error.strerror or error}") from None
        return Fetched(tree, digest, time.monotonic())

    key = (remote, key_of(dict(login.secret), login.authority), login.is_withheld, keys, key_of(build.mirrors))
    # Under `watch`, only an App can wait for its first fetch. Anything else must have it to be rendered at all.
    if build.background and (build.is_for_app or build.memo.had(key)):
        fetched = build.memo.get(key, partial(_in_background, key, resolve, remote.place, build), is_fresh)
    else:
        fetched = build.memo.get(key, resolve, is_fresh)
    if build.background:
        build.background.succeeded_at[key] = fetched.fetched_at
    if pin and fetched.digest != pin and remote.kind == "helm" and remote.version != pin:
        exact = replace(given, version=pin)
        fetched = fetch(exact, replace(build, pins={}, fetched={}), login, keys)
    if pin and fetched.digest != pin:
        raise FetchError(f"{remote.place} no longer resolves to {pin}")
    build.fetched[place] = build.fetched[asked] = fetched.digest
    return fetched


def _in_background(key: Hashable, resolve: Callable[[], Fetched], place: str, build: BuildContext) -> Fetched:
    """While a refresh runs, the old copy is used. After two intervals, that copy no longer counts as current."""
    assert build.background is not None
    succeeded_at = build.background.succeeded_at.get(key)
    age = 0 if succeeded_at is None else time.monotonic() - succeeded_at
    fetched_at = None if succeeded_at is None else time.time() - age
    first_tried_at = build.background.first_tried_at.setdefault(key, time.monotonic())
    try:
        return build.background.run(key, resolve, f"{place} is still being fetched")
    except PendingError:
        if time.monotonic() - (succeeded_at or first_tried_at) < 2 * build.interval:
            raise
        raise FetchError(with_last_fetch(no_answer(place), fetched_at), Cause("could not be fetched", place)) from None
    except FetchError as error:
        raise FetchError(with_last_fetch(str(error), fetched_at), error.cause) from None
