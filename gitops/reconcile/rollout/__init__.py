"""Rollout control: windows, approvals, soak times and automatic rollback. See docs/rollouts.md."""
