# ruff: noqa: I001  # FORWARD
from gitops.reconcile.desired import Reinstalls  # FORWARD
from gitops.reconcile.desired import reinstalls_of  # FORWARD

__all__ = ["Reinstalls", "reinstalls_of"]  # FORWARD
