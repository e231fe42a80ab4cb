"""What a project stores on its targets: the objects that it owns, its clusters, pauses and pins."""
