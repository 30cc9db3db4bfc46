"""A differential fuzzer: `programs` writes them, `oracle` knows their derivatives, and `judge` compares."""
