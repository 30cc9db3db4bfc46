"""From the text of a kernel to machine code, through LLVM, and the cache that keeps the result."""
