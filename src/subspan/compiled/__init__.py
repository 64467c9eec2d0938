"""What every CPU kernel is built from: compilation and its cache, vector instructions, threads."""
