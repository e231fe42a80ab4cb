from gitops.compat.rendering import render  # FORWARD
from gitops.compat.rendering import render_deploy_trees as follow_everything  # FORWARD

__all__ = ["follow_everything", "render"]  # FORWARD
