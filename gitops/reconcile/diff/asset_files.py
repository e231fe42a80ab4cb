from gitops.reconcile.assets import ALTERED  # FORWARD

__all__ = ["ALTERED"]  # FORWARD
