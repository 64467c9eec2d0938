"""Everything that turns a model's scores into probabilities."""
