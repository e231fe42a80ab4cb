"""Renders charts with the real Helm, and decides what each release's next revision is."""
