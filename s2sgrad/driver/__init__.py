"""From a call of a derivative to the code that serves it.

A `Derivative` holds a `Strategy`, which picks the `Compiler` for the call: most transforms have only one, while a
Jacobian has one for each mode. The compiler makes a `Request` for each form of call, and keeps its `Variants`. Those
try the guard of each specialisation on the arguments. If none fits, `pipeline.compile_derivative` runs the `stages`.
"""
