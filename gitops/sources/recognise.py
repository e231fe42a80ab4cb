from gitops.sources.manifests import is_manifest as is_manifest  # FORWARD
from gitops.sources.manifests import is_tool_config as is_tool_settings  # FORWARD
from gitops.sources.manifests import mentions_deployers as mentions_deployers  # FORWARD

__all__ = ["is_tool_settings"]  # FORWARD
