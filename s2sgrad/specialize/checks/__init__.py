"""Passes that add to a specialised function the checks that only running it can make."""
