"""The RBAC rights that a plan grants to subjects that did not have them before."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import islice, product
from typing import Any, NamedTuple

from gitops.core.reasons import WarningReason
from gitops.model import Manifest, Notice, ObjectId, mappings
from gitops.reconcile.graph.references import BINDINGS, ROLES, references_of
from gitops.reconcile.impact.view import ImpactView

_REASON = WarningReason.RIGHTS_GAINED
_MOST_RIGHTS = 5000  # Per rule, since a rule grants the product of its lists.
_GROUPS_SHOWN = 6


class _Right(NamedTuple):
    verb: str
    group: str
    resource: str
    name: str = "*"

    def covers(self, other: _Right) -> bool:
        return all(mine in ("*", theirs) for mine, theirs in zip(self, other, strict=True))


class _Grant(NamedTuple):
    binding: ObjectId
    role: ObjectId
    rights: list[_Right] | None  # None if the role cannot be read, or aggregates other roles.


def rights_gained(view: ImpactView) -> Iterator[Notice]:
    if not any(id.group_kind in BINDINGS | ROLES for id in view.written):
        return
    bindings = [id for id in {**view.desired.graph.resources, **view.changes} if id.group_kind in BINDINGS]
    before, after = _grants(bindings, view.before), _grants(bindings, view.after)
    gains: dict[tuple[ObjectId, str], list[str]] = {}
    for subject, grants in after.items():
        for binding, role, rights in grants:
            if binding not in view.written and role not in view.written:
                continue
            had = [old for old in before.get(subject, ()) if old.binding.namespace in ("", binding.namespace)]
            if rights is None:
                what = "" if any(old.role == role for old in had) else f"all the rights of {role}"
            else:
                what = _described(_beyond(rights, [right for old in had for right in old.rights or ()]))
            if what:
                where = f"in namespace {binding.namespace}" if binding.namespace else "in the whole cluster"
                source = binding if binding in view.written else role
                gains.setdefault((source, f"{where}: {what}"), []).append(subject)
    for (id, what), subjects in gains.items():
        yield view.notice(_REASON, f"{', '.join(subjects)} gain{'s' if len(subjects) == 1 else ''}, {what}", id)

    bound = {grant.role for grants in after.values() for grant in grants}
    for id in view.written:
        if id.group_kind in ROLES:
            yield from _for_others(view, id, id in bound)


def _for_others(view: ImpactView, id: ObjectId, is_bound: bool) -> Iterator[Notice]:
    """A role's rights also reach subjects that are bound to it outside Git, and every role that aggregates it."""
    old, new = view.before(id), view.after(id)
    into, was_into = _aggregated_into(new), _aggregated_into(old)
    what = _described(_beyond(_rights(new) or [], [] if into - was_into else _rights(old) or []))
    if what and into:
        yield view.notice(_REASON, f"whoever has the role {' or '.join(sorted(into))} gains: {what}", id)
    elif what and old and not is_bound:
        yield view.notice(_REASON, f"whoever is bound to it gains: {what}", id)


def _grants(bindings: Sequence[ObjectId], side: Callable[[ObjectId], Manifest | None]) -> dict[str, list[_Grant]]:
    grants: dict[str, list[_Grant]] = {}
    for id in bindings:
        binding = side(id) or {}
        roles = [reference.target for reference in references_of(id, binding) if reference.target.group_kind in ROLES]
        for role in roles:
            grant = _Grant(id, role, _rights(side(role)))
            for subject in mappings(binding.get("subjects")):
                kind, name = subject.get("kind"), subject.get("name")
                if kind == "ServiceAccount":
                    name = f"{subject.get('namespace') or id.namespace}/{name}"
                grants.setdefault(f"{kind}/{name}", []).append(grant)
    return grants


def _rights(role: Manifest | None) -> list[_Right] | None:
    if role is None or (role.get("aggregationRule") and not role.get("rules")):
        return None
    rights = []
    for rule in mappings(role.get("rules")):
        verbs, names = _words(rule.get("verbs")), _words(rule.get("resourceNames")) or ["*"]
        every = product(verbs, _words(rule.get("apiGroups")), _words(rule.get("resources")), names)
        urls = product(verbs, ["/"], _words(rule.get("nonResourceURLs")))
        rights += [_Right(*right) for right in (*islice(every, _MOST_RIGHTS), *islice(urls, _MOST_RIGHTS))]
    return rights


def _beyond(rights: list[_Right], had: list[_Right]) -> list[_Right]:
    exact, broad = set(had), [right for right in set(had) if "*" in right[:3]]
    new = (right for right in rights if right not in exact and right._replace(name="*") not in exact)
    return [right for right in new if not any(other.covers(right) for other in broad)]


def _described(rights: list[_Right]) -> str:
    """The most dangerous rights come first, since the list may be cut."""
    verbs: dict[str, dict[str, None]] = {}
    for right in sorted(rights, key=lambda right: not _is_dangerous(right)):
        plural, slash, subresource = right.resource.partition("/")
        what = f"{plural}.{right.group}{slash}{subresource}" if right.group not in ("", "/") else right.resource
        verbs.setdefault(what if right.name == "*" else f"{what} named {right.name}", {})[right.verb] = None
    groups: dict[str, list[str]] = {}
    for what, its_verbs in verbs.items():
        groups.setdefault(", ".join(its_verbs), []).append(what)
    clauses = [f"{its_verbs} on {', '.join(things)}" for its_verbs, things in groups.items()]
    more = f"; and {len(clauses) - _GROUPS_SHOWN} more" if len(clauses) > _GROUPS_SHOWN else ""
    return "; ".join(clauses[:_GROUPS_SHOWN]) + more


def _is_dangerous(right: _Right) -> bool:
    return right.verb in ("*", "escalate", "bind", "impersonate") or right.resource in ("*", "secrets", "pods/exec")


def _aggregated_into(role: Manifest | None) -> set[str]:
    labels = (role["metadata"].get("labels") or {}) if role else {}
    enabled = (key for key, value in labels.items() if value == "true")
    return {key.partition("aggregate-to-")[2] for key in enabled if "aggregate-to-" in key}


def _words(value: Any) -> list[str]:
    return [str(word or "") for word in value] if isinstance(value, list) else []
