"""A watcher's event sources, endpoints and leader election. `engine/loop/` has its control loop."""
