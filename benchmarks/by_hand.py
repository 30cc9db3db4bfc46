"""Adjoints derived on paper and tuned: the practical limit. Each returns (value, gradient).

The loop adjoints are plain Python; `compiled` gives the same function under Numba.
"""

import math

import numba
import numpy as np
from numba.extending import register_jitable


def logistic(w, x, y):
    e = np.exp(-y * (x @ w))
    return np.log1p(e).mean() + 0.01 * (w @ w), (-y * e / (1.0 + e)) @ x / len(y) + 0.02 * w


def rosenbrock(x):
    head = x[:-1]
    valley, offset = x[1:] - head * head, 1.0 - head
    d_x = np.zeros_like(x)
    d_x[1:] = 200.0 * valley
    d_x[:-1] -= 400.0 * valley * head + 2.0 * offset
    return 100.0 * (valley @ valley) + offset @ offset, d_x


def rosenbrock_fused(x):
    d_x = np.empty_like(x)
    total = carried = 0.0
    for i in range(len(x) - 1):
        valley, offset = x[i + 1] - x[i] * x[i], 1.0 - x[i]
        total += 100.0 * valley * valley + offset * offset
        d_x[i] = carried - 400.0 * valley * x[i] - 2.0 * offset
        carried = 200.0 * valley
    d_x[-1] = carried
    return total, d_x


def mixture(means, log_scales, x):
    precision = np.exp(-log_scales)
    z = (x[:, None, :] - means) * precision
    log_density = -0.5 * np.einsum("nkd,nkd->nk", z, z) - log_scales.sum(axis=1)
    top = log_density.max(axis=1, keepdims=True)
    weight = np.exp(log_density - top)
    norm = weight.sum(axis=1, keepdims=True)
    return -np.mean(top + np.log(norm)), -np.einsum("nk,nkd->kd", weight / norm, z) * precision / len(x)


def mixture_fused(means, log_scales, x):
    (k, d), n = means.shape, len(x)
    precision, offset = np.exp(-log_scales), log_scales.sum(axis=1)
    z, weight, d_means, total = np.empty((k, d)), np.empty(k), np.zeros((k, d)), 0.0
    for i in range(n):
        for c in range(k):
            square = 0.0
            for j in range(d):
                z[c, j] = (x[i, j] - means[c, j]) * precision[c, j]
                square += z[c, j] * z[c, j]
            weight[c] = -0.5 * square - offset[c]
        top, norm = weight.max(), 0.0
        for c in range(k):
            weight[c] = math.exp(weight[c] - top)
            norm += weight[c]
        total += top + math.log(norm)
        for c in range(k):
            share = weight[c] / norm
            for j in range(d):
                d_means[c, j] += share * z[c, j]
    return -total / n, -d_means * precision / n


def perceptron(params, x, onehot):
    w1, b1, w2, b2 = params
    hidden = np.maximum(x @ w1 + b1, 0.0)
    logits = hidden @ w2 + b2
    e = np.exp(logits)
    norm = e.sum(axis=1, keepdims=True)
    d_logits = (e / norm - onehot) / len(x)
    d_hidden = (d_logits @ w2.T) * (hidden > 0)
    value = -np.sum(onehot * (logits - np.log(norm))) / len(x)
    return value, (x.T @ d_hidden, d_hidden.sum(axis=0), hidden.T @ d_logits, d_logits.sum(axis=0))


def gaussian_process(theta, squared_distance, y):
    smooth = np.exp(theta[0] - squared_distance * np.exp(theta[1]))
    kernel = smooth + np.exp(theta[2]) * np.eye(len(y))
    inverse = np.linalg.inv(kernel)
    alpha = inverse @ y
    d_kernel = 0.5 * (inverse - np.outer(alpha, alpha))
    d_exponent = d_kernel * smooth
    d_theta = [d_exponent.sum(), -np.vdot(d_exponent, squared_distance) * np.exp(theta[1])]
    value = 0.5 * y @ alpha + 0.5 * np.linalg.slogdet(kernel)[1]
    return value, np.array([*d_theta, np.trace(d_kernel) * np.exp(theta[2])])


def garch(theta, returns):
    variance = np.empty(len(returns))
    variance[0], total = 1.0, 0.0
    for t in range(1, len(returns)):
        variance[t] = v = theta[0] + theta[1] * returns[t - 1] ** 2 + theta[2] * variance[t - 1]
        total += math.log(v) + returns[t] ** 2 / v
    d0 = d1 = d2 = d_v = 0.0
    for t in range(len(returns) - 1, 0, -1):
        d_v += 0.5 * (1.0 - returns[t] ** 2 / variance[t]) / variance[t]
        d0 += d_v
        d1 += d_v * returns[t - 1] ** 2
        d2 += d_v * variance[t - 1]
        d_v *= theta[2]
    return 0.5 * total, np.array([d0, d1, d2])


def lennard_jones(position, cutoff):
    d_position, energy = np.zeros_like(position), 0.0
    for i in range(len(position)):
        for j in range(i):
            r2 = 0.0
            for k in range(3):
                r2 += (position[i, k] - position[j, k]) ** 2
            if r2 < cutoff * cutoff:
                s6 = 1.0 / r2**3
                energy += 4.0 * (s6 * s6 - s6)
                d_r2 = -12.0 * (2.0 * s6 - 1.0) * s6 / r2
                for k in range(3):
                    pull = 2.0 * d_r2 * (position[i, k] - position[j, k])
                    d_position[i, k] += pull
                    d_position[j, k] -= pull
    return energy, d_position


def gauss_seidel(source, sweeps):
    n = len(source)
    u = np.zeros((n, n))
    for _ in range(sweeps):
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] + source[i, j])
    d_u, d_source = 2.0 * u, np.zeros((n, n))
    for _ in range(sweeps):
        for i in range(n - 2, 0, -1):
            for j in range(n - 2, 0, -1):
                share, d_u[i, j] = 0.25 * d_u[i, j], 0.0
                d_u[i - 1, j] += share
                d_u[i + 1, j] += share
                d_u[i, j - 1] += share
                d_u[i, j + 1] += share
                d_source[i, j] += share
    return np.sum(u * u), d_source


def soft_alignment(a, b):
    cost = np.full((len(a) + 1, len(b) + 1), 1e3)
    share = np.empty((len(a) + 1, len(b) + 1, 3))
    cost[0, 0] = 0.0
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            up, left, diagonal = cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1]
            low = min(up, left, diagonal)
            e0, e1, e2 = math.exp(low - up), math.exp(low - left), math.exp(low - diagonal)
            spread = e0 + e1 + e2
            share[i, j, 0], share[i, j, 1], share[i, j, 2] = e0 / spread, e1 / spread, e2 / spread
            cost[i, j] = (a[i - 1] - b[j - 1]) ** 2 + low - math.log(spread)
    d_cost, d_a = np.zeros_like(cost), np.zeros_like(a)
    d_cost[-1, -1] = 1.0
    for i in range(len(a), 0, -1):
        for j in range(len(b), 0, -1):
            d = d_cost[i, j]
            d_a[i - 1] += 2.0 * d * (a[i - 1] - b[j - 1])
            d_cost[i - 1, j] += d * share[i, j, 0]
            d_cost[i, j - 1] += d * share[i, j, 1]
            d_cost[i - 1, j - 1] += d * share[i, j, 2]
    return cost[-1, -1], d_a


def wave(speed, start, steps):
    previous, current, saved = start.copy(), start.copy(), []
    for _ in range(steps):
        centre = current[1:-1, 1:-1]
        saved.append(current[2:, 1:-1] + current[:-2, 1:-1] + current[1:-1, 2:] + current[1:-1, :-2] - 4.0 * centre)
        previous[1:-1, 1:-1] = 2.0 * centre - previous[1:-1, 1:-1] + speed * saved[-1]
        previous, current = current, previous
    d_current, d_previous, d_speed = 2.0 * current, np.zeros_like(start), np.zeros_like(speed)
    for _ in range(steps):
        d_previous, d_current = d_current, d_previous
        d_new = d_previous[1:-1, 1:-1]
        d_speed += d_new * saved.pop()
        d_laplacian = d_new * speed
        d_current[1:-1, 1:-1] += 2.0 * d_new - 4.0 * d_laplacian
        d_current[2:, 1:-1] += d_laplacian
        d_current[:-2, 1:-1] += d_laplacian
        d_current[1:-1, 2:] += d_laplacian
        d_current[1:-1, :-2] += d_laplacian
        d_new *= -1.0
    return np.sum(current**2), d_speed


def wave_fused(speed, start, steps):
    n = len(speed)
    previous, current, saved = start.copy(), start.copy(), np.empty((steps, n, n))
    for t in range(steps):
        for i in range(n):
            for j in range(n):
                centre = current[i + 1, j + 1]
                around = current[i + 2, j + 1] + current[i, j + 1] + current[i + 1, j + 2] + current[i + 1, j]
                saved[t, i, j] = laplacian = around - 4.0 * centre
                previous[i + 1, j + 1] = 2.0 * centre - previous[i + 1, j + 1] + speed[i, j] * laplacian
        previous, current = current, previous
    d_current, d_previous, d_speed = 2.0 * current, np.zeros_like(start), np.zeros_like(speed)
    d_laplacian = np.zeros_like(start)
    for t in range(steps - 1, -1, -1):
        d_previous, d_current = d_current, d_previous
        for i in range(n):
            for j in range(n):
                d_speed[i, j] += d_previous[i + 1, j + 1] * saved[t, i, j]
                d_laplacian[i + 1, j + 1] = d_previous[i + 1, j + 1] * speed[i, j]
        for i in range(n):
            for j in range(n):
                around = (
                    d_laplacian[i + 2, j + 1]
                    + d_laplacian[i, j + 1]
                    + d_laplacian[i + 1, j + 2]
                    + d_laplacian[i + 1, j]
                )
                d_current[i + 1, j + 1] += 2.0 * d_previous[i + 1, j + 1] - 4.0 * d_laplacian[i + 1, j + 1] + around
                d_previous[i + 1, j + 1] *= -1.0
    return np.sum(current**2), d_speed


@register_jitable
def rates(u, v, p):
    return p[0] * u - p[1] * u * v, p[2] * u * v - p[3] * v


@register_jitable
def rates_adjoint(u, v, p, d_du, d_dv, d_p):
    d_p[0] += d_du * u
    d_p[1] -= d_du * u * v
    d_p[2] += d_dv * u * v
    d_p[3] -= d_dv * v
    return d_du * (p[0] - p[1] * v) + d_dv * p[2] * v, d_dv * (p[2] * u - p[3]) - d_du * p[1] * u


def predator_prey(p, observed, dt):
    stages = np.empty((len(observed), 10))
    u, v, error = 1.0, 0.5, 0.0
    for t in range(len(observed)):
        s = stages[t]
        s[0], s[1] = u, v
        a1, b1 = rates(u, v, p)
        s[2], s[3] = u + 0.5 * dt * a1, v + 0.5 * dt * b1
        a2, b2 = rates(s[2], s[3], p)
        s[4], s[5] = u + 0.5 * dt * a2, v + 0.5 * dt * b2
        a3, b3 = rates(s[4], s[5], p)
        s[6], s[7] = u + dt * a3, v + dt * b3
        a4, b4 = rates(s[6], s[7], p)
        u += dt / 6.0 * (a1 + 2.0 * a2 + 2.0 * a3 + a4)
        v += dt / 6.0 * (b1 + 2.0 * b2 + 2.0 * b3 + b4)
        s[8], s[9] = u - observed[t, 0], v - observed[t, 1]
        error += s[8] ** 2 + s[9] ** 2
    d_p, d_u, d_v = np.zeros(4), 0.0, 0.0
    for t in range(len(observed) - 1, -1, -1):
        s = stages[t]
        d_u, d_v = d_u + 2.0 * s[8], d_v + 2.0 * s[9]
        a4, b4 = rates_adjoint(s[6], s[7], p, dt / 6.0 * d_u, dt / 6.0 * d_v, d_p)
        a3, b3 = rates_adjoint(s[4], s[5], p, dt / 3.0 * d_u + dt * a4, dt / 3.0 * d_v + dt * b4, d_p)
        a2, b2 = rates_adjoint(s[2], s[3], p, dt / 3.0 * d_u + 0.5 * dt * a3, dt / 3.0 * d_v + 0.5 * dt * b3, d_p)
        a1, b1 = rates_adjoint(s[0], s[1], p, dt / 6.0 * d_u + 0.5 * dt * a2, dt / 6.0 * d_v + 0.5 * dt * b2, d_p)
        d_u, d_v = d_u + a1 + a2 + a3 + a4, d_v + b1 + b2 + b3 + b4
    return error, d_p


def recurrent(w, inputs, targets):
    h = np.zeros((len(inputs) + 1, len(w)))
    for t in range(len(inputs)):
        h[t + 1] = np.tanh(w @ h[t] + inputs[t])
    miss = h[1:] - targets
    d_pre, d_h = np.empty_like(miss), np.zeros(len(w))
    for t in range(len(inputs) - 1, -1, -1):
        d_pre[t] = (d_h + 2.0 * miss[t]) * (1.0 - h[t + 1] * h[t + 1])
        d_h = d_pre[t] @ w
    return np.sum(miss * miss), d_pre.T @ h[:-1]


def compiled(name):
    """The adjoint under Numba; None where its time goes to BLAS or LAPACK anyway."""
    if name in {"perceptron", "gaussian_process"}:
        return None
    return numba.njit(error_model="numpy")(globals().get(f"{name}_fused", globals()[name]))
