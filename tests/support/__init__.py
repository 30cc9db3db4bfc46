"""What several files of tests share: oracles, checkers, generators of programs, and the tiers."""
