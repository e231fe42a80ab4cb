"""Finds the files that a chart, a kustomization or a SOPS file reads, without fetching or rendering anything."""

from __future__ import annotations

import re
from functools import lru_cache, partial

from gitops.core.structs import replace
from gitops.errors import SourceError
from gitops.model import OUR_API_VERSION, dig, encode
from gitops.render.chart_files import chart_files
from gitops.render.inputs import Outline, RootInputs
from gitops.render.kustomization import GENERATORS, PLUGINS, Edits
from gitops.render.kustomize_files import KustomizeFiles
from gitops.sources.cache import digest_of, key_of
from gitops.sources.manifests import mentions_deployers
from gitops.sources.parse import load_first
from gitops.sources.scan import KUSTOMIZATIONS, BuildRoot
from gitops.sources.tree import OutsideError, Tree, is_within
from gitops.sources.tree_index import Reading, tree_index

# A deployer that names a folder, or a HelmRelease that may read files outside its chart, or make Applications.
_LEADING_FURTHER = frozenset(
    {b"kustomize.toolkit.fluxcd.io/v", b"argoproj.io/v", b"fluxcd.controlplane.io/v", b"valuesFiles", b"repoURL"}
)
_CHART_REF, _COMPOSED_CHARTS = b"chartRef", frozenset({b"ExternalArtifact", b"HelmChart"})
_ESCAPED = re.compile(rb"\\(x|u00|U000000)(2[deDE]|3[0-9]|[4-7])")  # A letter, a digit, a dot or a dash.
_CIPHERTEXT = b"ENC["
_ENCRYPTED_NAME = re.compile(rb"(?:name|namespace|kind|apiVersion)\"?: \"?ENC\[")
_GENERATING = frozenset(field.lower() for field in (*GENERATORS, *PLUGINS))


def find_inputs(tree: Tree, root: BuildRoot) -> RootInputs:
    if root.kind != "kustomization":
        return tree.once((root.kind, root.file), partial(_other_inputs, tree, root))
    inputs = overlay_inputs(tree, root.folder)
    return replace(inputs, paths=inputs.paths | {root.file}) if inputs.error else inputs


def overlay_inputs(tree: Tree, folder: str, edits: Edits | None = None) -> RootInputs:
    """With `edits`, the folder needs no kustomization."""
    if edits == {} and not tree.entries(folder).keys().isdisjoint(KUSTOMIZATIONS):
        edits = None
    question = f"kustomization {folder} {'' if edits is None else key_of(edits)}"
    read = partial(_read_overlay, tree, folder, edits)
    return tree.once((question,), lambda: tree_index.get(tree, folder, question, RootInputs, read))


def outline_of(overlay: KustomizeFiles, edits: Edits | None = None) -> Outline:
    texts = [*overlay.files.values(), *([encode(edits)] if edits else ())]
    remotes = tuple(entry for entry in overlay.external if isinstance(entry, str))
    signs = set[bytes]().union(*map(_signs_in, texts))
    has_charts, composes_charts = len(remotes) < len(overlay.external), _CHART_REF in signs and signs & _COMPOSED_CHARTS
    leads_further = bool(has_charts or composes_charts or signs & _LEADING_FURTHER)
    originals = overlay.originals if leads_further else {}
    return Outline(
        leads_further=leads_further,
        has_charts=has_charts,
        has_ciphertext=_CIPHERTEXT in signs or b"\0" in signs,
        resources=frozenset(originals[copy] for copy in overlay.resources if copy in originals),
        patches=frozenset(originals[copy] for copy in overlay.transforms if copy in originals),
        remotes=remotes,
        namespace=overlay.namespace,
        generates=not overlay.fields.isdisjoint(_GENERATING),
        renames=not overlay.fields.isdisjoint(("nameprefix", "namesuffix")),
        copies_fields=overlay.copies_fields,
        hides_words=any(map(_hides_words, texts)),
    )


def _other_inputs(tree: Tree, root: BuildRoot) -> RootInputs:
    try:
        if root.kind == "sealed":
            return RootInputs(frozenset([root.file]), key_of(tree.read(root.file)))
        return tree_index.get(tree, root.folder, f"chart {root.folder}", RootInputs, partial(_read_chart, tree, root))
    except SourceError as error:
        return _failed(RootInputs(frozenset([root.file])), error)


def _read_chart(tree: Tree, root: BuildRoot) -> Reading:
    files, paths = chart_files(tree, root.folder, None)
    is_library = dig(load_first(files.get("Chart.yaml", b"")), "type") == "library"
    has_deployers = any(map(mentions_deployers, files.values()))
    inputs = RootInputs(frozenset(paths), key_of(files), is_library, has_deployers=has_deployers)
    has_local_dependency = any(b"file://" in files.get(name, b"") for name in ("Chart.yaml", "requirements.yaml"))
    return Reading(inputs, None if has_local_dependency else ())


def _read_overlay(tree: Tree, folder: str, edits: Edits | None) -> Reading:
    overlay, failure = KustomizeFiles(None), None
    try:
        overlay.gather(tree, folder, edits)
    except SourceError as error:
        failure = error
    texts = overlay.files.values()
    charts = [tree.read_stored(path) for path in sorted(overlay.chart_paths)]
    inputs = RootInputs(
        frozenset(overlay.paths),
        key_of({path: digest_of(data) for path, data in overlay.files.items()}, overlay.external, charts),
        overlay.is_component,
        may_declare=any(OUR_API_VERSION.encode() in data for data in texts),
        has_deployers=any(map(mentions_deployers, texts)),
        outline=outline_of(overlay, edits),
    )
    if failure:
        return Reading(_failed(inputs, failure), None)
    if overlay.follows_links or inputs.outline.has_charts:
        return Reading(inputs, None)
    # The ID of a folder covers all that is in it.
    outside = (path for path in inputs.paths if path.rpartition("/")[0] not in overlay.folders)
    others = {path for path in (*overlay.folders, *outside) if not is_within(path, folder)}
    return Reading(inputs, others if edits is None else {*others, ".sourceignore"})


def _failed(inputs: RootInputs, error: SourceError) -> RootInputs:
    """The digest includes the error, so a root that is broken alike before and after a change counts as unchanged."""
    digest, reads_outside = key_of(inputs.digest, str(error)), isinstance(error, OutsideError)
    return replace(inputs, digest=digest, is_partial=False, error=str(error), reads_outside=reads_outside)


@lru_cache(8192)  # Many overlays read the same file.
def _signs_in(data: bytes) -> list[bytes]:
    return [sign for sign in (*_LEADING_FURTHER, _CHART_REF, *_COMPOSED_CHARTS, _CIPHERTEXT, b"\0") if sign in data]


@lru_cache(8192)
def _hides_words(data: bytes) -> bool:
    return bool(b"\0" in data or _ESCAPED.search(data) or (_CIPHERTEXT in data and _ENCRYPTED_NAME.search(data)))
