"""The files of a Flux source: a repository less what it ignores, or what an ArtifactGenerator copies."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from gitops.apps.values import mapping_in, merged
from gitops.compat.objects import Unfollowable, texts
from gitops.compat.paths import files_of, fixed_prefix, is_glob, matches_glob, plain_path
from gitops.model import Manifest, encode, mappings
from gitops.sources.composed import ComposedFile, FileOrigin
from gitops.sources.scan import matcher
from gitops.sources.tree import Tree, is_within, relative

IGNORE_FILE = ".sourceignore"

Files = dict[str, ComposedFile]


def kept_files(tree: Tree, names: Mapping[str, str], ignore: str, prefixes: list[str]) -> Files:
    """What each `.sourceignore`, and then `spec.ignore`, leaves. With `prefixes`, only those paths are checked out."""
    ignore_files = sorted((name for name in names if posixpath.basename(name) == IGNORE_FILE), key=len)
    patterns = [
        _from_top(line, posixpath.dirname(name))
        for name in ignore_files
        for line in _patterns(tree.read(names[name]).decode(errors="replace"))
    ]
    try:
        is_ignored = _last_match_wins([*patterns, *_patterns(ignore)])
    except ValueError as error:
        raise Unfollowable(f"its source's ignore rules are invalid: {error}") from None
    return {
        name: ComposedFile([FileOrigin(tree, path)])
        for name, path in names.items()
        if (not prefixes or name.startswith(tuple(prefixes))) and not is_ignored(name)
    }


def moved(tree: Tree, start: str, destination: str) -> Files:
    return {
        plain_path(f"{destination}/{relative(name, start)}"): ComposedFile([FileOrigin(tree, path)])
        for name, path in files_of(tree).items()
        if is_within(name, start)
    }


def copied(operations: Iterable[Manifest], open_source: Callable[[str], Tree]) -> Files:
    """Later copies overwrite earlier ones, or with the Merge strategy are merged into them like Helm values."""
    files: Files = {}
    for operation in operations:
        alias, _, pattern = str(operation.get("from")).removeprefix("@").partition("/")
        if operation.get("strategy") == "Extract":
            raise Unfollowable("its artifact is made with the Extract strategy, which is not followed")
        tree = open_source(alias)
        targets = list(_targets(files_of(tree), pattern, operation, files))
        if not targets:
            raise Unfollowable(f"its artifact copies {operation.get('from')}, which matches no file")
        for path, target in targets:
            file = ComposedFile([FileOrigin(tree, path)])
            is_merged = operation.get("strategy") == "Merge" and target in files
            files[target] = _merged(files[target], file, target) if is_merged else file
    return files


def for_each_folder(artifacts: list[Manifest], pattern: str, names: Iterable[str]) -> Iterator[Manifest]:
    """A `pathPattern` such as `apps/{app}` repeats the artifacts for each folder that it matches."""
    captures = re.findall(r"\{(\w+)\}", pattern)
    regex = "([^/]+)".join(map(re.escape, re.split(r"\{\w+\}", pattern)))
    for values in dict.fromkeys(match.groups() for name in names if (match := re.match(f"{regex}/", name))):
        found = dict(zip(captures, values, strict=True))
        for artifact in artifacts:
            operations = [
                {key: _filled(value, found) for key, value in item.items()} for item in mappings(artifact.get("copy"))
            ]
            yield {"name": str(_filled(artifact.get("name"), found)).lower(), "copy": operations}


def _filled(value: Any, captures: Mapping[str, str]) -> Any:
    if isinstance(value, list):
        return [_filled(item, captures) for item in value]
    return re.sub(r"\{(\w+)\}", lambda match: captures.get(match[1], match[0]), str(value))


def _targets(names: Mapping[str, str], pattern: str, operation: Manifest, existing: Files) -> Iterator[tuple[str, str]]:
    """The real path of each file that is copied, and where it goes."""
    destination = str(operation.get("to")).removeprefix("@artifact/")
    path, base = plain_path(pattern), fixed_prefix(pattern)
    for name, real in names.items():
        if is_glob(pattern):
            is_matched = any(matches_glob(above, path) for above in _with_folders(name))
            below = name.removeprefix(f"{path[:-3]}/") if path.endswith("/**") else name
        elif name == path:
            is_folder = destination[-1:] in ("", "/") or any(other.startswith(f"{destination}/") for other in existing)
            is_matched, below = True, posixpath.basename(name) if is_folder else ""
        else:
            is_matched, below = is_within(name, path), relative(name, posixpath.dirname(path))
        if is_matched and not _is_excluded(name, base, texts(operation.get("exclude"))):
            yield real, plain_path(f"{destination}/{below}")


def _is_excluded(name: str, base: str, globs: list[str]) -> bool:
    return any(
        matches_glob(spelling, glob)
        for glob in globs
        for path in _with_folders(name)
        if path == name or len(path) > len(base)
        for spelling in (path, relative(path, base), *([] if "/" in glob else [posixpath.basename(path)]))
    )


def _with_folders(name: str) -> list[str]:
    return [name[: match.start()] for match in re.finditer("/|$", name)]


def _merged(old: ComposedFile, new: ComposedFile, name: str) -> ComposedFile:
    contents = (file.data or file.origins[0].tree.read(file.origins[0].path) for file in (old, new))
    return ComposedFile([*old.origins, *new.origins], encode(merged(mapping_in(data, name) for data in contents)))


def _patterns(text: str) -> list[str]:
    return [line for line in text.splitlines() if line.strip() and not line.startswith("#")]


def _from_top(pattern: str, folder: str) -> str:
    negation, bare = "!" * pattern.startswith("!"), pattern.removeprefix("!")
    return f"{negation}/{folder}/{'' if '/' in bare.rstrip('/') else '**/'}{bare.lstrip('/')}" if folder else pattern


def _last_match_wins(patterns: list[str]) -> Callable[[str], bool]:
    """Unlike Git, Flux lets a later `!` take back a file whose folder is ignored."""
    rules = [(not pattern.startswith("!"), matcher([pattern.removeprefix("!")])) for pattern in reversed(patterns)]
    return lambda name: next((ignores for ignores, matches in rules if matches(name)), False)
