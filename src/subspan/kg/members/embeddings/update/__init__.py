"""Keep a model current: take in new facts and retractions without training from the start."""
