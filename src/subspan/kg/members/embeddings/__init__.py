"""Embedding models: a vector for each entity and relation, and a formula that scores a fact."""
