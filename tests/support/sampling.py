"""The tiers of the test suite. What a run leaves out shows as skipped.

S2SGRAD_TESTS          "quick" (the default) runs a share of the tests marked `sampled(one_in=n)`, and all others.
                       "all" runs every test. "few", for a second version of Python, runs the quick tests that turn on
                       the version and a fifth of the other quick ones.
S2SGRAD_TESTS_SEED     Any text. It chooses the shares, by a hash of each name, so a new case changes no other's.
S2SGRAD_TESTS_MINUTES  With "all": the quick tier comes first, and the rest follows in an order that the seed chooses,
                       until this time has passed. Tests of which the quick tier takes a large share come early.
"""

import hashlib
import math
import os
import time

import pytest

TIER = os.environ.get("S2SGRAD_TESTS", "quick")
SEED = os.environ.get("S2SGRAD_TESTS_SEED", "")
DEADLINE = time.monotonic() + 60 * float(os.environ.get("S2SGRAD_TESTS_MINUTES", math.inf))
BY_VERSION = (
    "test_builtins",
    "test_cli",
    "test_debug",
    "test_errors",
    "test_generated_code",
    "test_native_threads",
    "test_scope",
    "test_source",
)
if TIER not in ("quick", "all", "few"):
    raise pytest.UsageError(f'S2SGRAD_TESTS is "{TIER}"; use "quick", "all" or "few"')


def _lot(test, purpose):
    """A number between 0 and 1 that only the seed, the purpose and the test's name decide."""
    digest = hashlib.blake2b(f"{SEED} {purpose} {test.nodeid}".encode(), digest_size=8).digest()
    return int.from_bytes(digest) / 2**64


def _one_in(test):
    mark = test.get_closest_marker("sampled")
    return 1 if mark is None else mark.kwargs["one_in"]


def is_quick(test):
    return _lot(test, "quick") * _one_in(test) < 1


def choose(tests):
    """Mark the tests that this tier leaves out. Those that a deadline may cut go last."""
    if TIER == "all":
        if math.inf > DEADLINE:
            tests.sort(key=lambda test: 0 if is_quick(test) else _lot(test, "order") * min(_one_in(test), 10))
        return
    for test in tests:
        if not is_quick(test) or (TIER == "few" and test.path.stem not in BY_VERSION and _lot(test, "few") > 0.2):
            test.add_marker(pytest.mark.skip(reason="not in this tier: S2SGRAD_TESTS=all runs it"))


def skip_if_late(test):
    if time.monotonic() > DEADLINE and not is_quick(test):
        pytest.skip("S2SGRAD_TESTS_MINUTES have passed")
