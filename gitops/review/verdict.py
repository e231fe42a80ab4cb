"""Sums a review up in one word, with the reason. `routine` has to be safe to merge with nobody looking."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from gitops.core.reasons import INCOMPLETE, WARNINGS, Verdict, WarningReason
from gitops.core.versions import SMALL_BUMPS, bump_between, describe_step
from gitops.core.wording import listed
from gitops.model import is_tool_kind
from gitops.reconcile.changes import Change, Plan, Verb
from gitops.reconcile.diff.fields import FieldChange
from gitops.reconcile.diff.version_marks import is_version_mark
from gitops.reconcile.impact.images import image_changes, image_concern, is_image_field, is_small_image_bump

# They say when or how an ordinary change is deployed.
_HARMLESS = frozenset(
    {
        WarningReason.WILL_RESTART,
        WarningReason.UNCHECKED,
        WarningReason.ASSUMED_CAPABILITIES,
        WarningReason.ASSUMED_CLUSTERS,
        WarningReason.APPROVAL,
        WarningReason.WINDOW,
        WarningReason.ROLLOUT,
        WarningReason.PACKAGE_CHANGED,
    }
)
# In an object of Flux or Argo CD. What the new version deploys is compared too.
_SOURCE_VERSION = re.compile(
    r"spec\.(chart\.spec\.version|version|ref\.(tag|digest|commit|semver)|(source|sources\[.*\])\.targetRevision)"
)
_TAG_VALUE = re.compile(r"\.(tag|newTag)$")


def verdict_of(plan: Plan) -> tuple[Verdict, str]:
    reasons = Counter(notice.reason for notice in plan.warnings)
    if plan.refusals:
        return Verdict.BROKEN, "the change does not load"
    for reason in (WarningReason.RENDER_FAILED, WarningReason.REFUSED, WarningReason.NOT_ALLOWED):
        if found := [notice for notice in plan.warnings if notice.reason == reason]:
            subjects = list(dict.fromkeys(str(notice.id or notice.location or "the change") for notice in found))
            fault = "cannot be rendered" if reason == WarningReason.RENDER_FAILED else "would be refused"
            return Verdict.BROKEN, f"{listed(subjects, 2)} {fault}"
    if not INCOMPLETE.isdisjoint(reasons):
        unread = [file.path for file in plan.files if file.status == "not-read"]
        return Verdict.INCOMPLETE, f"{listed(unread, 2) if unread else 'part of the change'} could not be compared"
    if concerns := list(dict.fromkeys(_concerns(plan, reasons))):
        return Verdict.ATTENTION, "; ".join(concerns[:3])
    if plan.changes:
        return Verdict.ROUTINE, "only images, versions and checksums change"
    return Verdict.NONE, "no object changes"


def _concerns(plan: Plan, reasons: Counter[str]) -> Iterator[str]:
    """The most serious comes first."""
    if deletes := sum(change.verb == Verb.DELETE and not change.counterpart for change in plan.changes):
        yield f"it deletes {_count(deletes, 'object')}"
    for chart in plan.charts:
        if chart.bump not in SMALL_BUMPS:
            yield f"{chart.chart} {describe_step(chart.bump, chart.old, chart.new)}"
    if risks := [reason for reason in WARNINGS if reason in reasons and reason not in _HARMLESS]:
        yield listed([f"{reasons[reason]} {reason}" for reason in risks], 4)
    named = {concern: ids for old, new, ids in image_changes(plan) if (concern := image_concern(old, new))}
    yield from named
    explained = {id for ids in named.values() for id in ids}
    if others := {change.id.local for change in plan.changes if not _is_routine(change, change.id in explained)}:
        yield f"more than images and versions change in {_count(len(others), 'object')}"


def _is_routine(change: Change, has_image_concern: bool) -> bool:
    """If the verdict already names one of its images, those fields are not counted a second time."""
    if change.hold or not (change.verb == Verb.UPDATE or change.is_rerun):
        return False
    is_deployer = is_tool_kind(change.id.group_kind) or change.id.group == "source.toolkit.fluxcd.io"
    is_covered = is_image_field if has_image_concern else is_small_image_bump
    for field in change.fields:
        is_image = change.id.kind != "ConfigMap" and is_covered(field)
        if not (is_image or is_version_mark(field) or (is_deployer and _is_small_bump(field))):
            return False
    return True


def _is_small_bump(field: FieldChange) -> bool:
    if field.old is None or field.new is None or field.sensitive:
        return False
    if _SOURCE_VERSION.fullmatch(field.path):
        return field.path.endswith(("digest", "commit")) or bump_between(str(field.old), str(field.new)) in SMALL_BUMPS
    return bool(_TAG_VALUE.search(field.path)) and not image_concern(f"image:{field.old}", f"image:{field.new}")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
