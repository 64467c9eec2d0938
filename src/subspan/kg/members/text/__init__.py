"""Members that read the entities' labels and descriptions."""
