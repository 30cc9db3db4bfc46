"""The modules that put handlers in the table. Importing this one teaches the core all that it knows."""

from s2sgrad.specialize.differentiation import (
    checkpoints,
    custom_gradients,
    generated_code,
    implicit_solvers,
    inner_derivatives,
    mapping,
    squares,
    stop_gradient,
    vocabulary,
)
from s2sgrad.specialize.interop import (
    array_subclasses,
    callbacks,
    custom_rules,
    dense_matrices,
    float_subclasses,
    libraries,
    masked_arrays,
    model_words,
    numba,
    numba_ufuncs,
    pandas,
    solver_ops,
    sparse,
)
from s2sgrad.specialize.numpy import arrays, canonicalize, functions, masks, registered
from s2sgrad.specialize.python import (
    builtins,
    calls,
    carrying,
    cells,
    exceptions,
    folding,
    inherited,
    iterators,
    operators,
    reflection,
    subscripts,
    suites,
    syntactic,
)

EXTENSIONS = (
    *(builtins, calls, carrying, cells, exceptions, folding, inherited, iterators, operators, reflection),
    *(subscripts, suites, syntactic),
    *(arrays, canonicalize, functions, masks, registered),
    *(callbacks, custom_rules, dense_matrices, libraries, model_words, numba, pandas, solver_ops, sparse),
    *(array_subclasses, float_subclasses, masked_arrays, numba_ufuncs),
    *(checkpoints, custom_gradients, generated_code, implicit_solvers, inner_derivatives),
    *(mapping, squares, stop_gradient, vocabulary),
)
