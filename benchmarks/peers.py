"""The workloads as an expert user of each peer would rewrite them.

Each maker takes a workload's name and arguments, and returns a function of no arguments
that computes (value, gradient), or None where that peer is not a serious choice.
Inputs are converted to the peer's own arrays beforehand, outside the timing.
"""

import types

import numpy as np
import workloads


def rebound(name, module):
    """The workload with another module in the place of NumPy."""
    function = getattr(workloads, name)
    return types.FunctionType(function.__code__, {**vars(workloads), "np": module})


def with_autograd(name, args):
    import autograd
    import autograd.numpy

    if name not in [*workloads.ARRAY, "recurrent"]:
        return None
    gradient = autograd.value_and_grad(rebound(name, autograd.numpy))
    return lambda: gradient(*args)


def with_torch(name, args):
    import torch

    if name not in [*workloads.ARRAY, "recurrent"]:
        return None
    spelled = types.SimpleNamespace(
        **{n: getattr(torch, n) for n in ["mean", "log1p", "exp", "sum", "log", "tanh", "linalg"]}
    )
    spelled.max, spelled.maximum = torch.amax, lambda x, zero: torch.relu(x)
    spelled.eye = lambda n: torch.eye(n, dtype=torch.float64)
    spelled.zeros = lambda n: torch.zeros(n, dtype=torch.float64)
    function, several = rebound(name, spelled), isinstance(args[0], tuple)
    sources = tuple(torch.tensor(x, requires_grad=True) for x in (args[0] if several else args[:1]))
    rest = [torch.tensor(x) for x in args[1:]]

    def run():
        value = function(sources if several else sources[0], *rest)
        gradients = [g.numpy() for g in torch.autograd.grad(value, sources)]
        return value.item(), tuple(gradients) if several else gradients[0]

    return run


def with_jax(name, args, transform="value_and_grad"):
    import jax
    import jax.numpy as jnp
    from jax import lax

    jax.config.update("jax_enable_x64", True)

    def garch(theta, returns):
        def step(variance, square):
            variance = theta[0] + theta[1] * square + theta[2] * variance
            return variance, variance

        variance = lax.scan(step, 1.0, returns[:-1] ** 2)[1]
        return 0.5 * jnp.sum(jnp.log(variance) + returns[1:] ** 2 / variance)

    def lennard_jones(position, cutoff):
        r2 = sum((position[:, None, k] - position[None, :, k]) ** 2 for k in range(3))
        near = jnp.tril(r2 < cutoff * cutoff, -1)
        s6 = 1.0 / jnp.where(near, r2, 1.0) ** 3
        return jnp.sum(jnp.where(near, 4.0 * (s6 * s6 - s6), 0.0))

    def gauss_seidel(source, sweeps):
        def cell(left, rest):
            return (0.25 * (left + rest),) * 2

        def row(above, rest):
            return (lax.scan(cell, 0.0, above + rest)[1],) * 2

        def sweep(u, _):
            rest = u[2:, 1:-1] + u[1:-1, 2:] + source[1:-1, 1:-1]
            return jnp.pad(lax.scan(row, jnp.zeros(len(u) - 2), rest)[1], 1), None

        return jnp.sum(lax.scan(sweep, jnp.zeros_like(source), length=sweeps)[0] ** 2)

    def soft_alignment(a, b):
        def cell(left, rest):
            up, diagonal, gap = rest
            low = lax.stop_gradient(jnp.minimum(jnp.minimum(up, left), diagonal))
            return (gap + low - jnp.log(jnp.exp(low - up) + jnp.exp(low - left) + jnp.exp(low - diagonal)),) * 2

        def row(above, gaps):
            return jnp.append(1e3, lax.scan(cell, 1e3, (above[1:], above[:-1], gaps))[1]), None

        return lax.scan(row, jnp.full(len(b) + 1, 1e3).at[0].set(0.0), (a[:, None] - b) ** 2)[0][-1]

    def wave(speed, start, steps):
        def step(state, _):
            previous, centre = state
            u = jnp.pad(centre, 1)
            laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4.0 * centre
            return (centre, 2.0 * centre - previous + speed * laplacian), None

        return jnp.sum(lax.scan(step, (start[1:-1, 1:-1],) * 2, length=steps)[0][1] ** 2)

    def predator_prey(p, observed, dt):
        populations = rebound("populations", jnp)

        def step(y, _):
            k1 = populations(y, p)
            k2 = populations(y + 0.5 * dt * k1, p)
            k3 = populations(y + 0.5 * dt * k2, p)
            k4 = populations(y + dt * k3, p)
            return (y + dt / 6.0 * (k1 + 2.0 * k2 + 2.0 * k3 + k4),) * 2

        return jnp.sum((lax.scan(step, jnp.array([1.0, 0.5]), length=len(observed))[1] - observed) ** 2)

    def recurrent(w, inputs, targets):
        states = lax.scan(lambda h, x: (jnp.tanh(w @ h + x),) * 2, jnp.zeros(len(w)), inputs)[1]
        return jnp.sum((states - targets) ** 2)

    function = rebound(name, jnp) if name in workloads.ARRAY else locals()[name]
    static = [i for i, x in enumerate(args) if isinstance(x, int)]
    gradient = jax.jit(getattr(jax, transform)(function), static_argnums=static)
    placed = jax.tree.map(lambda x: jnp.asarray(x) if isinstance(x, np.ndarray) else x, args)
    return lambda: jax.block_until_ready(gradient(*placed))


PEERS = {"jax": with_jax, "torch": with_torch, "autograd": with_autograd}
