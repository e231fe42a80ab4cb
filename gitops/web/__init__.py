"""The read-only page of `watch --listen`."""
