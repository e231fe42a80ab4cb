"""The graph, diff, plan and health checks, which are pure, and `observe` and `execute`, which call a `Target`."""
