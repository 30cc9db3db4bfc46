"""The intermediate representation: structured SSA over Python callables, with types and effects."""
