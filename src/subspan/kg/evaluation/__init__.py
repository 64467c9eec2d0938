"""Measure a trained model on held-out facts."""
