"""From the text of a kernel to machine code, through Numba and LLVM, and the cache that keeps the result."""
