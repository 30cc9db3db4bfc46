"""Spellings that kernels do not take whole, or only at a cost. `compare_fields.py --losses` times them."""

import copy
import math
import random
from collections import Counter

import numpy as np

import s2sgrad

PROGRAMS = {}


def program(make):
    return lambda function: PROGRAMS.setdefault(function.__name__, (function, make))[0]


@s2sgrad.custom_gradient
def squared(x):
    return x * x, lambda d: 2 * d * x


@program(lambda r: (r.random(2000),))
def rule_of_your_own(samples):
    level = 0.0
    for each in samples:
        level = 0.5 * level + squared(each)
    return level


@program(lambda r: (r.random((12, 12)),))
def deep_copy_of_lists(start):
    grid = start.tolist()
    for _ in range(20):
        new = copy.deepcopy(grid)
        for i in range(1, 11):
            for j in range(1, 11):
                new[i][j] = (grid[i - 1][j] + grid[i + 1][j] + grid[i][j - 1] + grid[i][j + 1]) / 4
        grid = new
    return sum(map(sum, grid))


def formula(r, depth):
    return int(r.integers(5)) if depth == 0 else ("+*"[r.integers(2)], formula(r, depth - 1), formula(r, depth - 1))


def evaluate(term, x):
    if isinstance(term, int):
        return x[term]
    sign, left, right = term
    return evaluate(left, x) + evaluate(right, x) if sign == "+" else evaluate(left, x) * evaluate(right, x)


@program(lambda r: (0.7 * r.random((100, 5)), formula(r, 5)))
def tree_of_numbers_and_tuples(points, term):
    return sum(evaluate(term, x) for x in points)


def halves(low, high):
    yield low, high
    if high - low > 1:
        yield from halves(low, (low + high) // 2)
        yield from halves((low + high) // 2, high)


@program(lambda r: (r.random(256),))
def recursive_generator(x):
    return sum((x[low] - x[high - 1]) ** 2 for low, high in halves(0, len(x)))


@program(lambda r: (r.random(200),))
def slices_of_a_list_of_arrays(inputs):
    states, total = [inputs[:3]], 0.0
    for each in inputs:
        states.append(np.sin(states[-1] + each))
        total += np.mean(states[-5:], axis=0)[1]
    return total


@program(lambda r: (np.array([0.5, 0.2]),))
def random_module(rates):
    random.seed(1)
    x = total = 0.0
    for _ in range(5000):
        x += -0.01 * rates[0] * x + 0.1 * rates[1] * random.gauss(0, 1)
        total += x * x
    return total


@program(lambda r: (r.random(5), r.integers(5, size=(300, 8)).tolist()))
def counter(weights, documents):
    return sum(count * math.log(weights[word]) for words in documents for word, count in Counter(words).items())


@program(lambda r: (r.normal(size=30), [{"home": k % 30, "away": k % 29, "won": k % 3 == 0} for k in range(2000)]))
def records_read_once(skills, games):
    total = 0.0
    for game in games:
        lead = skills[game["home"]] - skills[game["away"]]
        total += math.log1p(math.exp(-lead if game["won"] else lead))
    return total
