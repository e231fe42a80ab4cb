"""The control loop of a watcher: it loads revisions, and has each cluster's enforcer step its controller."""
