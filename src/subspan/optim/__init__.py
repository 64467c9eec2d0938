"""From gradients, dense or row-sparse, to new weights: pipeline, rule and schedule."""
