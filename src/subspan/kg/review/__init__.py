"""A reviewer's decisions, the HTTP server, and its page."""
