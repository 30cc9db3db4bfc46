"""Why is my gradient None? Each cause, with the gradient, the same with zeros, and what `.explain` says."""

import numpy as np

import s2sgrad
from s2sgrad import GradientTape, Variable, grad, stop_gradient

X = np.array([1.5, -2.5])


# Plain derivatives


def never_used(x):
    return np.sum(X**2)


def rebound_before_use(x):
    x = np.ones(2)
    return np.sum(x**2)


def stopped(x):
    return np.sum(stop_gradient(x) ** 2)


def through_an_op_with_no_gradient(x):
    return np.sum(np.round(x) ** 2)


def through_an_integer(x):
    return np.sum(x.astype(int) ** 2.0)


def through_a_string(x):
    return len(f"{x[0]:.1f}") * 2.0


def in_the_branch_not_taken(x):
    if x[0] < 0:
        return np.sum(x**2)
    return 1.0


def in_an_empty_loop(x, steps):
    total = 0.0
    for _ in range(steps):
        total += np.sum(x**2)
    return total


# Tapes


@s2sgrad.function
def written_to_a_variable(x, mode):
    total = Variable(np.zeros(2))
    with GradientTape() as tape:
        total.assign_add(x)
        y = total**2
    return tape.gradient(y, x, unconnected_gradients=mode)


@s2sgrad.function
def variable_replaced_by_a_plain_value(x, mode):
    x = x + 1  # x.assign_add(1) would have kept the Variable
    with GradientTape() as tape:
        y = x**2
    return tape.gradient(y, x, unconnected_gradients=mode)


@s2sgrad.function
def square(x, mode):
    with GradientTape() as tape:
        y = x**2
    return tape.gradient(y, x, unconnected_gradients=mode)


@s2sgrad.function
def summed_after_the_block(x, mode):
    with GradientTape() as tape:
        y = x**2
    return tape.gradient(np.sum(y), x, unconnected_gradients=mode)


def report(title, gradient, with_zeros, explanation):
    (source,) = explanation.sources
    print(f"=== {title} [{source.cause}]")
    print(f'gradient: {gradient}; with unconnected_gradients="zero": {with_zeros}')
    print(str(explanation).rpartition("\n\n")[0], end="\n\n")  # without the last part, which is about loops


def main():
    for f in (
        never_used,
        rebound_before_use,
        stopped,
        through_an_op_with_no_gradient,
        through_an_integer,
        through_a_string,
        in_the_branch_not_taken,
    ):
        report(f.__name__.replace("_", " "), grad(f)(X), grad(f, unconnected_gradients="zero")(X), grad(f).explain(X))
    f = in_an_empty_loop
    report("in an empty loop", grad(f)(X, 0), grad(f, unconnected_gradients="zero")(X, 0), grad(f).explain(X, 0))

    for title, f, x in (
        ("written to a Variable", written_to_a_variable, Variable(X)),
        ("a Variable replaced by a plain value", variable_replaced_by_a_plain_value, Variable(X)),
        ("an array that is not watched", square, X),
        ("a Variable that is not trainable", square, Variable(X, trainable=False)),
        ("summed after the block", summed_after_the_block, Variable(X)),
    ):
        report(title, f(x, "none"), f(x, "zero"), f.explain(x, "none"))


if __name__ == "__main__":
    main()
