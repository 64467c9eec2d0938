"""Read a SQL database as a graph, and write corrections as a SQL script."""
