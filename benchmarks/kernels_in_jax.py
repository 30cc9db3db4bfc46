"""The objectives of `kernels` as an expert would rewrite them for JAX."""

import types

import jax
import jax.numpy as jnp
import kernels
from jax import lax

same = types.SimpleNamespace(np=jnp)
"""Each function of `kernels`, with JAX in the place of NumPy."""
for _name, _function in vars(kernels).items():
    if isinstance(_function, types.FunctionType):
        setattr(same, _name, types.FunctionType(_function.__code__, vars(same)))

radial_basis = same.radial_basis


def repeated(step, state, steps):
    return lax.scan(lambda state, _: (step(state), None), state, length=steps)[0]


def jacobi(start, steps):
    edge = start.at[1:-1, 1:-1].set(0.0)

    def step(a):
        return edge + jnp.pad(0.2 * (a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1]), 1)

    return jnp.sum(repeated(step, start, 2 * steps) ** 2)


def heat_3d(start, steps):
    return jnp.sum(repeated(lambda u: u + jnp.pad(same.heat_change(u), 1), start, steps) ** 2)


def maxwell(speed, pulse):
    def step(fields, drive):
        ex, ey, hz = fields
        ey = ey.at[0].set(drive).at[1:].add(-0.5 * (hz[1:] - hz[:-1]))
        ex = ex - jnp.pad(0.5 * (hz[:, 1:] - hz[:, :-1]), ((0, 0), (1, 0)))
        curl = ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1]
        return (ex, ey, hz - jnp.pad(speed[:-1, :-1] * curl, (0, 1))), None

    return jnp.sum(lax.scan(step, (jnp.zeros_like(speed),) * 3, pulse)[0][2] ** 2)


def burgers(start, steps):
    return jnp.sum(repeated(lambda u: u + jnp.pad(same.burgers_change(u), 1), start, steps) ** 2)


def gray_scott(feed, u, v, steps):
    def step(state):
        u, v = state
        reaction = u * v * v
        u = u + 0.16 * same.periodic_laplacian(u) - reaction + feed * (1.0 - u)
        return u, v + 0.08 * same.periodic_laplacian(v) + reaction - (feed + 0.06) * v

    return jnp.sum(repeated(step, (u, v), steps)[1] ** 2)


def conduction(conductivity, start, steps):
    def step(u):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        return u + jnp.pad(conductivity[1:-1, 1:-1] * (around - 4.0 * u[1:-1, 1:-1]), 1)

    return jnp.sum(repeated(step, start, steps) ** 2)


def kernel_density(centres, points):
    return jnp.sum(jnp.log(jnp.sum(jnp.exp(-0.5 * (points[:, None] - centres) ** 2), axis=1)))


def gravity(velocity, position, mass, steps):
    def step(state):
        velocity = state[0] + 0.01 * same.acceleration(state[1], mass)
        return velocity, state[1] + 0.01 * velocity

    return jnp.sum(repeated(step, (velocity, position), steps)[1] ** 2)


def option_price(theta, noise):
    def step(price, shock):
        return price * jnp.exp(0.01 * theta[0] + 0.1 * theta[1] * jnp.sqrt(price) * shock), None

    return jnp.mean(jnp.maximum(lax.scan(step, jnp.ones(noise.shape[1]), noise)[0] - 1.0, 0.0))


def phase_field(u, steps):
    def step(u):
        around = sum(jnp.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1))
        return u + 0.1 * (around - 3.0 * u - u**3)

    return jnp.sum(repeated(step, u, steps) ** 2)


def paired_comparisons(strength, winners, losers):
    return jnp.sum(jnp.log1p(jnp.exp(strength[losers] - strength[winners])))


def kalman(transition, observed):
    def step(state, seen):
        *state, cost = same.kalman_step(transition, *state, seen)
        return state, cost

    return jnp.sum(lax.scan(step, [jnp.zeros(len(transition)), jnp.eye(len(transition))], observed)[1])


def conjugate_gradient(a, b, steps):
    return jnp.sum(repeated(lambda state: same.conjugate_step(a, *state), (jnp.zeros_like(b), b, b), steps)[0] ** 2)


def cholesky(matrix):
    return jnp.sum(jnp.linalg.cholesky(jnp.tril(matrix) + jnp.tril(matrix, -1).T))


def value_and_gradient(name, args):
    jax.config.update("jax_enable_x64", True)
    static = [i for i, x in enumerate(args) if isinstance(x, int)]
    gradient = jax.jit(jax.value_and_grad(globals()[name]), static_argnums=static)
    placed = [x if isinstance(x, int) else jnp.asarray(x) for x in args]
    return lambda: jax.block_until_ready(gradient(*placed))
