"""Warnings about the indirect effects of a plan. Only `view` reads from the target."""
