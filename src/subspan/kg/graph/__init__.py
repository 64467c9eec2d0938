"""A graph's facts and names, and how they are read and split."""
