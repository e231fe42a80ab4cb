"""Reads the live objects, and decides what to create, update and delete."""
