"""Measures gitops beside kubectl, on control planes of its own. See docs/performance.md."""
