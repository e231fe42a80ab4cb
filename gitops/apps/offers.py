from gitops.apps.catalogs import Offer as Offer  # FORWARD

__all__ = ["Offer"]  # FORWARD
