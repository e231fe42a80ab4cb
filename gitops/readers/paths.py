"""Paths and globs, as Flux and Argo CD read them."""

from __future__ import annotations

import posixpath
import re
from contextlib import suppress

from gitops.errors import SourceError
from gitops.readers.objects import NotExpandedError
from gitops.sources.tree import Entry, Tree, follow

_GLOB_TOKEN = re.compile(r"\*\*/|/\*\*$|\*\*|\[[^\]]+\]|\{[^{}]*\}|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "/**": "(?:/.*)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def files_of(tree: Tree) -> dict[str, str]:
    """Maps each file's path to its real path. Links to folders are not followed."""
    return files_and_links(tree)[0]


def files_and_links(tree: Tree) -> tuple[dict[str, str], dict[str, str | None]]:
    """Each link comes with the real path that it leads to, if there is one."""
    files, links, pending = {}, dict[str, str | None](), [""]
    while pending:
        with suppress(SourceError):
            for name, entry in tree.entries(folder := pending.pop()).items():
                if name == ".git" or tree.is_ignored(path := f"{folder}/{name}" if folder else name, entry):
                    continue
                if entry is Entry.FOLDER:
                    pending.append(path)
                elif real := path if entry is Entry.FILE else file_at(tree, path):
                    files[path] = real
                if entry is Entry.LINK:
                    links[path] = follow(tree, path)[0] if entry_at(tree, path) else None
    return dict(sorted(files.items())), links


def entry_at(tree: Tree, path: str) -> Entry | None:
    with suppress(SourceError):
        return follow(tree, path)[1]
    return None


def file_at(tree: Tree, path: str) -> str | None:
    """The real path of a file, or None if there is no such file."""
    with suppress(SourceError):
        real, entry = follow(tree, path)
        return real if entry is Entry.FILE else None
    return None


def read_file(tree: Tree, path: str) -> bytes | None:
    """Follows links. Returns None if there is no readable file, and an LFS pointer if its content is missing."""
    if real := file_at(tree, path):
        for read in (tree.read, tree.read_stored):
            with suppress(SourceError):
                return read(real)
    return None


def clean_path(path: object) -> str:
    return posixpath.normpath(f"/{path or ''}").lstrip("/")


def fixed_prefix(path: object) -> str:
    """The folders of a path before its first wildcard, variable or template."""
    return clean_path(re.sub(r"[^/]*[*?\[{$<].*", "", str(path or "")))


def with_parents(path: str) -> list[str]:
    """`a/b/c` gives `a`, `a/b` and `a/b/c`."""
    return [path[: match.start()] for match in re.finditer(r"/|\Z", path)]


def is_glob(path: str) -> bool:
    return any(sign in path for sign in "*?[")


def matches_glob(path: str, glob: str) -> bool:
    """As in Go's doublestar: only `**` crosses a slash, and `{a,b}` matches either."""
    try:
        return bool(re.fullmatch(_as_regex(glob), path))
    except re.error:
        raise NotExpandedError(f"{glob} is not a valid glob") from None


def _as_regex(glob: str) -> str:
    def translate(token: str) -> str:
        if token[1:] and token.startswith("{"):
            return f"(?:{'|'.join(map(_as_regex, token[1:-1].split(',')))})"
        if token[1:] and token.startswith("["):
            return token.replace("[!", "[^")
        return _WILDCARDS.get(token) or re.escape(token)

    return "".join(map(translate, _GLOB_TOKEN.findall(glob)))
