"""The rules that hold a change."""
