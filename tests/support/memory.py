"""Measure the memory that a call allocates."""

import tracemalloc


def peak_bytes(function, *args):
    function(*args)
    tracemalloc.start()
    try:
        function(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
