"""subspan."""
