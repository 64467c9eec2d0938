"""Nearest-neighbour search over entities, which the members for text and types share."""
