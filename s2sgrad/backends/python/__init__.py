"""From IR to named, commented Python text, and from that text to a function."""
