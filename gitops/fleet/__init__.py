"""Runs a cycle on each cluster of a project, side by side."""
