"""Reconciles Kubernetes manifests from Git. The names of `gitops.api` are loaded on first use, to start quickly."""

from typing import TYPE_CHECKING

from gitops.version import __version__ as __version__

if TYPE_CHECKING:
    from gitops.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        # `from gitops import events` asks here before it imports the module, and must not load the whole API.
        is_public = name[0].isupper() or name in ("__all__", "load", "plan", "apply", "destroy", "health")
        if is_public and name in ("__all__", *(api := import_module("gitops.api")).__all__):
            return getattr(api, name)
        raise AttributeError(f"module 'gitops' has no attribute {name!r}")
