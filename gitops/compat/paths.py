"""Paths and globs as Flux and Argo CD read them. They start at the top of the repository."""

from __future__ import annotations

import posixpath
import re
from contextlib import suppress

from gitops.compat.objects import Unfollowable
from gitops.errors import SourceError
from gitops.sources.tree import Entry, Tree, follow

_GLOB_PART = re.compile(r"\*\*/|/\*\*$|\*\*|\[[^\]]+\]|\{[^{}]*\}|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "/**": "(?:/.*)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def plain_path(path: object) -> str:
    return posixpath.normpath(f"/{path or ''}").lstrip("/")


def fixed_prefix(path: object) -> str:
    """The folders of a path before its first wildcard, variable or template."""
    return plain_path(re.sub(r"[^/]*[*?\[{$<].*", "", str(path or "")))


def is_glob(path: str) -> bool:
    return any(sign in path for sign in "*?[")


def matches_glob(path: str, glob: str) -> bool:
    """As in Go's doublestar: only `**` crosses a slash, and `{a,b}` is either."""
    try:
        return bool(re.fullmatch(_as_regex(glob), path))
    except re.error:
        raise Unfollowable(f"{glob} is not a valid glob") from None


def files_of(tree: Tree) -> dict[str, str]:
    """Every file by its name, with its real path. Links to folders are not followed."""
    files, pending = {}, [""]
    while pending:
        with suppress(SourceError):
            for name, entry in tree.entries(folder := pending.pop()).items():
                if name == ".git" or tree.is_ignored(path := posixpath.join(folder, name), entry):
                    continue
                if entry is Entry.FOLDER:
                    pending.append(path)
                elif real := path if entry is Entry.FILE else file_at(tree, path):
                    files[path] = real
    return dict(sorted(files.items()))


def file_at(tree: Tree, path: str) -> str | None:
    with suppress(SourceError):
        real, entry = follow(tree, path)
        return real if entry is Entry.FILE else None
    return None


def _as_regex(glob: str) -> str:
    def translate(part: str) -> str:
        if part[1:] and part.startswith("{"):
            return f"(?:{'|'.join(map(_as_regex, part[1:-1].split(',')))})"
        return (
            part.replace("[!", "[^") if part[1:] and part.startswith("[") else _WILDCARDS.get(part) or re.escape(part)
        )

    return "".join(map(translate, _GLOB_PART.findall(glob)))
