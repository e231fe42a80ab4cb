"""Finds the clusters that cannot read any changed file. A review builds nothing of them."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence

from gitops.readers.flux.deployers import bootstrapped_folders
from gitops.readers.flux.sources import IGNORE_FILE
from gitops.readers.index import Index
from gitops.readers.reach import reach_of
from gitops.readers.roots import Root
from gitops.review.changed_files import ChangedFiles


def unaffected_clusters(
    old: Index | None, new: Index, changed: ChangedFiles, roots: Sequence[Root]
) -> dict[Root, set[str]]:
    """Each comes with the files that it may read."""
    if old is None or len(roots) < 2 or _may_affect_any(old, new, changed):
        return {}
    found, defining = {}, {root: set(root.defining_files(new)) for root in roots}
    unchanged = set[str]()
    for root in roots:
        files = reach_of(root, old) if root.exists_in(old) and root.exists_in(new) else None
        if files is None or any(path in changed for path in files - unchanged):
            continue
        unchanged |= files
        if not changed.only_edits and files != reach_of(root, new):
            continue
        # A cluster that deploys another's folder decides whether that is an entry point.
        if not any(paths and paths <= files for other, paths in defining.items() if other != root):
            found[root] = files
    return found


def _may_affect_any(old: Index, new: Index, changed: ChangedFiles) -> bool:
    """Whether a change may reach a cluster other than through the paths of its Kustomizations."""
    return bool(
        new.clues
        or new.including_sources
        or new.project.options.only
        or old.project.config != new.project.config
        or bootstrapped_folders(old) != bootstrapped_folders(new)
        or any(posixpath.basename(path) == IGNORE_FILE for path in changed.paths)
    )
