"""A graph: its names and its facts, and how they are read, split, changed and written."""
