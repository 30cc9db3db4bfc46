"""What is known about each op: one entry in the registry, and one module for each family."""
