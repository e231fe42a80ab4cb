"""What text and Markdown say about the changed files of a review."""

from __future__ import annotations

from gitops.reconcile.changes import Plan


def file_lists(plan: Plan) -> list[tuple[str, list[str]]]:
    """Titled lists of paths. If no object changes, the changed files that had no effect are listed too."""
    lists = [("Not read", [file.path for file in plan.files if file.status == "not-read"])]
    if not plan.changes:
        lists.append(("Read, and no object differs", [file.path for file in plan.files if file.status == "rendered"]))
        lists.append(("No effect", [file.path for file in plan.files if file.status == "no-effect" and file.message]))
    return [(title, paths) for title, paths in lists if paths]
