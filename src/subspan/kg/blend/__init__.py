"""The blend: vectors and rules propose candidates, and a small network weighs the evidence."""
