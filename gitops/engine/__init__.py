"""The pipeline that every command runs, on one cluster or on many. Start reading at `pipeline.py`."""

from gitops.engine.cycle import count_skipped as count_skipped  # FORWARD
