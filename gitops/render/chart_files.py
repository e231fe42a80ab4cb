"""A chart's files, with those of its dependencies beneath `charts/`, wherever they come from."""

from __future__ import annotations

import io
import os
import posixpath
import re
from collections.abc import Callable, Collection
from typing import Any

from msgspec import Struct

from gitops.errors import SourceError
from gitops.model import dig, mappings
from gitops.sources.build_context import BuildContext
from gitops.sources.parse import parse
from gitops.sources.remote.address import Remote
from gitops.sources.remote.fetch import fetch
from gitops.sources.remote.login import Login
from gitops.sources.remote.packs import Packer
from gitops.sources.remote.versions import newest
from gitops.sources.tree import Entry, Tree, files_below, follow, is_within

_DEEPEST = 20
_OTHER_VALUES = re.compile(r"((values|secrets)[-_.][^/]+|[^/]+[-_.]values|secrets)\.ya?ml")
# A use of `.Files` that could name a file at the top of the chart.
_ANY_FILE = re.compile(rb"""\.Files\b(?!\.\w+\s+\(?\s*(printf\s+)?"([\w.-]+/|[\w.-]+"))""")


class ChartFiles(Struct):
    files: dict[str, bytes] = {}
    paths: set[str] = set()  # In the chart's own tree.
    remotes: list[Remote] = []


def chart_files(
    tree: Tree, folder: str, build: BuildContext | None, login: Login | None = None, depth: int = 0
) -> ChartFiles:
    """With no `build`, remote dependencies are only listed. `login` is for dependencies on the chart's own host."""
    if depth > _DEEPEST:
        raise SourceError("its dependencies form a loop")
    result = ChartFiles()
    listed = dict(files_below(tree, folder, _helm_ignore(tree, folder)))
    extras = {name: listed.pop(name) for name in list(listed) if _is_extra(name)}
    for name, path in listed.items():
        _add(result.files, name, tree.read(path))
    for name in _read_by_templates(extras, result.files):
        listed[name] = extras[name]
        result.files[name] = tree.read(extras[name])
    result.paths.update(listed.values())
    wanted = [row for name in ("Chart.yaml", "requirements.yaml") for row in _dependencies(result.files, name)]
    locked = [row for name in ("Chart.lock", "requirements.lock") for row in _dependencies(result.files, name)]
    for number, row in enumerate(wanted):
        name, repository, version = (str(row.get(key) or "") for key in ("name", "repository", "version"))
        pins = (str(lock.get("version")) for lock in locked if lock.get("name") == name)
        version = next((pin for pin in pins if _satisfies(pin, version)), version)
        if repository.startswith("file://"):
            inner, entry = follow(tree, posixpath.join(folder, repository.removeprefix("file://")))
            if entry is not Entry.FOLDER or repository.startswith("file:///"):
                raise SourceError(f"its dependency {name} is not at {repository} in the repository")
            if is_within(inner, posixpath.join(folder, "charts")):
                continue
            found = chart_files(tree, inner, build, login, depth + 1)
            result.paths |= found.paths
            result.remotes += found.remotes
            # A copy that `helm dependency build` left may be stale.
            for stale in [prefix for prefix, (other, _) in _vendored(result.files).items() if other == name]:
                result.files = {path: data for path, data in result.files.items() if not path.startswith(stale)}
        elif not repository or any(
            other == name and _satisfies(at, version) for other, at in _vendored(result.files).values()
        ):
            continue
        else:
            result.remotes.append(remote := Remote("helm", repository, version, name))
            if build is None:
                continue
            fetched = fetch(remote, build, login and login.within(repository)).tree
            found = chart_files(fetched, sole_chart(fetched), build, None, depth + 1)
        result.files |= {f"charts/{number}-dependency/{path}": data for path, data in found.files.items()}
    return result


def is_values_file(name: str) -> bool:
    """Whether a file beside a Chart.yaml is named like the values of one environment."""
    return bool(_OTHER_VALUES.fullmatch(name))


def _is_extra(name: str) -> bool:
    own_name = re.sub(r"^(charts/[^/]+/)+", "", name)
    return is_values_file(own_name) or bool(re.fullmatch(r"[^/]+\.md(\.gotmpl)?", own_name))


def _read_by_templates(names: Collection[str], files: dict[str, bytes]) -> list[str]:
    """The README and the values of other environments are inputs only if a template may read them."""
    readers = [data for data in files.values() if b".Files" in data] if names else []
    if any(map(_ANY_FILE.search, readers)):
        return list(names)
    return [name for name in names if any(os.fsencode(posixpath.basename(name)) in data for data in readers)]


def sole_chart(tree: Tree) -> str:
    found = [
        name for name, entry in tree.entries("").items() if entry is Entry.FOLDER and "Chart.yaml" in tree.entries(name)
    ]
    if len(found) != 1:
        raise SourceError("what was fetched is not a chart")
    return found[0]


def settings_in(data: bytes) -> Any:
    return next((parsed.value for parsed in parse(data)[0] if parsed.value), None)


def _helm_ignore(tree: Tree, folder: str) -> Callable[[str], bool]:
    """Helm applies it again, by its own rules. This only keeps what it plainly names from being read at all."""
    if tree.entries(folder).get(".helmignore") is not Entry.FILE:
        return lambda _: False
    lines = tree.read(posixpath.join(folder, ".helmignore")).decode(errors="replace").split()
    names = (
        set()
        if any(line.startswith("!") for line in lines)
        else {line.strip("/") for line in lines if line.endswith("/")}
    )
    return lambda path: path.rstrip("/") in names


def _add(files: dict[str, bytes], name: str, data: bytes) -> None:
    """A packaged dependency is unpacked, so that its templates can be seen."""
    folder = posixpath.dirname(name)
    if not (name.endswith(".tgz") and posixpath.basename(folder) == "charts" and name.count("charts/") < _DEEPEST):
        files[name] = data
        return
    (packer := Packer(pack := io.BytesIO())).unpack(io.BytesIO(data))
    for path, place in packer.index.items():
        if not isinstance(place, str):
            _add(
                files,
                f"{name.removesuffix('.tgz')}/{path.partition('/')[2]}",
                bytes(pack.getbuffer()[place[0] : sum(place)]),
            )


def _dependencies(files: dict[str, bytes], name: str) -> list[dict[str, Any]]:
    return mappings(dig(settings_in(files.get(name, b"")), "dependencies"))


def _vendored(files: dict[str, bytes]) -> dict[str, tuple[str, str]]:
    """By folder, the name and version."""
    found = {
        path: settings_in(data)
        for path, data in files.items()
        if path.count("/") == 2 and path.startswith("charts/") and path.endswith("/Chart.yaml")
    }
    return {
        path.removesuffix("Chart.yaml"): (str(dig(chart, "name")), str(dig(chart, "version")))
        for path, chart in found.items()
    }


def _satisfies(version: str, wanted: str) -> bool:
    return version == wanted or newest(wanted, [version]) is not None
