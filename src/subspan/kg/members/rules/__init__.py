"""Path rules: find them, count how often they are right, and walk them from a query's head."""
