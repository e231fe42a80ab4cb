from gitops.reconcile.plan.draft import Observed  # FORWARD

__all__ = ["Observed"]  # FORWARD
