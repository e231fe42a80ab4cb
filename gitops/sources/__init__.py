"""Turns a location into a read-only file tree, and its files into manifests with their `file:line`."""
