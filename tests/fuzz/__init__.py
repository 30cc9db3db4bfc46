"""A differential fuzzer. `python -m fuzz --help`, run in `tests/`, tells how to run it.

`programs` writes random programs from the productions in `grammar` and `topics`, on top of `prelude`. `calls` draws
their arguments and surroundings. `reference` works out what each call must give, with the numbers of `oracle`, and
`judge` compares. `shrinking` makes a fault small, and `campaign` leads from a seed to a verdict.
"""
