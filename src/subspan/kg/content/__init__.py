"""Evidence from what entities are, besides their facts: their text, types and numbers."""
