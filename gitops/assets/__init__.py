"""Publishes an Asset's files to a bucket, as one node of the graph."""
