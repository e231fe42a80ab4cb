"""Jsonnet files as manifests. The evaluator sees only copies of the files that are imported from the same tree."""

from __future__ import annotations

import posixpath
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gitops.errors import SourceError
from gitops.model import encode
from gitops.render.runner import rendered
from gitops.render.sealed import Opened
from gitops.sources.build_context import BuildContext
from gitops.sources.manifests import FileContents, read_output
from gitops.sources.programs import run_command
from gitops.sources.tree import Entry, Tree, follow

# The language allows only a string literal after these keywords, so every import can be found without evaluating.
_IMPORT = re.compile(rb"""\bimport(?:str|bin)?\s*@?(?:"([^"\n]+)"|'([^'\n]+)')""")
_EVALUATOR = Path(__file__).with_name("jsonnet_evaluator.py")


class JsonnetVariable(NamedTuple):
    name: str
    value: str
    is_code: bool


class Jsonnet(NamedTuple):
    ext_vars: tuple[JsonnetVariable, ...] = ()
    tlas: tuple[JsonnetVariable, ...] = ()
    libs: tuple[str, ...] = ()  # From the top of the tree.


def render_jsonnet(
    tree: Tree, file: str, shown: str, folder: str, settings: Jsonnet, build: BuildContext
) -> FileContents:
    """An import is looked for beside the file that names it, then in `libs` from the last, then in `folder`."""
    files, imports = _with_imports(tree, file, (*reversed(settings.libs), folder))
    build.note(tree, files)
    arguments = {
        f"{prefix}_{'codes' if is_code else 'vars'}": {
            variable.name: variable.value for variable in variables if variable.is_code == is_code
        }
        for prefix, variables in (("ext", settings.ext_vars), ("tla", settings.tlas))
        for is_code in (False, True)
    }

    def run(given: Mapping[str, bytes]) -> FileContents:
        texts = {path: data.decode(errors="replace") for path, data in given.items()}
        request = encode({"file": file, "files": texts, "imports": imports, "arguments": arguments})
        output = run_command("Jsonnet", [sys.executable, "-P", str(_EVALUATOR)], Path("/"), request)
        return read_output([(shown, output)])

    inputs = {path: Opened.plain(data) for path, data in files.items()}
    return rendered(run, inputs, ["jsonnet", file, shown, imports, arguments], build)


def _with_imports(
    tree: Tree, start: str, libraries: tuple[str, ...]
) -> tuple[dict[str, bytes], dict[str, dict[str, str]]]:
    """The contents of each file, and by folder the file that each import there means."""
    files, imports, pending = dict[str, bytes](), dict[str, dict[str, str]](), [start]
    while pending:
        if (path := pending.pop()) in files:
            continue
        files[path], folder = tree.read(path), posixpath.dirname(path)
        for quoted in _IMPORT.findall(files[path]):
            name = b"".join(quoted).decode(errors="replace")
            if found := next(filter(None, (_file_at(tree, base, name) for base in (folder, *libraries))), None):
                imports.setdefault(folder, {})[name] = found
                pending.append(found)
    return files, imports


def _file_at(tree: Tree, folder: str, name: str) -> str:
    with suppress(SourceError):
        path, entry = follow(tree, posixpath.join(folder, name))
        return path if entry is Entry.FILE and not posixpath.isabs(name) else ""
    return ""
