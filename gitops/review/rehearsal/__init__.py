"""`diff --base --rehearse`: asks a throwaway API server about the change. See docs/rehearsal.md."""
