"""What each object needs and owns, and the order that follows from it."""
