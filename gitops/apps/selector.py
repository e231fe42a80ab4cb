from gitops.apps.spec import Selector as Selector  # FORWARD
from gitops.apps.spec import read_selector as read_selector  # FORWARD

__all__ = ["Selector", "read_selector"]  # FORWARD
