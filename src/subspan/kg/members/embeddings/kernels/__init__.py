"""The compiled CPU path: gradients and ranking, for any projection, query, metric and loss."""
