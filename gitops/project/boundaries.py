from gitops.project.instances import abandoned_folders as abandoned_folders  # FORWARD

__all__ = ["abandoned_folders"]  # FORWARD
