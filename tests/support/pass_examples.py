"""Small functions for the passes to work on. `golden/test_passes.py` tells which pass gets which."""

import numpy as np

from s2sgrad import checkpoint, checkpointed, grad, stop_gradient
from support.indirection import indirectly

VECTOR = np.array([0.3, -0.7, 1.1])
LONG = np.linspace(0.1, 1.0, 20)
MATRIX = np.array([[2.0, 0.3, 0.1], [0.2, 1.5, -0.4], [0.5, 0.1, 3.0]])
POINTS = np.sin(np.arange(12.0)).reshape(4, 3)


def helper(x):
    return np.sin(x)


def inlines(x):
    return np.sum(helper(x) * x)


def repeats(x):
    return np.sin(x) * np.sin(x)


def decays(x, rate, n):
    for _ in range(n):
        x = x * (rate * rate)
    return x


def iterates(x, n):
    for _ in range(n):
        x = np.sin(x)
    return x


def stops_a_list(x, k):
    items = [x, x]
    stopped = stop_gradient(items)
    items[0] = 2.0 * x
    return 0.0 * stopped[k] + items[0]


def doubles(x, n):
    return x if n == 0 else 2.0 * indirectly(doubles, x, n - 1)


def broadcasts(x, n):
    rows = np.broadcast_to(x, (2, 3))
    return np.sum(doubles(x, n) * rows)


def expands(x, n):
    for _ in range(n):
        x = np.sum(np.sin(x[:, None] - x), axis=1)
    return x


def reads(x):
    total = 0.0
    for i in range(len(x)):
        total += x[i] * x[i]
    return total


def rotates(a, n):
    y = np.array([a, 1.0])
    for _ in range(n):
        y = y + 0.1 * np.array([y[1], -y[0]])
    return y[0]


def solves(b, a):
    return np.sum(np.linalg.solve(a, b))


def selects(x):
    y = np.sqrt(x)
    return np.sum(y + np.where(x > 0.5, y, 0.0))


@checkpoint
def layer(x):
    return np.sin(np.exp(x))


def marks_a_call(x):
    return np.sum(layer(x) ** 2)


RATE = 0.5


def reads_a_global(x, n):
    for _ in range(n):
        x = x * RATE
    return x


def recurs(w, h, n):
    for _ in range(n):
        h = w @ h
    return h


def projects(x, w):
    total = 0.0
    for k in range(len(x)):
        total += np.tanh(x[k] @ w)[0]
    return total


def spells(x, word):
    total = 0.0
    for i in range(len(word)):
        total += x * (word[i] == "a")
    return total


def filters(x):
    level = total = 0.0
    for each in x:
        level = 0.5 * level + each
        total += np.log(level)
    return total**2


def accumulates(x):
    y = x.copy()
    for i in range(1, len(y)):
        y[i] += 0.5 * y[i - 1]
    return y[-1]


def scales(w, x):
    return np.sum(np.sin(w * x))


def stacks(w, x):
    return np.sum(np.sin(x[:, None, :] @ w))


def gaps(x):
    return np.sum(np.sin(x[:, None, :] - x))


def chains(x):
    return np.sum(np.sin(np.exp(x)))


def branches(x):
    if x > 0:
        x = np.sin(np.exp(x))
    return x


def shifts(x, n):
    y = x.copy()
    for _ in range(n):
        y[1:] += y[:-1]
    return y


def smooths(x):
    return np.sum(np.sin(x[2:] + x[:-2]))


def clips(x):
    total = 0.0
    for each in x:
        if each > 0.5:
            total += each * each
    return total


def differentiates(x):
    return grad(branches)(x)


def marks_a_loop(x, n):
    for _ in checkpointed(range(n)):
        x = np.sin(x)
    return x


def differentiates_a_loop(x, n):
    return grad(iterates)(x, n)


def takes_a_turn(x, n):
    y = np.sin(x)
    for i in range(n):
        x = x * y if i else np.cos(x)
    return np.sum(x)


def differentiates_turns(x, n):
    return grad(takes_a_turn)(x, n)


def spins(x, n):
    a, b = x[0], x[1]
    for _ in range(n):
        a, b = a * b, a + b
    return np.array([a, b])


def ripples(x):
    return np.sin(x[1:]) * x[:-1]
