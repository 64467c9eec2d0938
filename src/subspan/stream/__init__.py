"""Anomaly scores on a stream: an event's score is its loss before the model learns from it."""
