"""The fuzzer's programs against its oracle: in a tape, and by the name of a local. `.explain` must agree with them.

`S2SGRAD_FUZZ_PROGRAMS` and `S2SGRAD_FUZZ_SEED` run more, or others.
"""

import os
import random

import pytest

import s2sgrad
from fuzz import judge, oracle, topics
from fuzz.programs import write_program
from fuzz.shrinking import shrink
from s2sgrad import value_and_grad

FIRST, COUNT = int(os.environ.get("S2SGRAD_FUZZ_SEED", 0)), int(os.environ.get("S2SGRAD_FUZZ_PROGRAMS", 8))
TOPICS = (topics.CHECKPOINTS, topics.BUILTINS, topics.LAYOUTS, topics.ALIASES, topics.SURROUNDINGS)
"""With these, every argument but the last is a source."""
REFUSED_BY_DESIGN = ("a float that the block computed is asked for through", "the source `")


def with_a_tape(f, wrt, unconnected_gradients, backend):
    @s2sgrad.function(backend=backend)
    def taped(*args):
        sources = args[:-1]
        with s2sgrad.GradientTape() as tape:
            tape.watch(sources)
            value = f(*args)
        return value, tape.gradient(value, sources, unconnected_gradients=unconnected_gradients)

    def call(*args):
        before = judge.leaves(args)
        value, gradients = taped(*args)
        after = judge.leaves(args)
        if before.keys() != after.keys() or any(before[path] is not after[path] for path in before):
            pytest.skip("a tape is asked for what the containers hold afterwards")
        return value, dict(enumerate(gradients))

    return call


def by_a_local(f, wrt, **options):
    def renamed(*args):
        sources = args[:-1]
        return f(*sources, args[-1])

    def call(*args):
        value, gradients = derivative(*args)
        return value, dict(enumerate(gradients))

    derivative = value_and_grad(renamed, "sources", **options)
    return call


def explained(f, wrt, **options):
    def call(*args):
        sources = derivative.explain(*args).sources
        value, gradient = derivative(*args)
        for source, leaf in zip(sources, judge.leaves(gradient).values(), strict=True):
            has_zeros = options["unconnected_gradients"] == "zero"
            if source.connected == ("always" if leaf is None else "never") and not has_zeros:
                raise judge.Mismatch("explain", f"{source}, but the gradient is {leaf}")
        return value, gradient

    derivative = value_and_grad(f, wrt, **options)
    return call


@pytest.mark.parametrize("transform", [with_a_tape, by_a_local, explained])
@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_program(seed, transform, monkeypatch):
    monkeypatch.setattr(s2sgrad, "value_and_grad", transform)
    monkeypatch.setattr(judge, "LIMITS", (*judge.LIMITS, *REFUSED_BY_DESIGN))
    case = judge.Case(write_program(random.Random(seed), topics=TOPICS), seed, transform="value_and_grad")
    try:
        fault = judge.judge(case)
    except oracle.Unfit:
        pytest.skip("the program cannot be judged")
    if fault is not None:
        case, fault = shrink(case, fault)
        pytest.fail(f"{fault.kind}\n{case.text}\n{fault.detail}", pytrace=False)
