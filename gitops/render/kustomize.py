"""`kustomize build`, with plugins off."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from gitops.hooks import hook_of
from gitops.model import Document, Location, encode
from gitops.render.edits import Edits, edited
from gitops.render.envsubst import substituted_output
from gitops.render.overlay_files import OWN, OverlayFiles
from gitops.render.rendering import rendered
from gitops.render.sealed import Opened, open_file
from gitops.sources.build_context import BuildContext
from gitops.sources.cache import key_of
from gitops.sources.manifests import FileContents, read_output
from gitops.sources.programs import identity_of, run_program, staged
from gitops.sources.scan import KUSTOMIZATIONS
from gitops.sources.tree import Tree

_VARIABLES = "variables.json"
_ORIGIN = "config.kubernetes.io/origin"
# All that is remote has been fetched already. Should kustomize find more, it has no Git and no way out.
_CUT_OFF = {
    "PATH": "",
    "HTTP_PROXY": "http://127.0.0.1:0",
    "HTTPS_PROXY": "http://127.0.0.1:0",
    "NO_PROXY": "",
    "no_proxy": "",
}


class Variables(NamedTuple):
    values: Opened  # A JSON object of strings.
    keeps_unknown: bool = False


def render_overlay(
    tree: Tree,
    folder: str,
    shown: str,
    build: BuildContext,
    edits: Edits | None = None,
    variables: Variables | None = None,
) -> FileContents:
    overlay = OverlayFiles(build)
    try:
        overlay.gather(tree, folder, edits=edits)
    finally:
        build.note(tree, overlay.originals.values())
    here = posixpath.join(OWN, folder)

    def name_of(copy: str) -> str:
        original = overlay.originals.get(posixpath.normpath(posixpath.join(here, copy)))
        return "" if original is None else _joined(shown, posixpath.relpath(original, folder or "."))

    inputs = {
        path: open_file(name_of(posixpath.relpath(path, here)) or path, data, build)
        for path, data in overlay.files.items()
    }
    own = next(filter(None, map(name_of, KUSTOMIZATIONS)), shown or ".")
    has_secrets = any(one.data is not one.double for one in inputs.values())

    def run(given: Mapping[str, bytes]) -> FileContents:
        files = {path: data for path, data in given.items() if path != _VARIABLES}
        # Clusters that differ only in their variables share the build.
        output = build.memo.once(("build", here, key_of(files)), lambda: _build(files, here, has_secrets))
        if variables:
            output = substituted_output(output, json.loads(given[_VARIABLES]), variables.keeps_unknown)
        return _located(output, own, name_of, overlay.asks_for_origins)

    inputs |= {_VARIABLES: variables.values} if variables else {}
    settings = [
        identity_of("kustomize"),
        here,
        shown,
        overlay.originals,
        overlay.asks_for_origins,
        variables and variables.keeps_unknown,
    ]
    return rendered(run, inputs, settings, build)


def post_rendered(contents: FileContents, edits: Edits, has_secrets: bool) -> FileContents:
    """As with Helm's own post-renderers, hooks are left as they are."""
    hooks, objects = (
        [one for one in contents.documents if bool(hook_of(one.manifest)) == is_hook] for is_hook in (True, False)
    )
    if contents.problems or not objects:
        return contents
    places = {f"{number}.json": one.location.file for number, one in enumerate(objects)}
    settings = edited({"resources": list(places), "buildMetadata": ["originAnnotations"]}, edits)
    files = {
        "kustomization.yaml": encode(settings),
        **{name: encode(one.manifest) for name, one in zip(places, objects, strict=True)},
    }
    result = _located(
        _build(files, "", has_secrets), objects[0].location.file, lambda name: places.get(name, ""), False
    )
    return FileContents([*result.documents, *hooks], result.problems, contents.warnings)


def _build(files: Mapping[str, bytes], folder: str, has_secrets: bool) -> bytes:
    with staged(files, has_secrets) as scratch:
        return run_program("kustomize", "build", f"./{folder}", folder=scratch, environment=_CUT_OFF)


def _located(output: bytes, own: str, name_of: Callable[[str], str], keeps_origins: bool) -> FileContents:
    def located(document: Document) -> Document:
        meta = dict(document.manifest["metadata"])
        annotations = dict(meta.pop("annotations", {}))
        origin = re.search(r"^(?:path|configuredIn): (.*)$", annotations.get(_ORIGIN, ""), re.MULTILINE)
        if not keeps_origins:
            annotations.pop(_ORIGIN, None)
        manifest = {**document.manifest, "metadata": {**meta, "annotations": annotations} if annotations else meta}
        return Document(manifest, Location((origin and name_of(origin[1])) or own, 1))

    contents = read_output([(own, output)])
    contents.documents = [located(document) for document in contents.documents]
    return contents


def _joined(shown: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(shown, name))
