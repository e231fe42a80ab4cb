from gitops.apps.source_trees import SourceTree as Place  # FORWARD

__all__ = ["Place"]  # FORWARD
