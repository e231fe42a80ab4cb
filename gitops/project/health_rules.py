"""Loads the user's health rules: the `health` key of `gitops.yaml`, and the scripts that it names."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial

from gitops.apps.policy_spec import AppHealth, CelRule
from gitops.apps.schema import RelativePath
from gitops.core.fieldpath import Steps
from gitops.core.text import decode
from gitops.errors import InputError, Problem, SourceError
from gitops.model import Location, group_of
from gitops.reconcile.health.verdict import UserRule
from gitops.sources.tree import Entry, Tree, files_below, follow


class HealthSettings(AppHealth, frozen=True):
    lua: RelativePath | None = None


def cel_rules(rules: Sequence[CelRule], file: str, lines: Mapping[Steps, int], line: int = 0) -> Iterator[UserRule]:
    from gitops.reconcile.health.cel_rules import cel_health

    for index, rule in enumerate(rules):
        given = {"inProgress": rule.in_progress, "failed": rule.failed, "current": rule.current}
        places = {key: Location(file, lines.get(("health", "rules", index, key), line)) for key in given}
        expressions = {key: (text, places[key]) for key, text in given.items() if text}
        yield UserRule(f"{group_of(rule.api_version)}/{rule.kind}", partial(cel_health, expressions))


def lua_rules(tree: Tree, folder: str, shown: str, named_at: Location | None, only: str = "") -> list[UserRule]:
    """The scripts at `GROUP/KIND/health.lua`, the most specific first. `only` limits them to one kind."""
    from gitops.reconcile.health.lua_rules import check_script, lua_health

    def glob_of(name: str) -> str:
        return name.replace("_", "*")

    def is_skipped(name: str) -> bool:
        # The scripts of the core group are at KIND/health.lua.
        first = glob_of(name.partition("/")[0])
        return name.rstrip("/").count("/") > 2 or bool(
            only and not any(fnmatchcase(part, first) for part in only.split("/"))
        )

    rules = {}
    try:
        folder, entry = follow(tree, folder)
        if entry is not Entry.FOLDER:
            raise SourceError("there is no such folder")
        for name, path in files_below(tree, folder, is_skipped):
            *names, base = name.split("/")
            glob = glob_of("/".join(["", *names][-2:]))
            if base == "health.lua" and names and (not only or fnmatchcase(only, glob)):
                file = posixpath.join(shown, name)
                script = decode(tree.read(path), name).removeprefix("\ufeff")
                check_script(file, script)
                rules[glob] = partial(lua_health, file, script)
    except SourceError as error:
        raise InputError([Problem("InvalidConfig", f"the Lua folder {shown}: {error}", named_at)]) from None
    return [UserRule(glob, rules[glob]) for glob in sorted(rules, key=lambda glob: ("*" in glob, -len(glob), glob))]
