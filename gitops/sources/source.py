"""Opens the SOURCE argument: a folder, a file or a Git URL, on disk or at a commit."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

from msgspec import Struct

from gitops.core.network import GIT_URL
from gitops.core.structs import replace
from gitops.errors import SourceError
from gitops.sources import checkout, lfs
from gitops.sources.build_context import BuildContext, is_pull_request_job
from gitops.sources.checkout import FolderTree
from gitops.sources.remote.git import GitMirror, tree_at
from gitops.sources.remote.login import Login
from gitops.sources.repository import CommitTree, Repository, without_credentials
from gitops.sources.scan import CONFIG_NAMES
from gitops.sources.tree import Entry, Tree, follow


class Source(Struct, frozen=True, dict=True):
    tree: Tree
    top: Path  # The top of the tree on disk. Nothing above it is read.
    start: str  # The path in the tree to scan.
    is_file: bool
    config_file: str | None
    in_git: bool
    commit: str
    description: str
    url: str = ""  # Set for a Git URL. `top` is then its mirror in the cache.
    fetch: Callable[[str], object] | None = None  # Fetches a commit into that mirror.

    @property
    def is_on_disk(self) -> bool:
        return isinstance(self.tree, FolderTree)

    @property
    def home(self) -> Path:
        """The root folder on disk. For a Git URL, this is the current folder."""
        return Path.cwd() if self.url else self.top / self.root

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.start) if self.is_file else self.start

    @property
    def root(self) -> str:
        """The folder that file names are shown relative to."""
        return self.folder if self.config_file is None else posixpath.dirname(self.config_file)

    @cached_property
    def has_edits(self) -> bool:
        """Whether the files on disk differ from its commit. Documents do not count."""
        return bool(self.is_on_disk and self.commit) and checkout.has_edits(self.top, self.root)

    @cached_property
    def repository(self) -> Repository:
        return self.tree.repository if isinstance(self.tree, CommitTree) else Repository(self.top)


def open_source(
    location: str, path: str | None = None, ref: str | None = None, build: BuildContext | None = None
) -> Source:
    build = build or BuildContext()
    source = _open(location, path, ref, build)
    # A pull request could name any LFS server in .lfsconfig.
    refusal = lfs.refusal(build.offline, build.trusted is None and not is_pull_request_job())
    if not source.is_on_disk:
        source.tree.find_lfs_object = partial(lfs.in_commit, source.repository, source.commit, refusal, None)
    elif source.in_git:
        source.tree.find_lfs_object = partial(lfs.on_disk, source.top, refusal)
    return source


def _open(location: str, path: str | None, ref: str | None, build: BuildContext) -> Source:
    named, real_path = resolve_location(location, path)
    if GIT_URL.match(location):
        mirror = GitMirror(location)
        return source_in_mirror(mirror, mirror.resolve(ref, build.offline)[0], ref, path, build)
    top = checkout.find_repository(real_path)
    if ref is not None or (top is not None and checkout.is_bare(top)):
        if top is None:
            raise SourceError(f"{named} is not in a Git repository, so it has no commit {ref}.")
        repository = Repository(top)
        commit = repository.commit(ref or "HEAD")
        return source_in(repository, commit, real_path, f"{named} at {ref or 'HEAD'} ({commit[:7]})", build)
    if not os.path.exists(real_path):
        raise SourceError(f"{named}: no such file or folder.")
    worktree = checkout.inspect(top, _within(top, real_path)) if top else None
    if top is None or worktree is None:
        top = _top_outside_git(real_path, top)
        return _source(FolderTree(top), top, real_path, False, "", f"{named} (on disk)")
    revision = f"working tree at {worktree.commit[:7]}" if worktree.commit else "working tree, no commit yet"
    return _source(FolderTree(top, worktree), top, real_path, True, worktree.commit, f"{named} ({revision})")


def resolve_location(location: str, path: str | None) -> tuple[str, Path]:
    """Joins SOURCE and `--path`. Returns the name to show, and the real path."""
    if path and (os.path.isabs(path) or os.path.normpath(path).split(os.sep)[0] == ".."):
        raise SourceError(f"--path must name a folder inside the source, and {path} does not.")
    named = os.path.join(location, path) if path else location
    return named, Path(os.path.realpath(named))


def source_in(
    repository: Repository, commit: str, real_path: Path, description: str, build: BuildContext, url: str = ""
) -> Source:
    tree = tree_at(repository, commit, url, Login(), build)
    return replace(_source(tree, repository.top, real_path, True, commit, description), url=without_credentials(url))


def source_in_mirror(mirror: GitMirror, commit: str, ref: str | None, path: str | None, build: BuildContext) -> Source:
    mirror.keep_readable(commit, build.offline)
    description = f"{mirror.url}{f', {path},' if path else ''} at {ref or 'HEAD'} ({commit[:7]})"
    real_path = mirror.repository.top / os.path.normpath(path or "")
    source = source_in(mirror.repository, commit, real_path, description, build, mirror.url)
    return replace(source, fetch=partial(mirror.resolve, offline=build.offline))


def open_commit(source: Source, commit: str, build: BuildContext) -> Source:
    """Like `at_commit`, but a mirror fetches a commit that it lacks, and one that cannot be read is an error."""
    if source.fetch and not source.repository.find_commit(commit):
        source.fetch(commit)
    if not (source.in_git and source.repository.find_commit(commit) and (found := at_commit(source, commit, build))):
        raise SourceError(f"its source has no commit {commit[:7]}")
    return found


def at_commit(source: Source, commit: str, build: BuildContext) -> Source | None:
    """Returns the same folder or file at another commit, or None if that commit does not have it."""
    tree = tree_at(source.repository, commit, source.url, Login(), build)
    if follow(tree, source.start)[1] is None:
        return None
    return replace(
        _source(tree, source.top, source.top / source.start, True, commit, commit[:7]),
        url=source.url,
        fetch=source.fetch,
    )


def _source(tree: Tree, top: Path, real_path: Path, in_git: bool, commit: str, description: str) -> Source:
    start = _within(top, real_path)
    entry = follow(tree, start)[1]
    if entry is None:
        raise SourceError(f"{description}: no such file or folder.")
    is_file = entry is Entry.FILE
    config_file = _nearest_config(tree, posixpath.dirname(start) if is_file else start)
    description = description.encode(errors="replace").decode()  # A ref or a path need not be valid UTF-8.
    return Source(tree, top, start, is_file, config_file, in_git, commit, description)


def _nearest_config(tree: Tree, folder: str) -> str | None:
    while True:
        for name in CONFIG_NAMES:
            if follow(tree, path := posixpath.join(folder, name))[1] is Entry.FILE:
                return path
        if not folder:
            return None
        folder = posixpath.dirname(folder)


def _top_outside_git(real_path: Path, limit: Path | None) -> Path:
    """Outside Git, the top of the tree is the nearest folder with a gitops.yaml, or else the source folder."""
    folder = real_path if real_path.is_dir() else real_path.parent
    for above in (folder, *folder.parents):
        if any(os.path.isfile(above / name) for name in CONFIG_NAMES):
            return above
        if above == limit:
            break
    return folder


def _within(top: Path, real_path: Path) -> str:
    return "" if real_path == top else real_path.relative_to(top).as_posix()
