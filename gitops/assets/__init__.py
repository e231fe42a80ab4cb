"""Publishes the files of an Asset to a bucket. Each Asset is one node of the graph."""
