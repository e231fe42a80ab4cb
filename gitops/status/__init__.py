"""`status`, `why`, `graph`, `pause` and `rollback`."""
