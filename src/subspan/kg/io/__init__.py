"""Graphs in and out: files, tables and RDF, the user's queries and decisions, and saved answers."""
