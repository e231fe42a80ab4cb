"""How a desired object differs from a live one, and which fields are ours to set."""
