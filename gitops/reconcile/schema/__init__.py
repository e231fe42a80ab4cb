"""What is known about each kind without a server. `scripts/update_schemas.py` writes `builtin.json`."""
