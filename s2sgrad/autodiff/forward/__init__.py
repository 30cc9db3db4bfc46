"""Forward mode: a sweep beside the function that gives each value its tangent."""
