"""Runs `kustomize build` with plugins disabled."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Callable
from functools import partial

from gitops.core.hooks import hook_of
from gitops.core.masking import is_secret
from gitops.core.processes import KUSTOMIZE
from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.model import Document, Location, Notice, encode
from gitops.render.envsubst import Variables, converted_variables, substitute_output
from gitops.render.helm.inflation import Inflate, Inflation
from gitops.render.helm.target import ChartTarget
from gitops.render.kustomization import Edits, apply_edits
from gitops.render.kustomize_files import OWN_AREA, KustomizeFiles
from gitops.render.plugins import as_resource_file
from gitops.render.sops import RenderInput, load_input
from gitops.sources.build_context import BuildContext
from gitops.sources.cache import key_of
from gitops.sources.manifests import FileContents, read_output
from gitops.sources.parse import parse
from gitops.sources.programs import NO_NETWORK, identity_of, run_program
from gitops.sources.scan import KUSTOMIZATIONS
from gitops.sources.temp_files import Files, temp_folder
from gitops.sources.tree import Tree, relative

_UNDEFINED = WarningReason.UNDEFINED_VARIABLE, "has no value and no default, so it is replaced with nothing"
_CONVERTED = (
    WarningReason.VARIABLE_CONVERTED,
    "becomes a number or a boolean with another spelling, even in quotes. To keep the text, put quotes into its value",
)
_VARIABLES = "variables.json"
_ORIGIN = "config.kubernetes.io/origin"

_Faults = dict[str, tuple[WarningReason, str]]  # By the name of the variable.


def render_overlay(
    tree: Tree,
    folder: str,
    shown: str,
    build: BuildContext,
    target: ChartTarget,
    unit: str = "",
    edits: Edits | None = None,
    variables: Variables | None = None,
) -> FileContents:
    overlay = KustomizeFiles(build)
    try:
        overlay.gather(tree, folder, edits)
    finally:
        build.record_reads(tree, overlay.paths)
    build.omitted.extend(overlay.omissions(partial(build.own_paths, tree)))
    here = posixpath.join(OWN_AREA, folder)

    def name_of_copy(path: str) -> str:
        original = overlay.originals.get(posixpath.normpath(path))
        return "" if original is None else posixpath.normpath(posixpath.join(shown, relative(original, folder)))

    def name_of(origin: str) -> str:
        return name_of_copy(posixpath.join(here, origin))

    inputs = _inputs_of(overlay, name_of_copy, build)
    kustomization = next(filter(None, map(name_of, KUSTOMIZATIONS)), shown or ".")
    has_secrets = any(file.is_secret for file in inputs.values())

    def run(inflate: Inflate, given: Files) -> FileContents:
        files = _with_generated_files(overlay, inflate, given)
        # Clusters that differ only in their variables share the build.
        text = build.memo.once(("build", here, key_of(files)), lambda: _build(files, here, has_secrets))
        faults: _Faults = {}
        if variables:
            text, faults = _substituted(text, variables, json.loads(given[_VARIABLES]))
        contents = _locate(text, kustomization, name_of, overlay.asks_for_origins)
        for name, (reason, fault) in faults.items():
            users = (name_of_copy(path) for path, data in files.items() if b"${%b" % name.encode() in data)
            location = Location(next(users, "") or kustomization, 1)
            contents.warnings.append(Notice(reason, f"the variable {name} {fault}", None, location))
        return contents

    if variables:
        inputs[_VARIABLES] = variables.values
    charts = overlay.charts.values()
    settings = [identity_of("kustomize"), here, shown, overlay.originals, overlay.asks_for_origins]
    settings += [variables and variables[1:], [helm.settings for helm in charts], overlay.ksops]
    contents = Inflation(run, inputs, overlay.charts, unit, settings).render(target, build)
    notices = [replace(notice, location=Location(kustomization, 1)) for helm in charts for notice in helm.notices]
    return replace(contents, warnings=[*contents.warnings, *notices]) if notices else contents


def _inputs_of(
    overlay: KustomizeFiles, name_of_copy: Callable[[str], str], build: BuildContext
) -> dict[str, RenderInput]:
    inputs = {path: load_input(name_of_copy(path) or path, data, build) for path, data in overlay.files.items()}
    if build.stand_in_salt is not None and not overlay.copies_fields:
        inputs |= {path: _with_equal_double(inputs[path]) for path in overlay.resources if inputs[path].is_secret}
    for output, chart in overlay.charts.items():
        inputs |= {f"{output}/{path}": file for path, file in chart.inputs.items()}
    return inputs


def _with_generated_files(overlay: KustomizeFiles, inflate: Inflate, given: Files) -> Files:
    """The overlay's files, with the output of its plugins and charts."""
    files = {path: given[path] for path in overlay.files}
    for generator in overlay.ksops:
        generator.generate(files)
    for output, chart in overlay.charts.items():
        contents = inflate(chart, {path: given[f"{output}/{path}"] for path in chart.inputs})
        files[output] = as_resource_file(chart, contents)
    return files


def _substituted(text: bytes, variables: Variables, values: dict[str, str]) -> tuple[bytes, _Faults]:
    faults: _Faults = dict.fromkeys(converted_variables(text, values), _CONVERTED)
    text, undefined = substitute_output(text, values, variables)
    return text, faults | dict.fromkeys(undefined, _UNDEFINED)


def post_render(contents: FileContents, edits: Edits, has_secrets: bool, with_hooks: bool = False) -> FileContents:
    """Patches rendered output. `with_hooks` patches hooks too, unless a name repeats, which kustomize rejects."""
    if contents.problems:
        return contents
    names = {(manifest["kind"], manifest["metadata"]["name"]) for manifest, _ in contents.documents}
    patches_hooks = with_hooks and len(names) == len(contents.documents)
    hooks = [document for document in contents.documents if not patches_hooks and hook_of(document.manifest)]
    objects = [document for document in contents.documents if patches_hooks or not hook_of(document.manifest)]
    if not objects:
        return contents
    sources = {f"{number}.json": document.location.file for number, document in enumerate(objects)}
    settings = apply_edits({"resources": list(sources), "buildMetadata": ["originAnnotations"]}, edits)
    files = {name: encode(document.manifest) for name, document in zip(sources, objects, strict=True)}
    output = _build({"kustomization.yaml": encode(settings), **files}, "", has_secrets)
    result = _locate(output, objects[0].location.file, sources.get, keeps_origins=False)
    return FileContents([*result.documents, *hooks], result.problems, contents.warnings)


def _with_equal_double(file: RenderInput) -> RenderInput:
    """Saves the second build if only the data of Secrets is encrypted, since that is always masked anyway."""

    def public(data: bytes) -> list[object]:
        values = (parsed.value for parsed in parse(data)[0])
        return [
            value | {"data": None, "stringData": None} if isinstance(value, dict) and is_secret(value) else value
            for value in values
        ]

    # The double is a copy, not the same object, so that the file still counts as secret.
    return file._replace(double=bytes(bytearray(file.data))) if public(file.data) == public(file.double) else file


def _build(files: Files, folder: str, has_secrets: bool) -> bytes:
    with temp_folder(files, has_secrets) as scratch:
        return run_program(
            "kustomize", "build", f"./{folder}", folder=scratch, environment=NO_NETWORK, limits=KUSTOMIZE
        )


def _locate(output: bytes, default: str, name_of: Callable[[str], str | None], keeps_origins: bool) -> FileContents:
    """Locates each object at the file in its origin annotation, or else at `default`."""
    contents = read_output([(default, output)])
    for index, (manifest, _) in enumerate(contents.documents):
        meta = dict(manifest["metadata"])
        annotations = dict(meta.pop("annotations", {}))
        origin = re.search(r"^(?:path|configuredIn): (.*)$", annotations.get(_ORIGIN, ""), re.MULTILINE)
        if not keeps_origins:
            annotations.pop(_ORIGIN, None)
        manifest = {**manifest, "metadata": {**meta, "annotations": annotations} if annotations else meta}
        contents.documents[index] = Document(manifest, Location((origin and name_of(origin[1])) or default, 1))
    return contents
