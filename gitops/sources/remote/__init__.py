"""Sources that have to be fetched."""
