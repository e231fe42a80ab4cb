"""Expands a source, and the Apps in it, into the manifests of each instance."""
