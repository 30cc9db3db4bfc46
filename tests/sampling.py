"""Which of many like cases a run takes. The choice goes by a hash of the name, so a new case changes no other's.

S2SGRAD_TESTS=all takes every case, which needs about half an hour of one core. S2SGRAD_TESTS=few takes a quarter of the
usual share, for a second version of Python.
"""

import os
import zlib

LEVEL = os.environ.get("S2SGRAD_TESTS", "usual")


def is_taken(name, one_in):
    return LEVEL == "all" or zlib.crc32(name.encode()) % (one_in * (4 if LEVEL == "few" else 1)) == 0
