"""Swing up a pole on a cart, by trapezoidal collocation with sparse constraint derivatives.

The unknowns are the state and the force at each knot. The constraints say that the states follow the equations of
motion, so each involves two knots alone, and their Jacobian and Hessian are nearly empty. s2sgrad finds those patterns.
The problem is from M. Kelly, "An introduction to trajectory optimization" (2017).
It needs the `scipy` and `numba` extras, and Matplotlib.
"""

import argparse
import time

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import NonlinearConstraint, minimize

from s2sgrad import grad, hessian, jacobian

CART, POLE, LENGTH, GRAVITY = 1.0, 0.3, 0.5, 9.81
DURATION = 2.0
HANGING, UPRIGHT = np.zeros(4), np.array([1.0, np.pi, 0.0, 0.0])


def rates(state, force):
    _, angle, speed, spin = state
    sin, cos = np.sin(angle), np.cos(angle)
    mass = CART + POLE * sin**2
    push = force + POLE * LENGTH * sin * spin**2
    forward = (push + POLE * GRAVITY * cos * sin) / mass
    turning = -(push * cos + (CART + POLE) * GRAVITY * sin) / (LENGTH * mass)
    return np.array([speed, spin, forward, turning])


def defects(z):
    knots = z.reshape(-1, 5)
    states, forces = knots[:, :4], knots[:, 4]
    step = DURATION / (len(knots) - 1)
    out = [states[0] - HANGING, states[-1] - UPRIGHT]
    for k in range(len(knots) - 1):
        mean_rate = (rates(states[k], forces[k]) + rates(states[k + 1], forces[k + 1])) / 2
        out.append(states[k + 1] - states[k] - step * mean_rate)
    return np.concatenate(out)


def effort(z):
    forces = z[4::5]
    return np.trapezoid(forces**2, dx=DURATION / (len(forces) - 1))


def weighted_defects(z, multipliers):
    return multipliers @ defects(z)


def swing_up(guess, objective, constraint):
    start = time.perf_counter()
    constraints = NonlinearConstraint(defects, 0.0, 0.0, **constraint)
    result = minimize(effort, guess, method="trust-constr", constraints=constraints, tol=1e-6, **objective)
    if not result.success:
        raise SystemExit(f"the optimiser failed: {result.message}")
    return result, time.perf_counter() - start


def plot(knots, path):
    figure = Figure(figsize=(10, 4), layout="constrained")
    axes = figure.subplot_mosaic([["frames", "state"], ["frames", "force"]])
    times = np.linspace(0.0, DURATION, len(knots))
    for t, (position, angle, *_) in zip(times, knots, strict=True):
        ends = [position, position + LENGTH * np.sin(angle)], [0.0, -LENGTH * np.cos(angle)]
        axes["frames"].plot(*ends, marker="o", markersize=3, color=(t / DURATION, 0.3, 1 - t / DURATION))
    axes["frames"].set(aspect="equal", xlabel="m", title="The pole, from blue to red")
    axes["state"].plot(times, knots[:, :2], label=["position, m", "angle, rad"])
    axes["state"].legend()
    axes["force"].plot(times, knots[:, 4])
    axes["force"].set(xlabel="time, s", ylabel="force, N")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--knots", type=int, default=40)
    parser.add_argument("--output", default="cart_pole.png")
    options = parser.parse_args()
    guess = np.column_stack([np.linspace(HANGING, UPRIGHT, options.knots), np.zeros(options.knots)]).ravel()

    objective = {"jac": grad(effort), "hess": hessian(effort, sparse=True)}
    constraint = {
        "jac": jacobian(defects, sparse=True, backend="numba"),
        "hess": hessian(weighted_defects, sparse=True, backend="numba"),
    }
    _, first = swing_up(guess, objective, constraint)
    ours, again = swing_up(guess, objective, constraint)
    plain, with_differences = swing_up(guess, {}, {})

    matrix = constraint["jac"](ours.x)
    print(f"{matrix.shape[0]} constraints on {matrix.shape[1]} unknowns, with {matrix.nnz} non-zero slopes")
    print(f"s2sgrad:     effort {ours.fun:.3f}, {ours.nit} iterations, {again:.2f} s ({first:.1f} s with compiling)")
    print(f"differences: effort {plain.fun:.3f}, {plain.nit} iterations, {with_differences:.2f} s")
    plot(ours.x.reshape(-1, 5), options.output)


if __name__ == "__main__":
    main()
