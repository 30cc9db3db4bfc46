"""Stencils, simulations and linear algebra in plain NumPy. Each is differentiated in its first argument."""

import math

import numpy as np

# Stencils


def jacobi(start, steps):
    a, b = start.copy(), start.copy()
    for _ in range(steps):
        b[1:-1, 1:-1] = 0.2 * (a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])
        a[1:-1, 1:-1] = 0.2 * (b[1:-1, 1:-1] + b[1:-1, :-2] + b[1:-1, 2:] + b[2:, 1:-1] + b[:-2, 1:-1])
    return np.sum(a**2)


def heat_change(u):
    across = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
    return 0.125 * (across + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2] - 6.0 * u[1:-1, 1:-1, 1:-1])


def heat_3d(start, steps):
    u = start.copy()
    for _ in range(steps):
        u[1:-1, 1:-1, 1:-1] += heat_change(u)
    return np.sum(u**2)


def maxwell(speed, pulse):
    ex, ey, hz = np.zeros_like(speed), np.zeros_like(speed), np.zeros_like(speed)
    for t in range(len(pulse)):
        ey[0, :] = pulse[t]
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= speed[:-1, :-1] * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])
    return np.sum(hz**2)


def burgers_change(u):
    return -0.2 * u[1:-1] * (u[1:-1] - u[:-2]) + 0.1 * (u[2:] - 2.0 * u[1:-1] + u[:-2])


def burgers(start, steps):
    u = start.copy()
    for _ in range(steps):
        u[1:-1] += burgers_change(u)
    return np.sum(u**2)


def periodic_laplacian(u):
    return np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4.0 * u


def gray_scott(feed, u, v, steps):
    for _ in range(steps):
        reaction = u * v * v
        u = u + 0.16 * periodic_laplacian(u) - reaction + feed * (1.0 - u)
        v = v + 0.08 * periodic_laplacian(v) + reaction - (feed + 0.06) * v
    return np.sum(v**2)


def conduction(conductivity, start, steps):
    u, new = start.copy(), start.copy()
    for _ in range(steps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                around = u[i + 1, j] + u[i - 1, j] + u[i, j + 1] + u[i, j - 1]
                new[i, j] = u[i, j] + conductivity[i, j] * (around - 4.0 * u[i, j])
        u, new = new, u
    return np.sum(u**2)


# Simulations and fits


def acceleration(position, mass):
    gap = position[None, :, :] - position[:, None, :]
    weight = mass * (np.sum(gap**2, axis=2) + 0.01) ** -1.5
    return np.sum(gap * weight[:, :, None], axis=1)


def gravity(velocity, position, mass, steps):
    for _ in range(steps):
        velocity = velocity + 0.01 * acceleration(position, mass)
        position = position + 0.01 * velocity
    return np.sum(position**2)


def option_price(theta, noise):
    price = np.ones(noise.shape[1])
    for shock in noise:
        price = price * np.exp(0.01 * theta[0] + 0.1 * theta[1] * np.sqrt(price) * shock)
    return np.mean(np.maximum(price - 1.0, 0.0))


def radial_basis(centres, weights, x, y):
    squared = np.sum((x[:, None, :] - centres) ** 2, axis=2)
    return np.mean((np.sum(weights * np.exp(-squared), axis=1) - y) ** 2)


def kernel_density(centres, points):
    total = 0.0
    for i in range(len(points)):
        density = 0.0
        for j in range(len(centres)):
            density += math.exp(-0.5 * (points[i] - centres[j]) ** 2)
        total += math.log(density)
    return total


# Linear algebra


def kalman_step(transition, mean, covariance, seen):
    mean = transition @ mean
    covariance = transition @ covariance @ transition.T + 0.1 * np.eye(len(mean))
    spread, surprise = covariance + 0.5 * np.eye(len(mean)), seen - mean
    gain = covariance @ np.linalg.inv(spread)
    cost = surprise @ np.linalg.solve(spread, surprise) + np.linalg.slogdet(spread)[1]
    return mean + gain @ surprise, covariance - gain @ covariance, cost


def kalman(transition, observed):
    mean, covariance, total = np.zeros(len(transition)), np.eye(len(transition)), 0.0
    for seen in observed:
        mean, covariance, cost = kalman_step(transition, mean, covariance, seen)
        total += cost
    return total


def phase_field(u, steps):
    n, m = u.shape
    for _ in range(steps):
        new = np.empty((n, m))
        for i in range(n):
            for j in range(m):
                around = u[(i + 1) % n, j] + u[i - 1, j] + u[i, (j + 1) % m] + u[i, j - 1]
                new[i, j] = u[i, j] + 0.1 * (around - 3.0 * u[i, j] - u[i, j] ** 3)
        u = new
    return np.sum(u**2)


def paired_comparisons(strength, winners, losers):
    loss = 0.0
    for winner, loser in zip(winners, losers, strict=True):
        loss += math.log1p(math.exp(strength[loser] - strength[winner]))
    return loss


def conjugate_step(a, x, residual, direction):
    image, size = a @ direction, residual @ residual
    step = size / (direction @ image)
    residual = residual - step * image
    return x + step * direction, residual, residual + (residual @ residual) / size * direction


def conjugate_gradient(a, b, steps):
    x, residual, direction = np.zeros_like(b), b, b
    for _ in range(steps):
        x, residual, direction = conjugate_step(a, x, residual, direction)
    return np.sum(x**2)


def cholesky(matrix):
    a = matrix.copy()
    for j in range(len(a)):
        a[j, j] = np.sqrt(a[j, j] - a[j, :j] @ a[j, :j])
        for i in range(j + 1, len(a)):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
    return np.sum(np.tril(a))


def arguments(name):
    r = np.random.default_rng(0)

    def positive_definite(n):
        half = r.normal(size=(n, n))
        return half @ half.T / n + np.eye(n)

    return {
        "jacobi": lambda: (r.normal(size=(400, 400)), 20),
        "heat_3d": lambda: (r.normal(size=(48, 48, 48)), 30),
        "maxwell": lambda: (0.6 + 0.1 * r.random((200, 200)), np.sin(0.3 * np.arange(60))),
        "burgers": lambda: (1.0 + 0.5 * np.sin(np.linspace(0.0, 6.0, 2000)), 500),
        "gray_scott": lambda: (0.03 + 0.01 * r.random((128, 128)), *(0.5 * r.random((2, 128, 128))), 50),
        "conduction": lambda: (0.1 + 0.1 * r.random((150, 150)), r.normal(size=(150, 150)), 30),
        "kernel_density": lambda: tuple(r.normal(size=(2, 700))),
        "gravity": lambda: (*r.normal(size=(2, 200, 3)), r.random(200), 10),
        "option_price": lambda: (np.array([0.05, 0.2]), r.normal(size=(50, 20_000))),
        "radial_basis": lambda: (r.normal(size=(200, 3)), r.normal(size=200), r.normal(size=(5000, 3)), r.random(5000)),
        "phase_field": lambda: (r.uniform(-1.0, 1.0, (150, 150)), 15),
        "paired_comparisons": lambda: (r.normal(size=500), *r.integers(500, size=(2, 200_000))),
        "kalman": lambda: (0.4 * r.normal(size=(4, 4)), r.normal(size=(300, 4))),
        "conjugate_gradient": lambda: (positive_definite(200), r.normal(size=200), 15),
        "cholesky": lambda: (positive_definite(120),),
    }[name]()
