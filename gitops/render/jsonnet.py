"""Renders Jsonnet. The evaluator sees only copies of the imported files, which must be in the same tree."""

from __future__ import annotations

import posixpath
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gitops.core.processes import TEMPLATES
from gitops.core.text import decode
from gitops.errors import SourceError
from gitops.model import encode
from gitops.render.runner import run_renderer
from gitops.render.sops import RenderInput
from gitops.sources.build_context import BuildContext
from gitops.sources.manifests import FileContents, read_output
from gitops.sources.programs import run_program
from gitops.sources.temp_files import Files
from gitops.sources.tree import Entry, Tree, follow

# The language allows only a string literal after these keywords, so every import can be found without evaluating.
_IMPORT = re.compile(rb"""\bimport(?:str|bin)?\s*@?(?:"([^"\n]+)"|'([^'\n]+)')""")
_EVALUATOR = str(Path(__file__).with_name("jsonnet_evaluator.py"))

_Imports = dict[str, dict[str, str]]  # By folder, the file that each import there resolves to.


class JsonnetVariable(NamedTuple):
    name: str
    value: str
    is_code: bool


class Jsonnet(NamedTuple):
    ext_vars: tuple[JsonnetVariable, ...] = ()
    tlas: tuple[JsonnetVariable, ...] = ()
    libs: tuple[str, ...] = ()  # Relative to the top of the tree.


def render_jsonnet(
    tree: Tree, file: str, shown: str, folder: str, settings: Jsonnet, build: BuildContext
) -> FileContents:
    """An import is searched for beside the importing file, then in `libs` from last to first, then in `folder`."""
    files, imports = _with_imports(tree, file, (*reversed(settings.libs), folder))
    build.record_reads(tree, files)
    arguments = {}
    for prefix, variables in (("ext", settings.ext_vars), ("tla", settings.tlas)):
        arguments[f"{prefix}_vars"] = {name: value for name, value, is_code in variables if not is_code}
        arguments[f"{prefix}_codes"] = {name: value for name, value, is_code in variables if is_code}

    def run(given: Files) -> FileContents:
        texts = {path: decode(data, path) for path, data in given.items()}
        request = encode({"file": file, "files": texts, "imports": imports, "arguments": arguments})
        output = run_program(
            "Jsonnet", "-P", _EVALUATOR, folder=Path("/"), stdin=request, executable=sys.executable, limits=TEMPLATES
        )
        return read_output([(shown, output)])

    inputs = {path: RenderInput.plain(data) for path, data in files.items()}
    return run_renderer(run, inputs, ["jsonnet", file, shown, imports, arguments], build)


def _with_imports(tree: Tree, start: str, libraries: tuple[str, ...]) -> tuple[Files, _Imports]:
    """Reads `start` and every file that it imports, directly or not."""
    files, imports, pending = dict[str, bytes](), _Imports(), [start]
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
