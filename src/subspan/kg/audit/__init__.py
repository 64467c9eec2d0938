"""Find the facts of a graph that are probably wrong."""
