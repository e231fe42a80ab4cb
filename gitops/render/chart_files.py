"""Collects a chart's files, and adds its local and remote dependencies under `charts/`."""

from __future__ import annotations

import io
import os
import posixpath
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

from gitops.errors import SourceError
from gitops.model import dig, mappings
from gitops.render.chart_usage import is_read_by_helm, may_be_read
from gitops.sources.build_context import BuildContext
from gitops.sources.lfs_pointer import missing_content, pointer_in
from gitops.sources.parse import check_typos, load_first
from gitops.sources.remote.address import Remote
from gitops.sources.remote.fetch import fetch
from gitops.sources.remote.login import Login
from gitops.sources.remote.packs import PackedTree, Packer
from gitops.sources.remote.versions import newest
from gitops.sources.temp_files import Files
from gitops.sources.tree import Entry, FileOrigin, OutsideError, Tree, files_below, follow, is_within

_MAX_DEPTH = 20
_SUBCHART = re.compile(r"(charts/[^/]*/)Chart\.yaml")
_DEPENDENCY = re.compile(r"charts/\d+-dependency/")
_OTHER_VALUES = re.compile(r"((values|secrets)[-_.][^/]+|[^/]+[-_.]values|secrets)\.ya?ml")
# A use of `.Files` that could name a file at the top of the chart.
_ANY_FILE = re.compile(rb"""\.Files\b(?!\.\w+\s+\(?\s*(printf\s+)?"([\w.-]+/|[\w.-]+"))""")


_Pointers = dict[bytes, FileOrigin]  # By its text, where each Git LFS pointer was found.


def chart_files(
    tree: Tree, folder: str, build: BuildContext | None, login: Login | None = None, values: Files | None = None
) -> tuple[dict[str, bytes], set[str]]:
    """Returns the files by their name in the chart, and the paths in `tree` that were read.

    Without `build`, remote dependencies are left out. `login` is used for dependencies on the chart's own host.
    `values` are those given to the chart, which may read its files through `tpl`.
    """
    values, key = values or {}, ("chart files", folder)
    # Many releases share a published chart, and most need nothing besides it.
    is_shared = (
        build is not None and isinstance(tree, PackedTree) and not any(b".Files" in data for data in values.values())
    )
    if is_shared and (found := tree.known.get(key)):
        return dict(found[0]), set(found[1])
    files, paths = _read_chart(tree, folder, build, login, values)
    if is_shared and not any(_DEPENDENCY.match(name) for name in files):
        tree.known[key] = dict(files), set(paths)
    return files, paths


def _read_chart(
    tree: Tree, folder: str, build: BuildContext | None, login: Login | None, values: Files
) -> tuple[dict[str, bytes], set[str]]:
    pointers = _Pointers()
    files, paths = _collect(tree, folder, build, login, values, pointers, 0)
    for name, pointer in [(name, pointer) for name, data in files.items() if (pointer := pointer_in(data))]:
        if not may_be_read(name, {**values, **files}):
            # Without `build`, nothing is rendered, and a remote library chart may yet turn out to read the file.
            if build:
                del files[name]
        elif origin := pointers.get(files[name]):
            files[name] = origin.tree.read(origin.path)
        else:
            raise missing_content(
                name, pointer, "the chart was packaged without it. Run git lfs pull, and package it again"
            )
    if not isinstance(tree, PackedTree):  # The user cannot correct a published chart, but can override its values.
        check_typos(posixpath.join(folder, "values.yaml"), files.get("values.yaml", b""))
    return files, paths


def _collect(
    tree: Tree,
    folder: str,
    build: BuildContext | None,
    login: Login | None,
    values: Files,
    pointers: _Pointers,
    depth: int,
) -> tuple[dict[str, bytes], set[str]]:
    if depth > _MAX_DEPTH:
        raise SourceError("its dependencies form a loop")
    files, paths, values = _own_files(tree, folder, values, pointers, depth)
    for number, (name, repository, version) in enumerate(_locked_dependencies(files)):
        if repository.startswith("file://"):
            inner = _local_dependency(tree, folder, name, repository, bool(_vendored(files, name)))
            if inner is None:
                continue
            subchart, subchart_paths = _collect(tree, inner, build, login, values, pointers, depth + 1)
            paths |= subchart_paths
            # A copy left by `helm dependency build` may be stale.
            stale = tuple(_vendored(files, name))
            files = {path: data for path, data in files.items() if not path.startswith(stale)}
        elif not repository or any(_satisfies(at, version) for at in _vendored(files, name).values()) or not build:
            continue
        else:
            fetched = fetch(Remote("helm", repository, version, name), build, login and login.within(repository)).tree
            subchart, _ = _collect(fetched, chart_folder(fetched), build, None, values, pointers, depth + 1)
        files |= {f"charts/{number}-dependency/{path}": data for path, data in subchart.items()}
    return files, paths


def _own_files(
    tree: Tree, folder: str, values: Files, pointers: _Pointers, depth: int
) -> tuple[dict[str, bytes], set[str], Files]:
    """Returns the files, their paths, and `values` with the chart's own, which also reach its subcharts.

    Leaves Git LFS pointers in place of the files that only a template could read.
    """

    def read(name: str, path: str) -> bytes:
        if not pointer_in(data := tree.read_stored(path)):
            return data
        pointers[data] = FileOrigin(tree, path)
        return tree.read(path) if is_read_by_helm(name) else data

    files: dict[str, bytes] = {}
    listed = dict(files_below(tree, folder, _helm_ignore(tree, folder)))
    extras = {name: listed.pop(name) for name in list(listed) if _is_extra(name)}
    for name, path in listed.items():
        _add_file(files, name, read(name, path))
    values = {**values, f"{depth}/values.yaml": files.get("values.yaml", b"")}
    for name in _read_by_templates(extras, values | files):
        listed[name] = extras[name]
        files[name] = read(name, extras[name])
    return files, set(listed.values()), values


def _locked_dependencies(files: dict[str, bytes]) -> Iterator[tuple[str, str, str]]:
    """The name, repository and version of each. The version is the lock file's, if that is within the range."""
    locked = _dependencies(files, "Chart.lock", "requirements.lock")
    for row in _dependencies(files, "Chart.yaml", "requirements.yaml"):
        name, repository, version = (str(row.get(key) or "") for key in ("name", "repository", "version"))
        pins = [str(lock.get("version")) for lock in locked if lock.get("name") == name]
        yield name, repository, next((pin for pin in pins if _satisfies(pin, version)), version)


def _local_dependency(tree: Tree, folder: str, name: str, repository: str, is_vendored: bool) -> str | None:
    """Returns the folder of a `file://` dependency, or None if the copy under `charts/` is the one to render."""
    if is_vendored and isinstance(tree, PackedTree):
        return None  # A packaged chart still names the folder that its copy was made from.
    path = repository.removeprefix("file://")
    try:
        inner, entry = ("", None) if posixpath.isabs(path) else follow(tree, posixpath.join(folder, path))
    except OutsideError:
        if not is_vendored:
            raise
        return None
    if entry is Entry.FOLDER:
        return None if is_within(inner, posixpath.join(folder, "charts")) else inner
    if is_vendored and entry is not Entry.ABSENT:
        return None
    raise SourceError(f"its dependency {name} is not at {repository} in the repository")


def is_values_file(name: str) -> bool:
    """Whether a file beside a Chart.yaml is named like an environment's values, such as values-prod.yaml."""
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


def chart_folder(tree: Tree) -> str:
    """Returns the folder of the one chart in a fetched archive."""
    folders = (name for name, entry in tree.entries("").items() if entry is Entry.FOLDER)
    found = [name for name in folders if "Chart.yaml" in tree.entries(name)]
    if len(found) != 1:
        raise SourceError("the download is not a Helm chart")
    return found[0]


def _helm_ignore(tree: Tree, folder: str) -> Callable[[str], bool]:
    """Avoids reading the folders that .helmignore lists by name. Helm itself applies the full rules later."""
    if tree.entries(folder).get(".helmignore") is not Entry.FILE:
        return lambda _: False
    lines = tree.read(posixpath.join(folder, ".helmignore")).decode(errors="replace").split()
    has_negation = any(line.startswith("!") for line in lines)
    names = {line.strip("/") for line in lines if line.endswith("/") and not has_negation}
    return lambda path: path.rstrip("/") in names


def _add_file(files: dict[str, bytes], name: str, data: bytes) -> None:
    """Unpacks a packaged dependency, so that its templates can be inspected."""
    folder = posixpath.dirname(name)
    if not (name.endswith(".tgz") and posixpath.basename(folder) == "charts" and name.count("charts/") < _MAX_DEPTH):
        files[name] = data
        return
    pack = io.BytesIO()
    packer = Packer(pack)
    packer.unpack(io.BytesIO(data))
    for path, span in packer.index.items():
        if not isinstance(span, str):
            content = bytes(pack.getbuffer()[span[0] : sum(span)])
            _add_file(files, f"{name.removesuffix('.tgz')}/{path.partition('/')[2]}", content)


def _dependencies(files: dict[str, bytes], *names: str) -> list[dict[str, Any]]:
    return [row for name in names for row in mappings(dig(load_first(files.get(name, b"")), "dependencies"))]


def _vendored(files: dict[str, bytes], name: str) -> dict[str, str]:
    """Finds the copies of the chart `name` under `charts/`. Returns the version in each folder."""
    charts = {match[1]: load_first(data) for path, data in files.items() if (match := _SUBCHART.fullmatch(path))}
    return {folder: str(dig(chart, "version")) for folder, chart in charts.items() if str(dig(chart, "name")) == name}


def _satisfies(version: str, wanted: str) -> bool:
    return version == wanted or newest(wanted, [version]) is not None
