"""Numbers and arrays: registered ops, indexing, and writes in place."""
