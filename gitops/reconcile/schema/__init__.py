"""What is known of each kind with no server at hand. `scripts/update_schemas.py` writes `builtin.json`."""
