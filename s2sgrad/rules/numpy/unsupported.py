"""The parts of NumPy that take floats and are left without a rule on purpose."""

from __future__ import annotations

import numpy as np

from s2sgrad.ir.syntax import Attribute, Method
from s2sgrad.rules.define import refused

refused(
    *(np.frombuffer, np.from_dlpack, np.ndarray),
    *map(Method, ["tobytes", "dumps", "byteswap", "getfield", "setfield"]),
    *map(Attribute, ["data", "ctypes", "base"]),
    because="It works on raw memory, where no gradient can follow a number. Use `copy`, `astype` or an index.",
)
refused(
    *(np.matrix, np.asmatrix, np.bmat),
    because="A `matrix` changes what `*` and `**` mean. Use plain arrays, with `@` and `np.block`.",
)
refused(
    *(np.recarray, np.record, np.void, np.object_, np.frompyfunc),
    because="Only arrays of numbers have gradients, not those of records or objects. Use a dict or a list of arrays.",
)
refused(
    *(np.nditer, np.nested_iters, np.broadcast),
    because="It reads and writes through hidden buffers. Loop over `np.ndindex`, `.flat` or `np.broadcast_arrays`.",
)
refused(Method("resize"), because="It moves the memory of an array in place. Use `np.resize` or `np.pad`.")
