"""The pipeline that every command runs, on one cluster or on many. Start reading at `pipeline.py`."""
