from gitops.render.kustomize_files import KustomizeFiles as OverlayFiles  # FORWARD

__all__ = ["OverlayFiles"]  # FORWARD
