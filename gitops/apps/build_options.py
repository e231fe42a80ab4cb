from gitops.apps.renderer import post_process as finished  # FORWARD

__all__ = ["finished"]  # FORWARD
