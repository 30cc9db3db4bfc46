"""Array programs as NumPy's users write them, each beside the rewrite that an expert would make for JAX.

Each contest gives two calls that return the same gradient: ours, and JAX's.
"""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg

import s2sgrad

jax.config.update("jax_enable_x64", True)
CONTESTS = {}
rng = np.random.default_rng(0)


def contest(make):
    CONTESTS[make.__name__] = make
    return make


def gradients(function, rewrite, *args):
    ours, theirs = s2sgrad.grad(function, backend="numba"), jax.jit(jax.grad(rewrite))
    on_device = [jnp.asarray(arg) for arg in args]
    return lambda: ours(*args), lambda: jax.block_until_ready(theirs(*on_device))


@contest
def similarity_by_rows():
    def f(x):
        scores = np.zeros((x.shape[1], x.shape[1]))
        for k in range(x.shape[1]):
            scores[k, : k + 1] = x[:, k] @ x[:, : k + 1]
        return np.sum(scores**2)

    return gradients(f, lambda x: jnp.sum(jnp.tril(x.T @ x) ** 2), rng.normal(size=(600, 400)))


@contest
def stack_of_rows_times_a_matrix():
    def f(w, x):
        return ((x[:, :, None, :] @ w) ** 2).sum()

    return gradients(f, f, rng.normal(size=(96, 96)), rng.normal(size=(80, 80, 96)))


@contest
def binned_means():
    def f(values, at):
        return np.sum((np.histogram(at, 200, weights=values)[0] / np.histogram(at, 200)[0]) ** 2)

    return gradients(
        f,
        lambda v, at: jnp.sum((jnp.histogram(at, 200, weights=v)[0] / jnp.histogram(at, 200)[0]) ** 2),
        rng.normal(size=300_000),
        rng.random(300_000),
    )


@contest
def masked_means():
    def f(values, depth):
        total = 0.0
        for layer in range(200):
            total += values[(depth >= layer) & (depth < layer + 1)].mean() ** 2
        return total

    def rewrite(values, depth):
        return jnp.sum(
            jax.lax.map(lambda k: jnp.mean(values, where=(depth >= k) & (depth < k + 1)), jnp.arange(200)) ** 2
        )

    return gradients(f, rewrite, rng.normal(size=100_000), 200 * rng.random(100_000))


@contest
def large_cholesky():
    def f(a):
        return np.sum(np.linalg.cholesky(0.5 * (a + a.T)) ** 3)

    return gradients(f, lambda a: jnp.sum(jnp.linalg.cholesky(a) ** 3), 800 * np.eye(800) + rng.random((800, 800)))


@contest
def split_step():
    x, k = np.linspace(-12, 12, 512, endpoint=False), 2 * np.pi * np.fft.fftfreq(512, 24 / 512)
    start, goal, kinetic = np.exp(-((x + 2) ** 2) / 2) + 0j, np.exp(-((x - 2) ** 2) / 2), np.exp(-0.005j * k**2)

    def f(centres):
        psi = start.copy()
        for centre in centres:
            half = np.exp(-0.005j * (0.5 * (x - centre) ** 2 + np.abs(psi) ** 2))
            psi *= half
            psi = np.fft.ifft(kinetic * np.fft.fft(psi))
            psi *= half
        return abs(np.vdot(goal, psi)) ** 2

    def step(psi, centre):
        half = jnp.exp(-0.005j * (0.5 * (x - centre) ** 2 + jnp.abs(psi) ** 2))
        return jnp.fft.ifft(kinetic * jnp.fft.fft(psi * half)) * half, None

    return gradients(f, lambda c: abs(jnp.vdot(goal, jax.lax.scan(step, start, c)[0])) ** 2, np.linspace(-2, 2, 500))


@contest
def pulse_sequence():
    drives = rng.normal(size=(3, 4, 4)) + 1j * rng.normal(size=(3, 4, 4))
    drives += drives.conj().transpose(0, 2, 1)

    def f(amplitudes):
        gate = np.eye(4, dtype=complex)
        for now in amplitudes:
            gate = linalg.expm(-0.01j * sum(a * drive for a, drive in zip(now, drives, strict=False))) @ gate
        return abs(np.trace(gate)) ** 2

    def step(gate, now):
        return jax.scipy.linalg.expm(-0.01j * jnp.tensordot(now, drives, 1)) @ gate, None

    return gradients(
        f, lambda a: abs(jnp.trace(jax.lax.scan(step, jnp.eye(4) + 0j, a)[0])) ** 2, rng.normal(size=(500, 3))
    )


def drift(q, u, v):
    """Transport and smoothing, with the first and last columns written out, as grid codes have them."""
    change = np.zeros_like(q)
    change[1:-1, 1:-1] = (
        0.1 * (q[2:, 1:-1] + q[:-2, 1:-1] + q[1:-1, 2:] + q[1:-1, :-2] - 4 * q[1:-1, 1:-1])
        - u[1:-1, 1:-1] * (q[1:-1, 2:] - q[1:-1, :-2])
        - v[1:-1, 1:-1] * (q[2:, 1:-1] - q[:-2, 1:-1])
    )
    change[1:-1, 0] = (
        0.1 * (q[2:, 0] + q[:-2, 0] + q[1:-1, 1] + q[1:-1, -1] - 4 * q[1:-1, 0])
        - u[1:-1, 0] * (q[1:-1, 1] - q[1:-1, -1])
        - v[1:-1, 0] * (q[2:, 0] - q[:-2, 0])
    )
    change[1:-1, -1] = (
        0.1 * (q[2:, -1] + q[:-2, -1] + q[1:-1, 0] + q[1:-1, -2] - 4 * q[1:-1, -1])
        - u[1:-1, -1] * (q[1:-1, 0] - q[1:-1, -2])
        - v[1:-1, -1] * (q[2:, -1] - q[:-2, -1])
    )
    return change


@contest
def tracers_in_a_strait():
    """A long body, for the time to the first result."""

    def f(fields):
        u, v, heat, salt, oxygen, algae = fields
        for _ in range(100):
            u, v, heat, salt, oxygen, algae = (
                u + 0.1 * drift(u, u, v),
                v + 0.1 * drift(v, u, v) + 0.01 * (heat - salt),
                heat + 0.1 * drift(heat, u, v),
                salt + 0.1 * drift(salt, u, v),
                oxygen + 0.1 * drift(oxygen, u, v) + 0.01 * algae,
                algae + 0.1 * drift(algae, u, v) + 0.01 * algae * heat,
            )
        return np.sum(oxygen**2)

    def step(q, _):
        east, west, north, south = (jnp.roll(q, shift, axis) for axis in (2, 1) for shift in (-1, 1))
        change = 0.1 * (north + south + east + west - 4 * q) - q[0] * (east - west) - q[1] * (north - south)
        sources = jnp.zeros_like(q).at[1].set(q[2] - q[3]).at[4].set(q[5]).at[5].set(q[5] * q[2])
        return q + 0.1 * change.at[:, 0].set(0).at[:, -1].set(0) + 0.01 * sources, None

    return gradients(
        f, lambda q: jnp.sum(jax.lax.scan(step, q, None, 100)[0][4] ** 2), 0.1 * rng.normal(size=(6, 48, 48))
    )
