from gitops.apps.expansion import RenderedApp as RenderedApp  # FORWARD
from gitops.apps.expansion import is_extra as is_extra  # FORWARD

__all__ = ["RenderedApp", "is_extra"]  # FORWARD
