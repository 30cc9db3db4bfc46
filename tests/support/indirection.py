"""A recursion that passes through another module does not become a loop."""


def indirectly(function, *args, **keywords):
    """A function that calls itself through this one is called at run time."""
    return function(*args, **keywords)
