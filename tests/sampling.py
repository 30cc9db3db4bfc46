"""Which of many like cases a run takes. The choice goes by a hash of the name, so a new case changes no other's.

S2SGRAD_TESTS=all takes every case, which needs about half an hour of one core. S2SGRAD_TESTS=few is for a second
version of Python: it takes the tests that turn on the version, and a fifth of the rest.
"""

import os
import zlib

LEVEL = os.environ.get("S2SGRAD_TESTS", "usual")
BY_VERSION = (
    "test_cli",
    "test_debug",
    "test_errors",
    "test_generated_code",
    "test_native_threads",
    "test_scope",
    "test_source",
)


def is_taken(name, one_in):
    return LEVEL == "all" or zlib.crc32(name.encode()) % one_in == 0


def is_run(test):
    return LEVEL != "few" or test.path.stem in BY_VERSION or zlib.adler32(test.nodeid.encode()) % 5 == 0
