"""`GradientTape`, `Variable` and `Module` at compile time: their handlers, and the pass that lowers a tape to sweeps."""
