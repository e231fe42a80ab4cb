from gitops.reconcile.schema.validation import immutable_changes  # FORWARD

__all__ = ["immutable_changes"]  # FORWARD
