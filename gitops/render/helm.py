"""A chart as manifests, each located at its template."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Mapping

from gitops.core.structs import replace
from gitops.render.helm_template import helm_run
from gitops.render.kustomize import post_rendered
from gitops.render.release import Release
from gitops.render.runner import rendered
from gitops.sources.build_context import BuildContext
from gitops.sources.manifests import FileContents, read_output
from gitops.sources.tree import Tree

_SOURCE = re.compile(rb"^---\n# Source: [^/\n]*/(.*)\n", re.MULTILINE)


def render_chart(tree: Tree, folder: str, shown: str, release: Release, build: BuildContext) -> FileContents:
    helm = helm_run(tree, folder, shown, release, build)

    def run(files: Mapping[str, bytes]) -> FileContents:
        _, *parts = _SOURCE.split(helm.output(files))
        templates = zip(map(os.fsdecode, parts[::2]), parts[1::2], strict=True)
        contents = read_output((posixpath.join(shown, name), text) for name, text in templates)
        for edits in release.post_renderers:
            contents = post_rendered(contents, edits, helm.has_secrets, release.post_renders_hooks)
        return contents

    settings = [helm.settings, shown, release.post_renderers, release.post_renders_hooks]
    contents = rendered(run, helm.inputs, settings, build, helm.again_after)
    return replace(contents, warnings=[*contents.warnings, *helm.notices])
