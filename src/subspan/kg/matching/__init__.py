"""Find the entities that are one thing under several names."""
