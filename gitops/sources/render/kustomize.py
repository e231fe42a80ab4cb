"""`kustomize build`, with plugins off."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping

from gitops.model import Document, Location
from gitops.sources.manifests import FileContents, read_output
from gitops.sources.programs import identity_of, run_program, staged
from gitops.sources.render.overlay_files import OWN, OverlayFiles
from gitops.sources.render.rendering import rendered
from gitops.sources.render.sealed import open_file
from gitops.sources.scan import KUSTOMIZATIONS
from gitops.sources.tree import Tree
from gitops.sources.workshop import Workshop

_ORIGIN = "config.kubernetes.io/origin"
# All that is remote has been fetched already. Should kustomize find more, it has no Git and no way out.
_CUT_OFF = {
    "PATH": "",
    "HTTP_PROXY": "http://127.0.0.1:0",
    "HTTPS_PROXY": "http://127.0.0.1:0",
    "NO_PROXY": "",
    "no_proxy": "",
}


def render_overlay(tree: Tree, folder: str, shown: str, workshop: Workshop) -> FileContents:
    overlay = OverlayFiles(workshop)
    try:
        overlay.gather(tree, folder)
    finally:
        workshop.note(tree, overlay.originals.values())
    here = posixpath.join(OWN, folder)

    def name_of(copy: str) -> str:
        original = overlay.originals.get(posixpath.normpath(copy))
        return (
            ""
            if original is None
            else posixpath.normpath(posixpath.join(shown, posixpath.relpath(original, folder or ".")))
        )

    inputs = {path: open_file(name_of(path) or path, data, workshop) for path, data in overlay.files.items()}
    own = next(filter(None, (name_of(posixpath.join(here, name)) for name in KUSTOMIZATIONS)))
    has_secrets = any(one.data is not one.double for one in inputs.values())

    def located(document: Document) -> Document:
        meta = dict(document.manifest["metadata"])
        annotations = dict(meta.pop("annotations", {}))
        origin = re.search(r"^(?:path|configuredIn): (.*)$", annotations.get(_ORIGIN, ""), re.MULTILINE)
        if not overlay.asks_for_origins:
            annotations.pop(_ORIGIN, None)
        manifest = {**document.manifest, "metadata": {**meta, "annotations": annotations} if annotations else meta}
        return Document(manifest, Location((origin and name_of(posixpath.join(here, origin[1]))) or own, 1))

    def run(files: Mapping[str, bytes]) -> FileContents:
        with staged(files, has_secrets) as scratch:
            output = run_program("kustomize", "build", f"./{here}", folder=scratch, environment=_CUT_OFF)
        contents = read_output([(own, output)])
        contents.documents = [located(document) for document in contents.documents]
        return contents

    return rendered(
        run, inputs, [identity_of("kustomize"), here, shown, overlay.originals, overlay.asks_for_origins], workshop
    )
