"""`GradientTape`, `Variable` and `Module` at compile time: their handlers, and the lowering of a tape to sweeps."""
