"""Time derivatives through SciPy's solvers: beside differences, beside diffrax, and on a large stiff field.

Usage: python solvers.py [differences | diffrax | field ...]
"""

import functools
import resource
import subprocess
import sys

import compare
import numpy as np
from scipy import integrate, optimize, sparse
from timing import timed

import s2sgrad

rng = np.random.default_rng(0)


def best_of(run):
    return timed(run, lambda _: ())


# Beside differences. Each problem gives a function, its transform, a point, and the step of the differences.


def absorption(t, y, uptake, most, half, exchange):
    gut, blood, tissue = y
    moved = exchange * (blood - tissue / 2)
    return [-uptake * gut, uptake * gut - most * blood / (half + blood) - moved, moved]


def doses(method):
    def levels(logs):
        y, seen, hours = np.zeros(3), [], np.array([1.0, 2, 4, 8, 12])
        for _ in range(3):
            y[0] += 100.0
            options = {"args": tuple(np.exp(logs)), "rtol": 1e-8, "atol": 1e-10}
            run = integrate.solve_ivp(absorption, (0, 12), y, method, hours, **options)
            seen.append(run.y[1])
            y = run.y[:, -1].copy()
        return np.concatenate(seen)

    return levels, s2sgrad.jacobian, np.log([0.8, 10.0, 45.0, 0.2]), 1e-5


def epidemic():
    def misfit(p):
        def spread(y, t):
            return [-p[0] * y[0] * y[1], p[0] * y[0] * y[1] - p[1] * y[1]]

        infected = integrate.odeint(spread, [0.99, 0.01], np.linspace(0, 40, 21), rtol=1e-10, atol=1e-12)[:, 1]
        return np.sum((infected - 0.1) ** 2)

    return misfit, s2sgrad.grad, np.array([0.5, 0.15]), 1e-6


def reacting(u, rate):
    side = round(len(u) ** 0.5)
    p = np.pad(u.reshape(side, side), 1)
    spread = p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * p[1:-1, 1:-1]
    return (spread * (side + 1) ** 2).ravel() + rate * np.exp(u)


def stiff_field(side=20, rtol=1e-8):
    line = sparse.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(side, side))
    options = {"jac_sparsity": sparse.kronsum(line, line), "rtol": rtol, "atol": rtol / 100}

    def heat(rates):
        rate = np.repeat(rates, side * side // len(rates))
        run = integrate.solve_ivp(
            lambda t, u: reacting(u, rate), (0, 0.2), np.zeros(side * side), "BDF", [0.2], **options
        )
        return np.mean(run.y**2)

    return heat, s2sgrad.grad, 2 + rng.random(40), 1e-4


def krylov_root():
    def heat(rates):
        return np.mean(optimize.root(reacting, np.zeros(10_000), (np.repeat(rates, 2000),), "krylov", tol=1e-9).x ** 2)

    return heat, s2sgrad.grad, 2 + rng.random(5), 1e-4


def ridge_weights():
    x, y = rng.normal(size=(2, 500, 20)), np.sign(rng.normal(size=(2, 500)))

    def training(w, logs):
        return np.mean(np.logaddexp(0, -y[0] * (x[0] @ w))) + 0.5 * np.exp(logs) @ w**2

    slope = s2sgrad.grad(training)

    def held_out(logs):
        w = optimize.minimize(training, np.zeros(20), (logs,), "BFGS", slope, tol=1e-11).x
        return np.mean(np.logaddexp(0, -y[1] * (x[1] @ w)))

    return held_out, s2sgrad.grad, np.full(20, -2.0), 1e-3


PROBLEMS = {
    "doses by LSODA": lambda: doses("LSODA"),
    "doses by RK45": lambda: doses("RK45"),
    "epidemic by `odeint`": epidemic,
    "stiff field of 400": stiff_field,
    "Krylov root of 10,000": krylov_root,
    "ridge weights by BFGS": ridge_weights,
}


def beside_differences():
    rows = []
    for name, make in PROBLEMS.items():
        f, transform, p, step = make()
        theirs = best_of(functools.partial(optimize.approx_fprime, p, f, step))
        native, plain = (best_of(functools.partial(transform(f, backend=each), p)) for each in ("numba", "numpy"))
        for ours in (native, plain):
            np.testing.assert_allclose(ours.result, theirs.result, atol=1e-3 * np.abs(theirs.result).max())
        ratios = (f"{ours.best / theirs.best:.2f}" for ours in (native, plain))
        rows.append([name, str(len(p)), f"{1e3 * theirs.best:,.1f}", *ratios, f"{native.first:.1f}"])
    heading = ["problem", "parameters", "differences, ms", "Numba, ratio", "NumPy, ratio", "first result on Numba, s"]
    return compare.markdown(heading, rows)


# Beside diffrax. Each fit has its rates, their parameters, a start, the times, SciPy's method and diffrax's.


def predation(t, y, p):
    return [p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]]


def robertson(t, y, p):
    first, second, third = p[0] * y[0], p[1] * y[1] ** 2, p[2] * y[1] * y[2]
    return [third - first, first - second - third, second]


FITS = {
    "Lotka-Volterra": (predation, [1.5, 1.0, 1.0, 3.0], [1.0, 1.0], np.linspace(0.2, 10, 50), "LSODA", "Tsit5"),
    "Robertson": (robertson, [0.04, 3e7, 1e4], [1.0, 0.0, 0.0], np.geomspace(1e-2, 1e4, 25), "LSODA", "Kvaerno5"),
}


def one_fit(rates, values, start, times, method, solver):
    """diffrax gets the loosest power of ten as its tolerance at which its gradient is as accurate as ours."""
    import diffrax
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def states(logs, rtol):
        options = {"args": (np.exp(logs),), "rtol": rtol, "atol": 1e-3 * rtol}
        return integrate.solve_ivp(rates, (0.0, times[-1]), start, method, times, **options).y

    logs, observed = np.log(values), states(np.log(values) + 0.05, 1e-10)

    def misfit(logs, rtol=1e-8):
        return np.sum((states(logs, rtol) - observed) ** 2)

    def rewrite(rtol, most=4096):
        term = diffrax.ODETerm(lambda t, y, p: jnp.array(rates(t, y, p)))
        options = {"saveat": diffrax.SaveAt(ts=times), "stepsize_controller": diffrax.PIDController(rtol, 1e-3 * rtol)}

        def in_jax(logs):
            run = diffrax.diffeqsolve(
                term,
                getattr(diffrax, solver)(),
                0.0,
                times[-1],
                None,
                jnp.array(start),
                jnp.exp(logs),
                max_steps=most,
                **options,
            )
            return jnp.sum((run.ys.T - observed) ** 2)

        slope = jax.jit(jax.grad(in_jax))
        return best_of(lambda: np.asarray(slope(logs)))

    right = rewrite(1e-11, 2**15).result

    def error(run):
        return np.abs(run.result - right).max() / np.abs(right).max()

    slope = s2sgrad.grad(misfit, backend="numba")
    ours, solve = best_of(lambda: slope(logs)), best_of(lambda: misfit(logs))
    theirs = next(run for run in map(rewrite, 10.0 ** -np.arange(5, 11)) if error(run) <= error(ours))
    milliseconds = (f"{1e3 * each:.2f}" for each in (ours.best - solve.best, solve.best, theirs.best))
    return [*milliseconds, f"{error(ours):.0e}", f"{error(theirs):.0e}"]


def beside_diffrax():
    heading = ["fit", "our gradient, ms", "SciPy's solve, ms", "diffrax, ms", "our error", "its error"]
    return compare.markdown(heading, [[name, *one_fit(*fit)] for name, fit in FITS.items()])


def large_field():
    heat, _, rates, _ = stiff_field(100, 1e-6)
    slope, direction = s2sgrad.grad(heat, backend="numba"), rng.random(len(rates))
    ours, solve = best_of(lambda: slope(rates)), best_of(lambda: heat(rates))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    difference = (heat(rates + 1e-2 * direction) - heat(rates - 1e-2 * direction)) / 2e-2
    np.testing.assert_allclose(ours.result @ direction, difference, rtol=1e-3)
    row = ["10,000", f"{solve.best:.2f}", f"{ours.best:.2f}", f"{ours.best / solve.best:.1f}", f"{peak:.0f}"]
    return compare.markdown(
        ["states", "solve, s", "gradient with its solve, s", "ratio", "peak of the process, MB"], [row]
    )


TABLES = {"differences": beside_differences, "diffrax": beside_diffrax, "field": large_field}

if __name__ == "__main__":
    if len(sys.argv) == 2:
        print(TABLES[sys.argv[1]](), end="\n\n")
    else:  # each in a process of its own, whose memory is then its own
        for table in sys.argv[1:] or TABLES:
            subprocess.run([sys.executable, __file__, table], check=True)
