"""Answers for people: how things stand, and why. And the means to step in."""
