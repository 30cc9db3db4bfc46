"""Show a derivative to a person: which sources are connected and why, and the text beside its function."""
