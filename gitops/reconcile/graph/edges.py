# ruff: noqa: I001  # FORWARD
from gitops.reconcile.graph.ordering import Edge  # FORWARD
from gitops.reconcile.graph.ordering import gate  # FORWARD
from gitops.reconcile.graph.ordering import is_gate  # FORWARD

__all__ = ["Edge", "gate", "is_gate"]  # FORWARD
