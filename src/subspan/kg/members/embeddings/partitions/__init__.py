"""Training with a table of entities that is on disk, two partitions at a time."""
