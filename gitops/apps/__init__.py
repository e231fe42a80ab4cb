"""Reads the App, Cluster, Catalog and Asset specs of a repository, and renders each App for each of its clusters."""
