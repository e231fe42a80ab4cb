"""Sums up a change to a CRD in one line. Its diff is mostly descriptions, and would bury the rest of a review."""

from __future__ import annotations

import re

from gitops.core.wording import listed
from gitops.model import CRD
from gitops.reconcile.changes import Change, Verb
from gitops.reconcile.diff.version_marks import is_version_mark
from gitops.report.folding import only_relabels

_SCHEMA_STEP = re.compile(r"\.properties\.([\w-]+)")
_NEW_FIELD = re.compile(r"^(.*\.properties\.[\w-]+)\.type$")
_VERSION = re.compile(r"spec\.versions\[([^\]]+)\]")


def is_summed_up(change: Change) -> bool:
    is_plain = change.verb in (Verb.CREATE, Verb.UPDATE) and not only_relabels(change)
    return change.id.group_kind == CRD and is_plain


def crd_summary(change: Change) -> str:
    held = f" It is held: {change.hold.message}" if change.hold else ""
    if change.verb == Verb.CREATE:
        return f"it is new.{held}"
    fields = [field for field in change.fields if not is_version_mark(field)]
    parts, covered = [], list[str]()
    for verb, side in (("adds", "old"), ("removes", "new")):
        whole = [field for field in fields if getattr(field, side) is None]
        versions = [found[1] for field in whole if (found := _VERSION.fullmatch(field.path))]
        paths = sorted(found[1] for field in whole if (found := _NEW_FIELD.match(field.path)))
        outermost = [path for path in paths if not any(path.startswith(f"{other}.") for other in paths)]
        names = list(dict.fromkeys(".".join(_SCHEMA_STEP.findall(path)) for path in outermost))
        parts += [f"{verb} {listed([*versions, *names], 3)}"] if versions or names else []
        covered += (*(f"{path}." for path in outermost), *(f"spec.versions[{name}]." for name in versions))
    rest = [field for field in fields if not f"{field.path}.".startswith(tuple(covered))]
    reworded = sum(field.path.endswith(".description") for field in rest)
    parts += [f"rewords {reworded} description{'s' * (reworded != 1)}"] if reworded else []
    parts += [f"changes {others} other setting{'s' * (others != 1)}"] if (others := len(rest) - reworded) else []
    return f"it {'; '.join(parts) or 'changes only its labels'}.{held}"
