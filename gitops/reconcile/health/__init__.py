"""The health of an object, and the status of an App."""
