"""Makes a commit of Git's index, for a hook that runs before the real commit. No ref points to it."""

from __future__ import annotations

import os
from pathlib import Path

from gitops.errors import UsageError
from gitops.sources.repository import Repository

_IDENTITY = {f"GIT_{role}_{key}": "gitops" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}


def staged_commits(source: str) -> tuple[str, str]:
    """The base and the new commit. Before a repository's first commit, the base is an empty one."""
    start = Path(source).absolute()
    top = next((folder for folder in (start, *start.parents) if (folder / ".git").exists()), None)
    if top is None:
        raise UsageError(f"--staged needs a Git repository, and {source} is not in one.")
    repository = Repository(top, environment=_IDENTITY)
    try:
        is_first = repository.find_commit("HEAD") is None
        base = (
            _commit(repository, repository.output("hash-object", "-w", "-t", "tree", os.devnull))
            if is_first
            else "HEAD"
        )
        return base, _commit(repository, repository.output("write-tree"), "-p", base)
    finally:
        repository.close()


def _commit(repository: Repository, tree: str, *parents: str) -> str:
    return repository.output("commit-tree", "--no-gpg-sign", "-m", "Staged changes", *parents, tree)
