"""Fit a pharmacokinetic model to patients who take a drug twice a day, and print standard errors.

The data are simulated. The drug is absorbed from the gut, spreads to the tissue, and is cleared by an enzyme that
saturates. Five parameters are shared, and each patient has a volume and a capacity of their own, near the typical ones.
The model is plain SciPy. It is fitted twice: with s2sgrad's Jacobian, and with SciPy's default differences.
"""

import argparse
import time

import numpy as np
from matplotlib.figure import Figure
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

from s2sgrad import jacobian

NAMES = ["absorption, 1/h", "capacity, mg/h", "half saturation, mg/L", "exchange, 1/h", "volume, L"]
TRUE = np.array([1.1, 14.0, 2.5, 0.25, 30.0])
DOSE, INTERVAL, DOSES = 100.0, 12.0, 4
SAMPLES = np.array([0.5, 1.0, 2.0, 4.0, 8.0, 12.0])
"""Hours after each dose."""
NOISE, SPREAD = 0.05, 0.2
"""The relative error of a measurement, and the relative difference between patients."""


def rates(t, amounts, absorption, capacity, saturation, exchange, volume):
    gut, blood, tissue = amounts
    level, moved = blood / volume, exchange * (blood - tissue)
    return [-absorption * gut, absorption * gut - capacity * level / (saturation + level) - moved, moved]


def levels(shared, own, hours=SAMPLES):
    """The concentration in one patient's blood, at these hours after each dose."""
    volume = shared[4] * own[1]
    parameters = shared[0], shared[1] * own[0], shared[2], shared[3], volume
    amounts, seen = np.zeros(3), np.zeros((DOSES, len(hours)))
    for dose in range(DOSES):
        amounts[0] += DOSE
        run = solve_ivp(rates, (0.0, INTERVAL), amounts, "LSODA", hours, args=parameters, rtol=1e-8, atol=1e-10)
        seen[dose], amounts = run.y[1] / volume, run.y[:, -1].copy()
    return seen.ravel()


def residuals(logs, observed):
    """Of the measurements, and of each patient from the typical one, in standard deviations."""
    shared, own = np.exp(logs[:5]), np.exp(logs[5:]).reshape(-1, 2)
    misfits = np.zeros(observed.shape)
    for patient in range(len(observed)):
        misfits[patient] = np.log(levels(shared, own[patient]) / observed[patient]) / NOISE
    return np.concatenate((misfits.ravel(), logs[5:] / SPREAD))


def simulate(patients):
    rng = np.random.default_rng(0)
    exact = np.array([levels(TRUE, own) for own in np.exp(rng.normal(0.0, SPREAD, (patients, 2)))])
    return exact * np.exp(rng.normal(0.0, NOISE, exact.shape))


def fit(observed, **options):
    guess = np.concatenate((np.log([0.7, 10.0, 4.0, 0.4, 20.0]), np.zeros(2 * len(observed))))
    start = time.perf_counter()
    result = least_squares(residuals, guess, args=(observed,), **options)
    if not result.success:
        raise SystemExit(f"the fit failed: {result.message}")
    return result, time.perf_counter() - start


def plot(logs, observed, path):
    figure = Figure(figsize=(9, 4), layout="constrained")
    axes, hours = figure.subplots(), np.linspace(0.05, INTERVAL, 80)
    starts = INTERVAL * np.arange(DOSES)[:, None]
    for own, measured in zip(np.exp(logs[5:]).reshape(-1, 2)[:4], observed, strict=False):
        (line,) = axes.plot((starts + hours).ravel(), levels(np.exp(logs[:5]), own, hours))
        axes.plot((starts + SAMPLES).ravel(), measured, "o", markersize=3, color=line.get_color())
    axes.set(xlabel="hours", ylabel="mg/L in the blood", title="The first patients: simulated data, and the fit")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=12)
    parser.add_argument("--output", default="repeated_doses.png")
    options = parser.parse_args()
    observed, slopes = simulate(options.patients), jacobian(residuals, backend="numba")
    _, first = fit(observed, jac=slopes)
    ours, again = fit(observed, jac=slopes)
    plain, with_differences = fit(observed)

    values, errors = np.exp(ours.x), np.sqrt(np.diag(np.linalg.inv(ours.jac.T @ ours.jac)))
    print(f"{len(ours.x)} parameters, fitted to {observed.size} simulated measurements")
    for name, value, error, true in zip(NAMES, values, errors, TRUE, strict=False):
        print(f"{name:>22}: {value:6.3f} +- {value * error:.3f}  (simulated with {true})")
    print(f"s2sgrad:     misfit {2 * ours.cost:.2f}, {again:.1f} s ({first:.1f} s with compiling)")
    print(f"differences: misfit {2 * plain.cost:.2f}, {with_differences:.1f} s")
    plot(ours.x, observed, options.output)


if __name__ == "__main__":
    main()
