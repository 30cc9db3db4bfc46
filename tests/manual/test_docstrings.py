"""Each public name has an example, and it runs."""

import doctest

import numpy as np
import pytest
from support.registry import restore_the_registry  # noqa: F401

import s2sgrad


@pytest.mark.parametrize("name", s2sgrad.__all__)
def test_example(name):
    names = {"np": np, "__name__": "example", **{each: getattr(s2sgrad, each) for each in s2sgrad.__all__}}
    example = doctest.DocTestParser().get_doctest(getattr(s2sgrad, name).__doc__, names, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted
    assert not failed
