"""What a plan will do beyond its own fields, as warnings. `scene` reads from the target, and the rest is pure."""
