"""Fit a local-level model to the flow of the Nile, by maximum likelihood.

    flow[t] = level[t] + noise,        level[t + 1] = level[t] + drift

The likelihood is a Kalman filter written as a plain loop. It needs the `numba` and `scipy` extras.

nile.csv holds the annual flow at Aswan, 1871 to 1970. It is in the public domain, was analysed by
G. W. Cobb, Biometrika 65 (1978), and is taken from statsmodels.
"""

import math
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

from s2sgrad import hessian, value_and_grad


def negative_log_likelihood(log_variances, flow):
    noise = math.exp(log_variances[0])
    drift = math.exp(log_variances[1])
    # A diffuse start: all that is known of the level comes from the first observation.
    level, uncertainty = flow[0], noise
    total = 0.0
    for t in range(1, len(flow)):
        uncertainty += drift
        surprise = flow[t] - level
        variance = uncertainty + noise
        total += 0.5 * (math.log(2.0 * math.pi * variance) + surprise**2 / variance)
        gain = uncertainty / variance
        level += gain * surprise
        uncertainty *= 1.0 - gain
    return total


def main():
    flow = np.loadtxt(Path(__file__).with_name("nile.csv"), delimiter=",", skiprows=1, usecols=1)
    objective = value_and_grad(negative_log_likelihood, backend="numba")
    start = np.full(2, np.log(flow.var()))
    fit = minimize(objective, start, args=(flow,), jac=True, method="BFGS", options={"gtol": 1e-6})
    if not fit.success:
        raise SystemExit(f"the fit did not converge: {fit.message}")
    noise, drift = np.exp(fit.x)
    print(f"observation variance: {noise:.1f}")
    print(f"level variance: {drift:.1f}")
    # The inverse Hessian is the covariance of the logarithms, and d(variance) = variance * d(logarithm).
    curvature = hessian(negative_log_likelihood, backend="numba")(fit.x, flow)
    noise_error, drift_error = np.exp(fit.x) * np.sqrt(np.diag(np.linalg.inv(curvature)))
    print(f"standard errors: {noise_error:.1f} and {drift_error:.1f}")
    print(f"log likelihood: {-fit.fun:.3f}, after {fit.nfev} evaluations")


if __name__ == "__main__":
    main()
