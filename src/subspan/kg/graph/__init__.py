"""A graph in memory: facts, their indexes, names, attributes, types and splits."""
