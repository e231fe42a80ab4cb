"""`kustomize build`, with plugins off."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Callable, Mapping
from functools import partial

from gitops.core.hooks import hook_of
from gitops.core.masking import is_secret
from gitops.core.structs import replace
from gitops.model import Document, Location, Notice, encode
from gitops.render.edits import Edits, edited
from gitops.render.envsubst import Variables, substituted_output
from gitops.render.inflation import inflated
from gitops.render.overlay_files import OWN, OverlayFiles
from gitops.render.runner import rendered
from gitops.render.sealed import Opened, open_file
from gitops.sources.build_context import BuildContext
from gitops.sources.cache import key_of
from gitops.sources.manifests import FileContents, read_output
from gitops.sources.parse import parse
from gitops.sources.programs import NO_NETWORK, identity_of, run_program, staged
from gitops.sources.scan import KUSTOMIZATIONS
from gitops.sources.tree import Tree, relative

_VARIABLES = "variables.json"
_ORIGIN = "config.kubernetes.io/origin"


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
        overlay.gather(tree, folder, edits)
    finally:
        build.note(tree, overlay.paths)
    build.omitted.extend(overlay.omissions(partial(build.own_paths, tree)))
    here = posixpath.join(OWN, folder)

    def name_of_copy(path: str) -> str:
        original = overlay.originals.get(posixpath.normpath(path))
        return "" if original is None else _joined(shown, relative(original, folder))

    def name_of(origin: str) -> str:
        return name_of_copy(posixpath.join(here, origin))

    inputs = {path: open_file(name_of_copy(path) or path, data, build) for path, data in overlay.files.items()}
    if build.disguise is not None and not overlay.copies_fields:
        inputs |= {
            path: _with_equal_double(inputs[path])
            for path in overlay.resources
            if inputs[path].double is not inputs[path].data
        }
    for output, helm in overlay.charts.items():
        inputs |= {f"{output}/{path}": file for path, file in helm.inputs.items()}
    own = next(filter(None, map(name_of, KUSTOMIZATIONS)), shown or ".")
    has_secrets = any(file.data is not file.double for file in inputs.values())

    def run(given: Mapping[str, bytes]) -> FileContents:
        files = {path: given[path] for path in overlay.files}
        for generator in overlay.ksops:
            generator.generate(files)
        for output, helm in overlay.charts.items():
            files[output] = inflated(helm, {path: given[f"{output}/{path}"] for path in helm.inputs})
        # Clusters that differ only in their variables share the build.
        text = build.memo.once(("build", here, key_of(files)), lambda: _build(files, here, has_secrets))
        text, undefined = (
            substituted_output(text, json.loads(given[_VARIABLES]), variables) if variables else (text, [])
        )
        contents = _located(text, own, name_of, overlay.asks_for_origins)
        for name in undefined:
            users = (name_of_copy(path) for path, data in files.items() if b"${%b" % name.encode() in data)
            message = f"the variable {name} has no value and no default, so it is replaced with nothing"
            contents.warnings.append(Notice("UndefinedVariable", message, None, Location(next(users, "") or own, 1)))
        return contents

    inputs |= {_VARIABLES: variables.values} if variables else {}
    settings = [
        identity_of("kustomize"),
        here,
        shown,
        overlay.originals,
        overlay.asks_for_origins,
        variables and variables[1:],
        [helm.settings for helm in overlay.charts.values()],
        overlay.ksops,
    ]
    pauses = [pause for helm in overlay.charts.values() if (pause := helm.again_after) is not None]
    contents = rendered(run, inputs, settings, build, max(pauses, default=None))
    notices = [
        replace(notice, location=Location(own, 1)) for helm in overlay.charts.values() for notice in helm.notices
    ]
    return replace(contents, warnings=[*contents.warnings, *notices]) if notices else contents


def post_rendered(contents: FileContents, edits: Edits, has_secrets: bool, with_hooks: bool = False) -> FileContents:
    """Hooks are left out unless asked for, and also if kustomize would refuse one for sharing its name."""
    hooks, objects = (
        [document for document in contents.documents if bool(hook_of(document.manifest)) == is_hook]
        for is_hook in (True, False)
    )
    if contents.problems:
        return contents
    names = [(document.manifest["kind"], document.manifest["metadata"]["name"]) for document in contents.documents]
    if with_hooks and len(set(names)) == len(names):
        hooks, objects = [], contents.documents
    if not objects:
        return contents
    places = {f"{number}.json": document.location.file for number, document in enumerate(objects)}
    settings = edited({"resources": list(places), "buildMetadata": ["originAnnotations"]}, edits)
    files = {
        "kustomization.yaml": encode(settings),
        **{name: encode(document.manifest) for name, document in zip(places, objects, strict=True)},
    }
    result = _located(
        _build(files, "", has_secrets), objects[0].location.file, lambda name: places.get(name, ""), False
    )
    return FileContents([*result.documents, *hooks], result.problems, contents.warnings)


def _with_equal_double(file: Opened) -> Opened:
    """A Secret's data is masked wherever it is shown, so no second build has to find it."""

    def public(data: bytes) -> list[object]:
        values = (parsed.value for parsed in parse(data)[0])
        return [
            value | {"data": None, "stringData": None} if isinstance(value, dict) and is_secret(value) else value
            for value in values
        ]

    # A double that is another object still marks the file as secret.
    return file._replace(double=bytes(bytearray(file.data))) if public(file.data) == public(file.double) else file


def _build(files: Mapping[str, bytes], folder: str, has_secrets: bool) -> bytes:
    with staged(files, has_secrets) as scratch:
        return run_program("kustomize", "build", f"./{folder}", folder=scratch, environment=NO_NETWORK)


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
