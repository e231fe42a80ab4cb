"""Plans for a reviewer: against a base commit, and saved to be applied later."""
