"""LLVM's IR as text: values, blocks and arithmetic."""
