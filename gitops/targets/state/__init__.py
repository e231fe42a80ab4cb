"""A JSON file that stands in for a cluster."""
