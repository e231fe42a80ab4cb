"""Repositories that Flux or Argo CD deploys. See docs/flux-and-argo.md.

A *deployer* is one of their objects that deploys others: a Kustomization, HelmRelease, ResourceSet, Application or
ApplicationSet. Each is translated into an App, or expanded, and what that renders may hold more deployers.
"""
