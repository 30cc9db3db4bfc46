"""What `releases/store.py` pickles and exports. Stored files name these objects, so none may be renamed or changed."""

import numpy as np

import s2sgrad

X = np.array([0.5, -1.0, 2.0])


def cubes(x, scale=2.0):
    total = 0.0
    for each in x:
        total += scale * each**3
    return total


def with_aux(x, unused):
    return np.sum(x * x), "aux"


@s2sgrad.grad
def decorated(x):
    return np.sum(np.sin(x))


class Line(s2sgrad.Module):
    def __init__(self):
        super().__init__(name="line")
        self.slope = s2sgrad.Variable(X, name="slope")
        self.offsets = [s2sgrad.Variable(np.float32(0.25), trainable=False)]

    def __call__(self, x):
        return np.sum(self.slope * x) + self.offsets[0]


def step(line, x):
    with s2sgrad.GradientTape() as tape:
        y = line(x)
    return tape.gradient(y, line.slope)
