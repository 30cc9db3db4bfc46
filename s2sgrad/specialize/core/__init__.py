"""The interpreter and its table of handlers. It imports no extension, and knows nothing of any library."""
