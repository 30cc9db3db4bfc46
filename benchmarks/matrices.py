"""Time Jacobians, Hessians, `vmap`, composed derivatives and calls under `njit`, each beside its best rival.

Usage: python matrices.py [CONTEST ...]

Each contest gives two calls that return the same result: ours, and the rival's.
"""

import sys
import time

import compare
import jax
import jax.numpy as jnp
import numba
import numpy as np
from scipy.optimize import approx_fprime
from timing import timed

import s2sgrad

jax.config.update("jax_enable_x64", True)
CONTESTS, FAST = {}, {"backend": "numba"}
rng = np.random.default_rng(0)


def against(rival):
    return lambda make: CONTESTS.setdefault(make.__name__, (make, rival))[0]


def beside_jax(ours, rewrite, *args):
    theirs, on_device = jax.jit(rewrite), [jnp.asarray(arg) for arg in args]
    return lambda: ours(*args), lambda: jax.block_until_ready(theirs(*on_device))


def cart(state, push, xp=np):
    _, angle, speed, spin = state
    sin, cos = xp.sin(angle), xp.cos(angle)
    mass = 1.0 + 0.3 * sin**2
    forward = (0.15 * sin * spin**2 + push + 2.9 * cos * sin) / mass
    return xp.array([speed, spin, forward, -(0.3 * cos * sin * spin**2 + 2 * push * cos + 25.5 * sin) / mass])


def defects(z):
    states, pushes = z[:200].reshape(50, 4), z[200:]
    out = [states[0]]
    for i in range(49):
        slopes = cart(states[i], pushes[i]) + cart(states[i + 1], pushes[i + 1])
        out.append(states[i + 1] - states[i] - 0.02 * slopes)
    return np.concatenate(out)


def defects_in_jax(z):
    states = z[:200].reshape(50, 4)
    slopes = jax.vmap(lambda state, push: cart(state, push, jnp))(states, z[200:])
    return jnp.concatenate([states[0], (states[1:] - states[:-1] - 0.02 * (slopes[1:] + slopes[:-1])).ravel()])


@against("jax")
def collocation():
    return beside_jax(s2sgrad.jacobian(defects, **FAST), jax.jacfwd(defects_in_jax), rng.random(250))


@against("differences")
def collocation_on_numpy():
    ours, z = s2sgrad.jacobian(defects), rng.random(250)
    return lambda: ours(z), lambda: approx_fprime(z, defects)


@against("jax")
def lagrangian_hessian():
    ours = s2sgrad.hessian(lambda z, weights: weights @ defects(z), **FAST)
    return beside_jax(ours, jax.hessian(lambda z, w: w @ defects_in_jax(z)), rng.random(250), rng.random(200))


def losses(w, x):
    return (np.tanh(x @ w) ** 2).sum(axis=-1)


def losses_in_jax(w, x):
    return (jnp.tanh(x @ w) ** 2).sum(axis=-1)


EXAMPLES = 0.2 * rng.normal(size=(20, 32)), rng.normal(size=(512, 20))


@against("jax")
def per_example():
    ours = s2sgrad.vmap(s2sgrad.grad(losses), (None, 0), **FAST)
    return beside_jax(ours, jax.vmap(jax.grad(losses_in_jax), (None, 0)), *EXAMPLES)


@against("jax")
def dense_jacobian():
    return beside_jax(s2sgrad.jacobian(losses, **FAST), jax.jacrev(losses_in_jax), *EXAMPLES)


def bonds(r, stiffness):
    total = 0.0
    for i in range(1, len(r)):
        total += stiffness * (r[i] - r[i - 1]) ** 4
    return total


CHAIN = np.sin(np.arange(10_000.0))


@against("jax")
def through_forces():
    def relaxed(stiffness, r):
        for _ in range(50):
            r = r - 0.01 * s2sgrad.grad(bonds)(r, stiffness)
        return np.sum(r**2)

    def rewrite(stiffness, r):
        pull = jax.grad(lambda r: stiffness * jnp.sum(jnp.diff(r) ** 4))
        return jnp.sum(jax.lax.scan(lambda r, _: (r - 0.01 * pull(r), None), r, None, 50)[0] ** 2)

    return beside_jax(s2sgrad.grad(relaxed, **FAST), jax.grad(rewrite), 1.0, CHAIN)


@against("hvp")
def jvp_of_grad():
    ours, product = s2sgrad.jvp(s2sgrad.grad(bonds), **FAST), s2sgrad.hvp(bonds, **FAST)
    return lambda: ours(CHAIN, 1.0, tangents=CHAIN)[1], lambda: product(CHAIN, CHAIN, 1.0)


@against("hvp")
def grad_of_grad():
    ours = s2sgrad.grad(lambda r, vector: s2sgrad.grad(bonds)(r, 1.0) @ vector, **FAST)
    product, vector = s2sgrad.hvp(bonds, **FAST), CHAIN**2
    return lambda: ours(CHAIN, vector), lambda: product(CHAIN, vector, 1.0)


@against("jax")
def leapfrog_in_njit():
    slope = s2sgrad.grad(lambda q, group, y: -0.5 * ((y - q[group]) ** 2).sum() - np.log1p(q**2).sum(), **FAST)

    @numba.njit
    def ours(q, group, y):
        p = np.ones_like(q)
        for _ in range(1000):
            p = p + 0.01 * slope(q, group, y)
            q = q + 0.01 * p
        return q

    def rewrite(q, group, y):
        def step(_, state):
            slope = jax.grad(lambda q: -0.5 * ((y - q[group]) ** 2).sum() - jnp.log1p(q**2).sum())(state[0])
            return state[0] + 0.01 * (p := state[1] + 0.01 * slope), p

        return jax.lax.fori_loop(0, 1000, step, (q, jnp.ones_like(q)))[0]

    return beside_jax(ours, rewrite, rng.normal(size=50), rng.integers(0, 50, 500), rng.normal(size=500))


def table(names):
    rows = []
    for name in names:
        make, rival = CONTESTS[name]
        ours, theirs = (time.sleep(0.05) or timed(run, lambda _: ()) for run in make())
        np.testing.assert_allclose(ours.result, theirs.result, rtol=0, atol=1e-6 * np.abs(theirs.result).max())
        times = f"{1e3 * ours.best:.3g}", rival, f"{1e3 * theirs.best:.3g}"
        rows.append([f"`{name}`", *times, f"{ours.best / theirs.best:.2f}", f"{ours.first:.1f}"])
    return compare.markdown(["program", "s2sgrad, ms", "rival", "its ms", "ratio", "our first result, s"], rows)


if __name__ == "__main__":
    print(table(sys.argv[1:] or CONTESTS))
