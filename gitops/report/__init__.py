"""Turns plans, results, events and errors into text, Markdown and JSON. Only this package and `gitops.cli` print."""
