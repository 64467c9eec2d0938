"""Rank answers among all entities, and compute metrics from the ranks."""
