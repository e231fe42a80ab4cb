"""A review that builds everything, to check the usual one against. As a program, it takes the arguments of gitops."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from gitops.cli.main import main

_SHORTCUTS = {
    "gitops.readers.node_builder.NodeBuilder._leaf": lambda *_: None,
    "gitops.review.split.unaffected_clusters": lambda *_: {},
    "gitops.sources.tree_index.TreeIndex.get": lambda *arguments: arguments[-1]().value,
    "gitops.apps.renderer._content_of": lambda *_: None,
}


@contextmanager
def building_everything():
    with ExitStack() as stack:
        for name, replacement in _SHORTCUTS.items():
            stack.enter_context(patch(name, replacement))
        yield


def comparable(document):
    """A review's JSON, without what it says of the objects and sources that the change does not affect."""
    warnings = [warning for warning in document.get("warnings", ()) if not _is_about_unaffected(warning)]
    summary = {key: count for key, count in document.get("summary", {}).items() if key != "unchanged"}
    return {**document, "warnings": warnings, "summary": summary, "skippedFiles": None}


def _is_about_unaffected(warning):
    signs = ("unchanged sources cannot be rendered", "it has not changed, and cannot be rendered")
    return warning["reason"] == "Unchecked" and any(sign in warning["message"] for sign in signs)


if __name__ == "__main__":
    with building_everything():
        main()
