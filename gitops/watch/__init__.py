"""Turns commits, saves, changes to live objects and timers into cycles."""
