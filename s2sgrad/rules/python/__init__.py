"""Rules for Python's built-ins and standard library, and the steps of its data model, written as plain loops."""
