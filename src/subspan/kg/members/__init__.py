"""The members of a blend. Each proposes candidates for a query, and computes their features."""
