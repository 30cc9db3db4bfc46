"""Solve Robertson's stiff chemical kinetics with a generated Jacobian.

    A -> B  (slow),      B + B -> B + C  (very fast),      B + C -> A + C  (fast)

The rates span nine orders of magnitude, so an implicit method is needed, and that needs the Jacobian of the rates.
The problem is from H. H. Robertson, "The solution of a set of reaction rate equations" (1966).
It needs the `scipy` extra.
"""

import numpy as np
from scipy.integrate import solve_ivp

from s2sgrad import jacobian


def rates(t, y, k):
    slow = k[0] * y[0]
    very_fast = k[1] * y[1] ** 2
    fast = k[2] * y[1] * y[2]
    return np.array([fast - slow, slow - fast - very_fast, very_fast])


def main():
    constants = (0.04, 3e7, 1e4)
    solution = solve_ivp(
        rates,
        (0.0, 4e5),
        [1.0, 0.0, 0.0],
        method="Radau",
        jac=jacobian(rates, wrt="y"),
        args=(constants,),
        t_eval=[0.4, 40.0, 4e3, 4e5],
        rtol=1e-8,
        atol=1e-14,
    )
    if not solution.success:
        raise SystemExit(f"the solver failed: {solution.message}")
    print(f"{'t':>8}{'A':>12}{'B':>12}{'C':>12}")
    for t, amounts in zip(solution.t, solution.y.T, strict=True):
        print(f"{t:8g}" + "".join(f"{amount:12.4e}" for amount in amounts))
    print(f"{solution.nfev} evaluations of the rates, {solution.njev} of their Jacobian")


if __name__ == "__main__":
    main()
