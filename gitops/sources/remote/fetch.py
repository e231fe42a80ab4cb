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
    build.check_remote(remote)
    if not build.is_trusted(remote.place, remote.mirrored):
        login = replace(login, is_withheld=True)
    source = remote
    pin = _pin_of(remote, build)
    if pin and remote.kind in ("git", "http", "oci"):
        source = _pinned(remote, pin)
        keys = TrustedKeys()  # A pinned digest was verified when it was first applied.
    if (mirror := source.mirrored(build.mirrors)) != source:
        source, login = mirror, replace(login, home=login.home or source.url).within(mirror.url)
    if login.is_withheld and source.kind == "git" and is_local(source.url):
        raise FetchError(f"{source.place} is on this machine, outside the repository, and so is not read")
    build.fetched.setdefault(remote.place, "")
    fetched = _memoized(source, login, keys, build)
    if pin and fetched.digest != pin and source.kind == "helm" and source.version != pin:
        fetched = fetch(replace(remote, version=pin), replace(build, pins={}, fetched={}), login, keys)
    if pin and fetched.digest != pin:
        raise FetchError(f"{source.place} no longer resolves to {pin}")
    build.fetched[remote.place] = build.fetched[remote.asked] = fetched.digest
    return fetched


def _pin_of(remote: Remote, build: BuildContext) -> str | None:
    if any(key.startswith(f"{remote.place}#") for key in build.pins):
        return build.pins.get(remote.asked)
    return build.pins.get(remote.place)  # Pins that an earlier release stored do not say which version was asked for.


def _pinned(remote: Remote, pin: str) -> Remote:
    if remote.kind == "oci":
        return replace(remote, url=f"{remote.place}@{pin}", version="")
    return replace(remote, version=pin)


def _memoized(remote: Remote, login: Login, keys: TrustedKeys, build: BuildContext) -> Fetched:
    def is_fresh(old: Fetched) -> bool:
        if time.monotonic() - old.fetched_at >= build.interval:
            return False
        return old.tree.repository.top.exists() if isinstance(old.tree, CommitTree) else old.tree.is_intact

    key = (remote, key_of(dict(login.secret), login.authority), login.is_withheld, keys, key_of(build.mirrors))
    resolve = partial(_resolve, remote, login, keys, build)
    # Under `watch`, only an App can wait for its first fetch. Anything else must have it to be rendered at all.
    if build.background and (build.is_for_app or build.memo.had(key)):
        resolve = partial(_in_background, key, resolve, remote.place, build)
    fetched = build.memo.get(key, resolve, is_fresh)
    if build.background:
        build.background.succeeded_at[key] = fetched.fetched_at
    return fetched


def _resolve(remote: Remote, login: Login, keys: TrustedKeys, build: BuildContext) -> Fetched:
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
