"""A commit as a fresh clone would have it, with its submodules, and the credentials that Git is given for it."""

from __future__ import annotations

import os
import posixpath
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from gitops.core.network import GIT_URL
from gitops.core.structs import replace
from gitops.errors import FetchError, SourceError
from gitops.sources.build_context import BuildContext
from gitops.sources.mirrors import mirrored
from gitops.sources.programs import staged
from gitops.sources.remote.git_mirror import GitMirror
from gitops.sources.remote.login import Login
from gitops.sources.repository import CommitTree, Repository, without_credentials

# With these, Git finds no credential helper, header, .netrc or SSH key.
_ANONYMOUS = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_COUNT": "0",
    "GIT_CONFIG_PARAMETERS": "",
}
_ANONYMOUS |= {"GIT_ASKPASS": "", "SSH_ASKPASS": "", "GIT_ALLOW_PROTOCOL": "http:https:git"}


def is_local(url: str) -> bool:
    return url.startswith("file://") or not GIT_URL.match(url)


@contextmanager
def open_mirror(url: str, login: Login) -> Iterator[GitMirror]:
    """It can fetch only inside the block. What it has fetched can be read afterwards too."""
    if url.startswith("-"):
        raise SourceError(f"{url} is not a Git URL")
    identity = login.value("identity", "ssh-privatekey")
    files = {
        "ca.crt": login.certificates,
        "identity": f"{identity}\n".encode(),
        "hosts": login.value("known_hosts").encode(),
    }
    with staged(files, is_secret=bool(identity)) as folder:
        settings, environment = {}, {**_ANONYMOUS, "HOME": str(folder)} if login.is_withheld else {}
        if login.certificates:
            environment["GIT_SSL_CAINFO"] = str(folder / "ca.crt")
        if login.from_secret:
            # Git would send the header on after a redirect.
            settings = {"http.extraHeader": f"Authorization: {login.from_secret}", "http.followRedirects": "false"}
        if identity:
            (folder / "identity").chmod(0o600)
            hosts = ["-o", f"UserKnownHostsFile={folder}/hosts"] if files["hosts"] else []
            command = ["ssh", "-i", f"{folder}/identity", "-o", "IdentitiesOnly=yes", "-o", "BatchMode=yes", *hosts]
            environment["GIT_SSH_COMMAND"] = shlex.join([*command, "-o", "StrictHostKeyChecking=yes"])
        yield GitMirror(url, settings, environment)


def tree_at(repository: Repository, commit: str, url: str, login: Login, build: BuildContext) -> CommitTree:
    """`url` is where the repository came from, or empty for a local one."""

    # A tree can outlive its revision, and must not keep all that was rendered for it alive.
    build = BuildContext(
        build.offline,
        trusted=build.trusted,
        mirrors=build.mirrors,
        trusted_mirrors=build.trusted_mirrors,
        fetched=build.fetched,
    )

    def mount(path: str, wanted: str) -> CommitTree:
        name, address = _declared(repository, commit, path)
        for folder in () if url else (repository.top / path / ".git", repository.top / ".git/modules" / name):
            inner = None if ".." in name or not folder.exists() else Repository(folder, is_bare=True)
            if inner and inner.run("cat-file", "-e", wanted)[0] == 0:
                return tree_at(inner, wanted, _absolute(address, _origin(repository)), login, build)
        address = _absolute(address, parent := url or _origin(repository))
        is_trusted = build.is_trusted(without_credentials(address), partial(mirrored, address))
        fetched_from = mirrored(address, build.mirrors)
        if is_local(fetched_from) and not (is_trusted and (is_local(parent) or fetched_from != address)):
            raise FetchError(f"the submodule is at {fetched_from}, on this machine, and so is not read")
        its_login = replace(login.within(fetched_from), is_withheld=login.is_withheld or not is_trusted)
        build.fetched[without_credentials(address)] = wanted
        with open_mirror(fetched_from, its_login) as mirror:
            try:
                mirror.resolve(wanted, build.offline)
            except FetchError as error:
                raise FetchError(f"the submodule cannot be had: {error}") from None
        return tree_at(mirror.repository, wanted, address, its_login, build)

    return CommitTree(repository, commit, mount)


def _declared(repository: Repository, commit: str, path: str) -> tuple[str, str]:
    rows = repository.run("config", "-z", "--list", "--no-includes", f"--blob={commit}:.gitmodules")[1].split("\0")
    settings = dict(row.partition("\n")[::2] for row in rows)
    for key, value in settings.items():
        if key.endswith(".path") and value == path and (address := settings.get(f"{key[:-5]}.url")):
            return key[len("submodule.") : -5], address
    raise SourceError("it is a submodule that .gitmodules does not name")


def _origin(repository: Repository) -> str:
    return repository.run("config", "remote.origin.url")[1] or str(repository.top)


def _absolute(address: str, parent: str) -> str:
    if not address.startswith(("./", "../")):
        return address
    host = re.match(r"[a-z+]+://[^/]*|[^/]*:|", parent)
    start = host[0] if host else ""
    return start + posixpath.normpath(posixpath.join(parent[len(start) :], address))
