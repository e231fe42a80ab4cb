"""Reads the objects of Flux and Argo CD as Apps. See docs/flux-and-argo.md.

A *deployer* is an object that deploys other objects: a Kustomization, HelmRelease, ResourceSet, Application or
ApplicationSet. Each is translated into an App or expanded, and its output may contain more deployers.
A *path* is relative to the top of the repository, as in Flux and Argo CD. A file's *name* is relative to the source's
root, as in an App.
"""
