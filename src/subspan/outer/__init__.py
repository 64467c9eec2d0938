"""Outer rules: after each round of steps, pick the point that all workers continue from."""
