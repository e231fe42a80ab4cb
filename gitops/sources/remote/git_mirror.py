"""A private, shallow mirror of a remote Git repository. Git itself finds the user's credentials."""

from __future__ import annotations

import re
from collections.abc import Mapping

from gitops.errors import FetchError, SourceError
from gitops.sources.cache import cache_folder, key_of
from gitops.sources.remote.versions import is_range, newest
from gitops.sources.repository import Repository, without_credentials

_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_SHORT_COMMIT = re.compile(r"[0-9a-f]{7,}")


class GitMirror:
    def __init__(
        self, url: str, settings: Mapping[str, str] | None = None, environment: Mapping[str, str] | None = None
    ) -> None:
        """The URL and `settings` reach Git through its environment, and so neither the disk nor a command line."""
        self.url = without_credentials(url)
        self._name = key_of(self.url)
        self.repository = Repository(
            cache_folder("git") / self._name, {"remote.origin.url": url, **(settings or {})}, environment, is_bare=True
        )

    def resolve(self, ref: str | None, offline: bool = False) -> tuple[str, str]:
        """Gives the commit, and the object that the ref names, which for an annotated tag is that tag."""
        from filelock import FileLock

        repository, local = self.repository, f"refs/resolved/{key_of(ref)}"
        with FileLock(cache_folder("git") / f"{self._name}.lock"):
            if not (repository.top / "HEAD").exists():
                repository.top.mkdir(exist_ok=True)
                repository.close()
                repository.output("init", "--quiet", "--bare", "--template=")
            is_pinned = bool(ref and _COMMIT.fullmatch(ref) and repository.find_commit(local))
            if not offline and not is_pinned:
                self._fetch(ref, local)
            if (commit := repository.find_commit(local)) is None:
                raise FetchError(f"{self.url} has not been fetched before, and --offline fetches nothing.")
            return commit, repository.output("rev-parse", local)

    def _fetch(self, ref: str | None, local: str) -> None:
        repository = self.repository
        offered = {} if ref and _COMMIT.fullmatch(ref) else self._offered()
        name = self._choose(ref or "HEAD", offered)
        if name in offered and repository.run("rev-parse", "--verify", "--quiet", local)[1] == offered[name]:
            return
        is_exact = name in offered or _COMMIT.fullmatch(name)
        failure = repository.fetch("origin", ["--depth=1"], [f"+{name}:{local}"]) if is_exact else "abbreviated"
        if failure and name not in offered:
            # Not every server gives out a commit by its name, and none by an abbreviation.
            deepen = ["--unshallow"] if repository.is_shallow() else []
            failure = repository.fetch(
                "origin", deepen, ["+refs/heads/*:refs/all/heads/*", "+refs/tags/*:refs/all/tags/*"]
            )
            if not failure and (commit := repository.find_commit(name)):
                repository.output("update-ref", local, commit)
            elif not failure:
                failure = f"it has no commit {name}"
        if failure:
            raise FetchError(f"{self.url} cannot be fetched: {failure}")
        repository.run("-c", "gc.pruneExpire=1.day.ago", "-c", "gc.autoDetach=false", "gc", "--auto", "--quiet")

    def _offered(self) -> dict[str, str]:
        listed = self.repository.ask_remote("ls-remote", "origin", "HEAD", "refs/heads/*", "refs/tags/*")
        if listed[0]:
            raise FetchError(f"{self.url} cannot be fetched: {listed[2]}")
        rows = (row.split("\t") for row in listed[1].splitlines())
        return {name: digest for digest, name in rows if not name.endswith("^{}")}

    def _choose(self, ref: str, offered: Mapping[str, str]) -> str:
        found = [name for name in (ref, f"refs/heads/{ref}", f"refs/tags/{ref}") if name in offered]
        if len(found) > 1:
            raise SourceError(f"{ref} is ambiguous in {self.url}. Write {' or '.join(found)}.")
        if found or _SHORT_COMMIT.fullmatch(ref):
            return found[0] if found else ref
        tags = (name.removeprefix("refs/tags/") for name in offered if name.startswith("refs/tags/"))
        if is_range(ref) and (tag := newest(ref, tags)):
            return f"refs/tags/{tag}"
        what = (
            "default branch"
            if ref == "HEAD"
            else f"tag in the range {ref}"
            if is_range(ref)
            else f"branch or tag {ref}"
        )
        raise SourceError(f"{self.url} has no {what}.")
