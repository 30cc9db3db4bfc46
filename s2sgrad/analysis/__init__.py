"""Facts about a function: the types of results, what the heap holds, where adjoints live and which matter."""
