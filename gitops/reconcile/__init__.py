"""The graph, the diff, the plan and health, all pure; and `observe` and `execute`, which work through a `Target`."""
