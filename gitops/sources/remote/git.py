"""Fetches Git repositories and their submodules into shallow mirrors in the cache."""

from __future__ import annotations

import os
import posixpath
import re
import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from gitops.core.network import GIT_URL
from gitops.core.processes import raise_if_stopping
from gitops.core.structs import replace
from gitops.errors import FetchError, SourceError
from gitops.sources import lfs
from gitops.sources.build_context import BuildContext, is_pull_request_job
from gitops.sources.cache import cache_folder, key_of, touch
from gitops.sources.remote.address import mirror_url
from gitops.sources.remote.login import Login
from gitops.sources.remote.versions import is_range, newest
from gitops.sources.repository import COMMIT_ID, CommitTree, Repository, without_credentials
from gitops.sources.temp_files import temp_folder

NO_USER_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
_ALL_REFS = ["+refs/heads/*:refs/all/heads/*", "+refs/tags/*:refs/all/tags/*"]
_SHORT_COMMIT = re.compile(r"[0-9a-f]{7,}")
_REDIRECTED = re.compile(r"returned error: 30[12378]")
# In this environment Git finds no credential helper, extra header, .netrc or SSH key.
_NO_CONFIG = {**NO_USER_CONFIG, "GIT_CONFIG_COUNT": "0", "GIT_CONFIG_PARAMETERS": ""}
_ANONYMOUS = {**_NO_CONFIG, "GIT_ASKPASS": "", "SSH_ASKPASS": "", "GIT_ALLOW_PROTOCOL": "http:https:git"}


class GitMirror:
    """Git finds the user's credentials itself, unless `environment` hides them."""

    def __init__(
        self,
        url: str,
        config: dict[str, str] | None = None,
        environment: dict[str, str] | None = None,
        follow_redirect: Callable[[str], str] | None = None,
    ) -> None:
        """`follow_redirect` returns the new URL, if `config` keeps Git from following a redirect itself."""
        # The URL and `config` may hold credentials. They reach Git by its environment, never by a file or an argument.
        config = {"remote.origin.url": url, **(config or {})}
        self.url = without_credentials(url)
        top = cache_folder("git") / key_of(self.url)
        self.repository = Repository(top, config, environment, is_bare=True)  # For reading commits.
        self._writer = Repository(top, config, environment, is_bare=True)  # For use under the lock.
        self._config, self._environment, self._follow_redirect = config, environment, follow_redirect
        self.depth = 1  # Of each fetch.

    def resolve(self, ref: str | None, offline: bool = False) -> tuple[str, str]:
        """Fetches `ref`. Returns its commit, and the object that it points at, which differs for an annotated tag."""
        # A ref name need not be valid UTF-8.
        local = f"refs/resolved/{key_of(ref and ref.encode(errors='backslashreplace').decode())}"
        try:
            found = self._resolve(ref, local, offline)
        except SourceError as error:
            if offline and isinstance(error, FetchError):
                raise
            # Damage that changes no file's size or time shows only as a failure.
            with self._locked():
                if not self._check_or_rebuild():
                    raise
            found = self._resolve(ref, local, offline)
        if not offline:
            touch(_listing_file(self._writer.top))
        return found

    @property
    def fetched_at(self) -> float | None:
        """When a fetch into this mirror last succeeded."""
        with suppress(OSError):
            return _listing_file(self._writer.top).stat().st_mtime
        return None

    def _resolve(self, ref: str | None, local: str, offline: bool) -> tuple[str, str]:
        repository = self._writer
        with self._locked():
            is_pinned = bool(ref and COMMIT_ID.fullmatch(ref) and repository.find_commit(local))
            if not offline and not is_pinned:
                self._fetch_or_follow(ref, local)
            if (commit := repository.find_commit(local)) is None:
                raise FetchError(f"{self.url} has not been fetched before, and --offline fetches nothing.")
            self.keep_readable(commit, offline)
            return commit, repository.output("rev-parse", local)

    def deepen(self, commit: str, depth: int) -> None:
        with self._locked():
            self._writer.fetch("origin", [f"--depth={depth}"], [commit])

    def keep_readable(self, commit: str, offline: bool) -> None:
        """If a later read fails, the mirror is checked, and this commit is fetched again."""

        def repair() -> None:
            _listing_file(self._writer.top).unlink(missing_ok=True)
            self.resolve(commit, offline)

        self.repository.repair = repair

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Checks the mirror if its files have changed since the last fetch ended, and rebuilds it if it is damaged."""
        from filelock import FileLock

        top = self._writer.top
        raise_if_stopping()
        try:
            with FileLock(cache_folder("git") / f"{top.name}.lock"):
                touch(top)
                if not (was_intact := is_intact(top)):
                    self._check_or_rebuild()
                before = _listing(top) if was_intact else b""
                yield
                if (after := _listing(top)) != before:
                    self.repository.close()
                    _listing_file(top).write_bytes(after)
        except OSError as error:
            raise FetchError(f"{self.url} cannot be written to the cache: {error.strerror}") from None

    def _check_or_rebuild(self) -> bool:
        """Returns whether the mirror had to be rebuilt."""
        top = self._writer.top
        # We hold the mirror's lock, so any lock or partial download in it was left by a killed fetch.
        for leftover in (*top.rglob("*.lock"), *top.glob("objects/*/tmp_*")):
            leftover.unlink(missing_ok=True)
        if (top / "HEAD").exists() and not self._writer.run("fsck", "--no-dangling", "--no-progress")[0]:
            return False
        raise_if_stopping()  # An interrupted check says nothing about the mirror.
        shutil.rmtree(top, ignore_errors=True) if top.is_dir() else top.unlink(missing_ok=True)
        top.mkdir(exist_ok=True)
        self._writer.output("init", "--quiet", "--bare", "--template=")
        return True

    def _fetch_or_follow(self, ref: str | None, local: str) -> None:
        try:
            self._fetch(ref, local)
        except FetchError as error:
            if not (self._follow_redirect and _REDIRECTED.search(str(error))):
                raise
            url = self._follow_redirect(self._writer.output("ls-remote", "--get-url", "origin"))
            config = {**self._config, "remote.origin.url": url}
            self._writer = Repository(self._writer.top, config, self._environment, is_bare=True)
            self._fetch(ref, local)

    def _fetch(self, ref: str | None, local: str) -> None:
        repository = self._writer
        refs = {} if ref and COMMIT_ID.fullmatch(ref) else self._list_refs(ref)
        name = self._match_ref(ref or "HEAD", refs)
        if name in refs and repository.run("rev-parse", "--verify", "--quiet", local)[1] == refs[name]:
            return
        is_exact = name in refs or COMMIT_ID.fullmatch(name)
        failure = (
            repository.fetch("origin", [f"--depth={self.depth}"], [f"+{name}:{local}"]) if is_exact else "abbreviated"
        )
        if failure and name not in refs:
            # Some servers refuse to fetch a commit by its ID, and none accept an abbreviated ID.
            deepen = ["--unshallow"] if repository.is_shallow() else []
            failure = repository.fetch("origin", deepen, _ALL_REFS)
            if not failure and (commit := repository.find_commit(name)):
                repository.output("update-ref", local, commit)
            elif not failure:
                failure = f"it has no commit {name}"
        if failure:
            raise FetchError(f"{self.url} cannot be fetched: {failure}")
        repository.run("-c", "gc.pruneExpire=1.day.ago", "-c", "gc.autoDetach=false", "gc", "--auto", "--quiet")

    def _list_refs(self, wanted: str | None) -> dict[str, str]:
        """The branches and tags, and `wanted` if it is another kind of ref, such as refs/pull/7/head."""
        patterns = ["HEAD", "refs/heads/*", "refs/tags/*", *([_full_ref(wanted)] if wanted else [])]
        failed, text, errors = self._writer.run_remote("ls-remote", "origin", *patterns)
        if failed:
            raise FetchError(f"{self.url} cannot be fetched: {errors}")
        rows = (row.split("\t") for row in text.split("\n") if row)
        return {name: digest for digest, name in rows if not name.endswith("^{}")}

    def _match_ref(self, ref: str, refs: Mapping[str, str]) -> str:
        found = [name for name in (ref, f"refs/heads/{ref}", f"refs/tags/{ref}") if name in refs]
        if len(found) > 1:
            raise SourceError(f"{ref} is ambiguous in {self.url}. Write {' or '.join(found)}.")
        if found or _SHORT_COMMIT.fullmatch(ref):
            return found[0] if found else ref
        if _full_ref(ref) in refs:
            return _full_ref(ref)
        tags = (name.removeprefix("refs/tags/") for name in refs if name.startswith("refs/tags/"))
        if is_range(ref) and (tag := newest(ref, tags)):
            return f"refs/tags/{tag}"
        kind = "ref" if ref.startswith("refs/") else "tag in the range" if is_range(ref) else "branch or tag"
        wanted = f"{kind} {ref}"
        raise SourceError(f"{self.url} has no {'default branch' if ref == 'HEAD' else wanted}.")


def _full_ref(ref: str) -> str:
    """Git also accepts pull/7/head for refs/pull/7/head."""
    return f"refs/{ref.removeprefix('refs/')}"


def is_intact(mirror: Path) -> bool:
    """Whether a mirror's files are as its last fetch left them."""
    with suppress(OSError):
        return _listing_file(mirror).read_bytes() == _listing(mirror)
    return False


def _listing_file(mirror: Path) -> Path:
    return mirror.with_suffix(".files")


def _listing(mirror: Path) -> bytes:
    files = sorted(os.path.join(folder, name) for folder, _, names in os.walk(mirror) for name in names)
    statuses = ((os.path.relpath(file, mirror), os.stat(file)) for file in files)
    return key_of([(name, status.st_size, status.st_mtime_ns) for name, status in statuses]).encode()


def is_local(url: str) -> bool:
    return url.startswith("file://") or not GIT_URL.match(url)


@contextmanager
def open_mirror(url: str, login: Login, is_for_lfs: bool = False) -> Iterator[GitMirror]:
    """The mirror has credentials, and so can fetch, only inside the block. It stays readable afterwards."""
    if url.startswith("-"):
        raise SourceError(f"{url} is not a Git URL")
    identity = login.value("identity", "ssh-privatekey", "sshPrivateKey")
    known_hosts = login.value("known_hosts")
    files = {"ca.crt": login.certificates, "identity": f"{identity}\n".encode(), "hosts": known_hosts.encode()}
    with temp_folder(files, is_secret=bool(identity)) as folder:
        settings, environment = {}, {**_ANONYMOUS, "HOME": str(folder)} if login.is_withheld else {}
        if login.certificates:
            environment["GIT_SSL_CAINFO"] = str(folder / "ca.crt")
        follow_redirect = None
        if login.secret_header and is_for_lfs:
            # git-lfs also talks to the hosts that .lfsconfig and the server name, and looks the header up for each.
            if server := re.match(r"https?://[^/]+", without_credentials(url)):
                settings = {f"http.{server[0]}/.extraHeader": f"Authorization: {login.secret_header}"}
        elif login.secret_header:
            from gitops.sources.remote.git_redirects import moved_to

            # Redirects are off, because Git would send the header to the new host too.
            settings = {"http.extraHeader": f"Authorization: {login.secret_header}", "http.followRedirects": "false"}
            follow_redirect = partial(moved_to, login=login)
        if identity:
            (folder / "identity").chmod(0o600)
            hosts = ["-o", f"UserKnownHostsFile={folder}/hosts"] if known_hosts else []
            command = ["ssh", "-i", f"{folder}/identity", "-o", "IdentitiesOnly=yes", "-o", "BatchMode=yes", *hosts]
            environment["GIT_SSH_COMMAND"] = shlex.join([*command, "-o", "StrictHostKeyChecking=yes"])
        yield GitMirror(url, settings, environment, follow_redirect)


def tree_at(repository: Repository, commit: str, url: str, login: Login, build: BuildContext) -> CommitTree:
    """Returns a commit with its submodules. `url` is the repository's remote, or empty for a local repository."""
    # The tree can outlive its revision, so it must not hold on to the revision's memo of rendered output.
    build = BuildContext(
        build.offline,
        trusted=build.trusted,
        mirrors=build.mirrors,
        trusted_mirrors=build.trusted_mirrors,
        fetched=build.fetched,
    )

    def mount(path: str, wanted: str) -> CommitTree:
        name, address = _find_submodule(repository, commit, path)
        if not url:
            for folder in (repository.top / path / ".git", repository.top / ".git/modules" / name):
                inner = None if ".." in name or not folder.exists() else Repository(folder, is_bare=True)
                if inner and inner.run("cat-file", "-e", wanted)[0] == 0:
                    tree = tree_at(inner, wanted, _absolute(address, _origin(repository)), login, build)
                    refusal = lfs.refusal(build.offline, build.trusted is None and not is_pull_request_job())
                    tree.find_lfs_object = partial(lfs.in_commit, inner, wanted, refusal, None)
                    return tree
        address = _absolute(address, parent := url or _origin(repository))
        is_trusted = build.is_trusted(without_credentials(address), partial(mirror_url, address))
        fetched_from = mirror_url(address, build.mirrors)
        if is_local(fetched_from) and not (is_trusted and (is_local(parent) or fetched_from != address)):
            raise FetchError(f"the submodule is at {fetched_from}, on this machine, and so is not read")
        submodule_login = replace(login.within(fetched_from), is_withheld=login.is_withheld or not is_trusted)
        build.fetched[without_credentials(address)] = wanted
        with open_mirror(fetched_from, submodule_login) as mirror:
            try:
                mirror.resolve(wanted, build.offline)
            except FetchError as error:
                raise FetchError(f"the submodule cannot be fetched: {error}") from None
        return tree_at(mirror.repository, wanted, address, submodule_login, build)

    @contextmanager
    def connect() -> Iterator[Repository]:
        with open_mirror(_origin(repository), login, is_for_lfs=True) as mirror:
            yield mirror.repository

    tree = CommitTree(repository, commit, mount)
    refusal = lfs.refusal(build.offline, not login.is_withheld)
    has_login = bool(login.secret or login.authority)
    # A pull request can move a trusted source to a ref of its own, whose .lfsconfig could name any server.
    configured_by = commit if build.trusted is None else None
    tree.find_lfs_object = partial(lfs.in_commit, repository, configured_by, refusal, connect if has_login else None)
    return tree


def _find_submodule(repository: Repository, commit: str, path: str) -> tuple[str, str]:
    """Returns the name and URL that .gitmodules gives for `path`."""
    rows = repository.run("config", "-z", "--list", "--no-includes", f"--blob={commit}:.gitmodules")[1].split("\0")
    settings = dict(row.partition("\n")[::2] for row in rows)
    for key, value in settings.items():
        section, _, option = key.rpartition(".")
        if option == "path" and value == path and (address := settings.get(f"{section}.url")):
            return section.removeprefix("submodule."), address
    raise SourceError("it is a submodule, but .gitmodules has no URL for it")


def _origin(repository: Repository) -> str:
    return repository.run("config", "remote.origin.url")[1] or str(repository.top)


def _absolute(address: str, parent: str) -> str:
    if not address.startswith(("./", "../")):
        return address
    host = re.match(r"[a-z+]+://[^/]*|[^/]*:|", parent)
    start = host[0] if host else ""
    return start + posixpath.normpath(posixpath.join(parent[len(start) :], address))
