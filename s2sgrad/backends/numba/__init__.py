"""Compile runs of nodes. `outline` chooses them, and `assembly` lists the passes that make each a kernel."""
