"""The edges of the graph, and the gates through which whole groups are ordered at the cost of one edge an object."""

from __future__ import annotations

from typing import Literal, NamedTuple

from gitops.core.fieldpath import Steps
from gitops.model import ObjectId

Why = Literal["namespace", "crd", "reference", "owner", "depends-on", "stage", "member"]


class Edge(NamedTuple):
    target: ObjectId
    why: Why
    field: Steps

    @property
    def awaits_health(self) -> bool:
        """Other edges wait only until the target is applied: a late-binding PVC is not healthy before its pod."""
        return self.why in ("depends-on", "crd", "member")


def gate(name: str) -> ObjectId:
    """Not an object: the point in a run at which all its members are healthy."""
    return ObjectId("gitops", "Gate", "", name)


def is_gate(id: ObjectId) -> bool:
    return id.kind == "Gate" and id.group == "gitops"
