"""The commands that inspect a project or step in: `status`, `why`, `graph`, `pause`, `rollback` and others."""
