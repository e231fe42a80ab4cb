"""Plans as Flux or Argo CD would, for a review of a repository that one of them deploys. Our guards do not apply."""

from __future__ import annotations

from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.reconcile.changes import Change, ToolRules, Verb
from gitops.reconcile.guards.rules import GUARDED_KINDS
from gitops.reconcile.plan.draft import DraftPlan


def add_tool_outcomes(draft: DraftPlan, tool: ToolRules) -> None:
    for change in list(draft.changes.values()):
        if change.write and (hold := tool.hold_for(change)):
            draft.put(replace(change, hold=hold, cascade=()))
    # An uninstall also deletes the objects that the new release has in common with the old one.
    for id in tool.reinstalled:
        if id in draft.desired.instance_of and id not in draft.desired.hooks:
            key, location = draft.desired.instance_of[id].key, draft.desired.graph.resources[id].location
            change = draft.changes.get(id) or Change(Verb.REPLACE, id, key, location)
            draft.put(replace(change, verb=Verb.REPLACE, hold=None, reinstalls=True))
    for change in draft.with_verb(Verb.DELETE, Verb.REPLACE):
        if not change.hold and change.id.group_kind in GUARDED_KINDS:
            message = "it is deleted, with the data that it holds"
            draft.warn(WarningReason.UNGUARDED, message, change.id, location=change.location)
