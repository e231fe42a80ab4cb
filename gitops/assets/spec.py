from gitops.assets.payload import base_url_of as base_url_of  # FORWARD

__all__ = ["base_url_of"]  # FORWARD
