"""Kubernetes label selectors."""

# ruff: noqa: RUF012 (msgspec copies mutable defaults)
from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from gitops.apps.schema import Labels, Parsed, Spec, Text, convert, or_else
from gitops.core.fieldpath import Steps
from gitops.sources.settings import Fault


class _Requirement(Spec, frozen=True):
    key: Text
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: Parsed[tuple[str, ...], or_else(tuple[Text, ...], [])] = ()

    def __post_init__(self) -> None:
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            raise Fault((), f"{self.operator} {'takes no' if self.values else 'needs'} values")

    def matches(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class Selector(Spec, frozen=True):
    # A null `matchLabels:` is rejected. It is more likely an unfinished edit than a wish for every cluster.
    match_labels: Labels = {}
    match_expressions: tuple[_Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        has_labels = self.match_labels.items() <= labels.items()
        return has_labels and all(requirement.matches(labels) for requirement in self.match_expressions)


def read_selector(value: Any, steps: Steps) -> Selector:
    selector: Selector = convert(Selector, value, steps)
    return selector
