"""What kernels call. It exists only as machine code, and is of two kinds.

An *instruction* is a function that writes LLVM's IR. A *routine* is written in the same plain Python as a kernel, and
`codegen.translate` compiles it into each kernel that calls it. There, integers wrap and no arithmetic raises.
"""
