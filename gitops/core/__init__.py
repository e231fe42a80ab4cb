"""Field paths, annotations, masking and other helpers that every stage uses."""
