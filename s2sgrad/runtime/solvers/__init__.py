"""What the rules of solvers run: the solver itself, and the linear problem that its derivatives solve."""
