"""Recover a map of wave speeds from what receivers around it record, and plot it.

The simulation is a leapfrog scheme that writes its grids in place. `checkpointed` makes the gradient keep the grids of
about sqrt(steps) time steps instead of all of them. It needs the `examples` extra. The recordings are simulated.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

from s2sgrad import checkpointed, value_and_grad

BACKGROUND = 0.5
"""The speed, in cells for each time step. The scheme is stable below 0.707."""


def record(speed, source, receivers, pulse):
    """The field at the receivers, at each time step, in a box with rigid walls."""
    previous = np.zeros((speed.shape[0] + 2, speed.shape[1] + 2))
    current = np.zeros_like(previous)
    squared = speed**2
    traces = np.zeros((len(pulse), len(receivers)))
    for t in checkpointed(range(len(pulse))):
        centre = current[1:-1, 1:-1]
        laplacian = current[2:, 1:-1] + current[:-2, 1:-1] + current[1:-1, 2:] + current[1:-1, :-2] - 4.0 * centre
        previous[1:-1, 1:-1] = 2.0 * centre - previous[1:-1, 1:-1] + squared * laplacian
        previous[source[0], source[1]] += pulse[t]
        previous, current = current, previous
        traces[t] = current[receivers[:, 0], receivers[:, 1]]
    return traces


def misfit(speed, source, receivers, pulse, observed):
    return np.sum((record(speed, source, receivers, pulse) - observed) ** 2)


def true_speed(size):
    """A fast lens and a slow one."""
    y, x = np.mgrid[0 : 1 : size * 1j, 0 : 1 : size * 1j]
    fast = np.exp(-((x - 0.35) ** 2 + (y - 0.4) ** 2) / 0.015)
    slow = np.exp(-((x - 0.65) ** 2 + (y - 0.62) ** 2) / 0.01)
    return BACKGROUND + 0.05 * fast - 0.05 * slow


def ring(size, count):
    """Cells of the padded grid, on a circle."""
    angles = np.linspace(0.0, 2.0 * np.pi, count, endpoint=False)
    return np.rint((size + 1) / 2 + 0.45 * size * np.column_stack([np.sin(angles), np.cos(angles)])).astype(int)


def invert(truth, sources, receivers, iterations):
    size = len(truth)
    phase = (np.pi * (np.arange(4 * size) / (0.5 * size) - 1.0)) ** 2
    pulse = (1.0 - 2.0 * phase) * np.exp(-phase)  # a Ricker wavelet
    shots = [(source, receivers, pulse, record(truth, source, receivers, pulse)) for source in sources]
    of_shot = value_and_grad(misfit)

    def objective(flat):
        values, gradients = zip(*(of_shot(flat.reshape(truth.shape), *shot) for shot in shots), strict=True)
        return sum(values), sum(gradients).ravel()

    start, bounds = np.full(truth.size, BACKGROUND), [(0.35, 0.65)] * truth.size
    fit = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": iterations})
    return fit.x.reshape(truth.shape)


def plot(truth, recovered, sources, receivers, path):
    figure = Figure(figsize=(9, 4), layout="constrained")
    panels = figure.subplots(1, 2)
    for axes, speed, title in zip(panels, (truth, recovered), ("True speed", "Recovered speed"), strict=True):
        image = axes.imshow(speed, cmap="RdBu_r", vmin=BACKGROUND - 0.05, vmax=BACKGROUND + 0.05, origin="lower")
        axes.plot(*(receivers - 1).T[::-1], "k.", label="receivers")
        axes.plot(*(sources - 1).T[::-1], "*", color="goldenrod", markersize=13, label="sources")
        axes.set(title=title, xticks=[], yticks=[])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.colorbar(image, ax=panels, label="cells per time step")
    figure.savefig(path, dpi=120)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", type=int, default=48, help="cells along each side")
    parser.add_argument("--iterations", type=int, default=40)
    parser.add_argument("--output", default="wave_inversion.png")
    options = parser.parse_args()

    truth, sources, receivers = true_speed(options.size), ring(options.size, 4), ring(options.size, 32)
    recovered = invert(truth, sources, receivers, options.iterations)
    plot(truth, recovered, sources, receivers, options.output)
    error = np.linalg.norm(recovered - truth) / np.linalg.norm(BACKGROUND - truth)
    print(f"error of the speed map: {error:.0%} of the first guess's")
    print(f"wrote {options.output}")


if __name__ == "__main__":
    main()
