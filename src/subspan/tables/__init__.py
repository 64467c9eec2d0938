"""Tables in files and in memory. Every task reads them through `formats.open_table`."""
