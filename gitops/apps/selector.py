"""Label selectors, as Kubernetes has them, and the steps of a rollout."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec import Struct

from gitops.core.fieldpath import Steps
from gitops.sources import settings
from gitops.sources.settings import Fault

_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")


class _Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...]

    def is_met(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class Selector(Struct, frozen=True):
    requirements: tuple[_Requirement, ...]

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.is_met(labels) for requirement in self.requirements)


def read_selector(value: Any, steps: Steps) -> Selector:
    given = settings.mapping(value, steps, ("matchLabels", "matchExpressions"))
    # An empty `matchLabels:` is more likely half an edit than a wish for every cluster.
    labels = read_labels(given.get("matchLabels", {}), (*steps, "matchLabels"))
    expressions = settings.list_of(_requirement)(given.get("matchExpressions", []), (*steps, "matchExpressions"))
    return Selector((*(_Requirement(key, "In", (text,)) for key, text in labels.items()), *expressions))


def read_labels(value: Any, steps: Steps) -> dict[str, str]:
    return {
        key: text if text == "" else settings.text(text, (*steps, key))
        for key, text in settings.mapping(value, steps).items()
    }


def read_rollout(value: Any, steps: Steps) -> tuple[Selector, ...]:
    if isinstance(value, dict):
        value, steps = settings.mapping(value, steps, ("steps",)).get("steps"), (*steps, "steps")
    return settings.list_of(read_selector)(value, steps)


def _requirement(value: Any, steps: Steps) -> _Requirement:
    given = settings.mapping(value, steps, _Requirement._fields)
    if (operator := given.get("operator")) not in _OPERATORS:
        raise Fault((*steps, "operator"), f"operator must be one of {', '.join(_OPERATORS)}")
    values = settings.list_of(settings.text)(given.get("values") or [], (*steps, "values"))
    if bool(values) != (operator in _OPERATORS[:2]):
        raise Fault(steps, f"{operator} {'takes no' if values else 'needs'} values")
    return _Requirement(settings.text(given.get("key"), (*steps, "key")), operator, values)
