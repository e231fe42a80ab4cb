"""Fetches sources from Git, HTTP, OCI registries, S3 and Helm repositories."""
