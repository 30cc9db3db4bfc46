"""Walk the containers and objects that programs take and return."""

import copy

import numpy as np

_OBJECTS = ("Box", "Flags")


def leaves(nest, path=()):
    if type(nest).__name__ in _OBJECTS:
        nest = vars(nest)
    if not isinstance(nest, (list, tuple, dict)):
        return {path: nest}
    items = nest.items() if isinstance(nest, dict) else enumerate(nest)
    return {where: leaf for key, item in items for where, leaf in leaves(item, (*path, key)).items()}


def nested(args, wrt, leaf, path=()):
    """Like the sources among `args`, with `leaf(path)` for each leaf."""
    if not path:
        return {n: nested(args[n], wrt, leaf, (n,)) for n in wrt}
    if type(args).__name__ == "Box":
        made = copy.copy(args)
        vars(made).update(nested(vars(args), wrt, leaf, path))
        return made
    if isinstance(args, dict):
        return {key: nested(item, wrt, leaf, (*path, key)) for key, item in args.items()}
    if isinstance(args, (list, tuple)):
        return type(args)(nested(item, wrt, leaf, (*path, n)) for n, item in enumerate(args))
    return leaf(path)


def inner_product(nest, others):
    return sum(
        np.sum(leaf * other) for leaf, other in zip(leaves(nest).values(), others, strict=True) if leaf is not None
    )


def spoil(nest):
    """Overwrite arrays that the caller owns. No later gradient may change with them."""
    for leaf in leaves(nest).values():
        if isinstance(leaf, np.ndarray) and leaf.flags.writeable:
            leaf.fill(np.nan if leaf.dtype.kind == "f" else 0)
