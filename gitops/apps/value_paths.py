from gitops.apps.values import parse_set_value as typed  # FORWARD

__all__ = ["typed"]  # FORWARD
