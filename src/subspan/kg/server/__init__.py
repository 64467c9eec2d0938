"""Answers over HTTP, and the page on which a curator reviews them."""
