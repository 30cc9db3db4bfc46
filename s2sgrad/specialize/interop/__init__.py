"""Other people's code: library calls with no rule, users' rules, pandas, SciPy's objects and solvers, and Numba."""
