"""Finds where a branch left its base, fetching as much history as a shallow checkout lacks."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

from gitops.core.wording import listed
from gitops.errors import SourceError
from gitops.sources.repository import Repository

_DEEPER = ("--deepen=32", "--deepen=1024", "--unshallow")
_HINT = "Fetch it, or check out the whole history (fetch-depth: 0, or GIT_DEPTH: 0)."


def merge_base(repository: Repository, head: str, base: str, offline: bool, say: Callable[[str], None]) -> str:
    remotes = repository.output("remote").split()
    remote = next(
        (remote for remote in remotes if base.startswith(f"{remote}/")), "origin" if "origin" in remotes else ""
    )
    remote = remote or next(iter(remotes), "")
    can_fetch, failure = bool(remote) and not offline, ""

    def find() -> str | None:
        return repository.find_commit(base) or (repository.find_commit(f"{remote}/{base}") if remote else None)

    name = re.split(r"[~^]", base)[0].removeprefix(f"{remote}/")
    if can_fetch and not find() and name != "HEAD" and repository.run("check-ref-format", f"refs/heads/{name}")[0] == 0:
        say(f"Fetching {name} from {remote}")
        depth = ["--depth=1"] if repository.is_shallow() else []
        is_commit = re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", name)
        failure = repository.fetch(remote, depth, [name if is_commit else f"+{name}:refs/remotes/{remote}/{name}"])
    for deeper in (*_DEEPER, None):
        tip = find()
        status, found, _ = repository.run("merge-base", head, tip) if tip else (1, "", "")
        cut = _cut_points(repository, [head, *filter(None, [tip])], "" if status else found)
        if not cut or deeper is None or not can_fetch or failure:
            break
        say(f"Fetching more history from {remote}")
        failure = repository.fetch(remote, [deeper], cut)
    cause = f"\nThe fetch failed: {failure}" if failure else ""
    if tip is None:
        branches = repository.output("for-each-ref", "--format=%(refname:short)", "refs/heads", "refs/remotes").split()
        has = f" It has {listed(branches, 8)}." if branches else ""
        raise SourceError(f"The base {base} is not in this repository.{has}\n{_HINT}{cause}")
    if status and cut:
        raise SourceError(f"The merge base with {base} is missing from this shallow checkout. {_HINT}{cause}")
    if status:
        raise SourceError(f"{base} has no history in common with {head[:7]}.")
    return found


def _cut_points(repository: Repository, tips: list[str], common: str) -> list[str]:
    """Where history stops short of the common commit. A nearer one may lie behind any of them."""
    if not repository.is_shallow():
        return []
    shallow = Path(repository.top, repository.output("rev-parse", "--git-path", "shallow")).read_text().split()
    unshared = repository.output("rev-list", *tips, *([f"^{common}"] if common else [])).split()
    return sorted(set(shallow) & set(unshared))
