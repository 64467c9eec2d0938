"""Tables in files: delimited text, Parquet and JSON. Every task reads through here, and cells come out as text."""
