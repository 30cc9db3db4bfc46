import os
import tempfile

import pytest
from support import gaps, sampling

from s2sgrad.ir import passes
from s2sgrad.ir.verify import verify

passes.OBSERVERS.append(lambda step: verify(step.after, is_linked=step.is_linked))

# The tests, and the processes that they start, compile into a cache of their own, which is removed at exit.
_cache = tempfile.TemporaryDirectory(prefix="s2sgrad-tests-", ignore_cleanup_errors=True)
os.environ["S2SGRAD_CACHE"] = _cache.name


def pytest_collection_modifyitems(items):
    gaps.mark(items)
    sampling.choose(items)


def pytest_runtest_setup(item):
    sampling.skip_if_late(item)


@pytest.fixture(params=["numpy", "numba"])
def backend(request):
    return request.param


def pytest_configure():
    pytest.register_assert_rewrite("support.kernels")


def pytest_unconfigure():
    _cache.cleanup()


@pytest.fixture
def watch(monkeypatch):
    from support.kernels import Watch

    return Watch(monkeypatch)
