# ruff: noqa: I001  # FORWARD
from gitops.reconcile.schema.kinds import Schema  # FORWARD
from gitops.reconcile.schema.kinds import builtin_table  # FORWARD
from gitops.reconcile.schema.kinds import builtin_schema as builtin_shape  # FORWARD
from gitops.reconcile.schema.kinds import custom_schema as custom_shape  # FORWARD

__all__ = ["Schema", "builtin_shape", "builtin_table", "custom_shape"]  # FORWARD
