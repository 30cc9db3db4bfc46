"""Sample a hierarchical model by Hamiltonian Monte Carlo, with the whole sampler under `numba.njit`.

Each group has a mean of its own, and those scatter about a common one. The data are simulated. The sampler takes the
gradient of the log density as an argument: first s2sgrad's, and then central differences, which Numba compiles too.
It needs the `numba` extra, and Matplotlib.
"""

import argparse
import time

import numba
import numpy as np
from matplotlib.figure import Figure

from s2sgrad import grad

CENTRE, SPREAD = 2.0, 1.5


@numba.njit
def log_density(q, group, y):
    """`q` holds the centre, the logarithm of the spread, and each group's mean. The noise has a variance of 1."""
    centre, log_spread, means = q[0], q[1], q[2:]
    priors = -0.5 * (centre / 10) ** 2 - 0.5 * log_spread**2
    groups = -0.5 * np.sum((means - centre) ** 2) * np.exp(-2 * log_spread) - len(means) * log_spread
    return priors + groups - 0.5 * np.sum((y - means[group]) ** 2)


@numba.njit
def differences(q, group, y):
    slopes, move = np.empty(len(q)), np.zeros(len(q))
    for i in range(len(q)):
        move[i] = 1e-5
        slopes[i] = (log_density(q + move, group, y) - log_density(q - move, group, y)) / 2e-5
        move[i] = 0.0
    return slopes


@numba.njit
def sample(slope, q, group, y, draws, seed):
    np.random.seed(seed)
    chain, accepted = np.empty((draws, len(q))), 0
    for draw in range(draws):
        momentum, step = np.random.standard_normal(len(q)), np.random.uniform(0.03, 0.08)
        new, p = q, momentum + step / 2 * slope(q, group, y)
        for leap in range(20):
            new = new + step * p
            p = p + (step if leap < 19 else step / 2) * slope(new, group, y)
        gain = log_density(new, group, y) - log_density(q, group, y) - (np.sum(p**2) - np.sum(momentum**2)) / 2
        if np.log(np.random.random()) < gain:
            q, accepted = new, accepted + 1
        chain[draw] = q
    return chain, accepted / draws


def plot(chain, path):
    figure = Figure(figsize=(10, 3.5), layout="constrained")
    trace, joint = figure.subplots(1, 2)
    centres, spreads = chain[:, 0], np.exp(chain[:, 1])
    trace.plot(np.column_stack([centres, spreads]), linewidth=0.5, label=["centre", "spread"])
    trace.set(xlabel="draw")
    trace.legend()
    joint.plot(centres, spreads, ".", markersize=2, label="draws")
    joint.plot(CENTRE, SPREAD, "k+", markersize=14, label="used to simulate")
    joint.set(xlabel="centre", ylabel="spread")
    joint.legend()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=2000)
    parser.add_argument("--output", default="hamiltonian_sampler.png")
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(60), 8)
    y = rng.normal(rng.normal(CENTRE, SPREAD, 60)[group])
    start = np.concatenate([[y.mean(), 0.0], y.reshape(60, 8).mean(axis=1)])

    for name, slope in {"s2sgrad": grad(log_density, backend="numba"), "differences": differences}.items():
        sample(slope, start, group, y, 1, 0)  # compiles
        begin = time.perf_counter()
        chain, accepted = sample(slope, start, group, y, options.draws, 0)
        seconds = time.perf_counter() - begin
        centre, spread = chain[:, 0].mean(), np.exp(chain[:, 1]).mean()
        print(f"{name + ':':13}centre {centre:.3f}, spread {spread:.3f}, {accepted:.0%} accepted, {seconds:.2f} s")
        if name == "s2sgrad":
            plot(chain, options.output)


if __name__ == "__main__":
    main()
