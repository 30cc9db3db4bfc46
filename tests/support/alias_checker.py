"""Compare what an entry of the registry says of memory with what its op does: views, writes, and what a rule keeps."""

import copy
import warnings

import numpy as np

from s2sgrad.errors import Refusal
from s2sgrad.rules.registry import Composite, NonDifferentiable, Primitive, View
from s2sgrad.rules.samples import Draw
from support import rule_checker as checker
from support.data_checker import drawn, replaced
from support.rule_checker import Trial, finite_leaves, leaves

FORMS = {
    "as drawn": lambda a: a,
    "by columns": np.asfortranarray,
    "with gaps": lambda a: np.repeat(a, 2, -1)[..., ::2] if a.ndim else a,
    "of one element": lambda a: a[(*[slice(1)] * a.ndim, ...)].copy(),
    "of no axes": lambda a: np.array(a.flat[0]),
    "as a vector": lambda a: a.flatten(),
    "real": lambda a: a.real.copy(),
    **{
        dtype.__name__: lambda a, dtype=dtype: (a if np.dtype(dtype).kind == "c" else a.real).astype(dtype)
        for dtype in (np.float16, np.float32, np.longdouble, np.complex64, np.complex128, np.clongdouble, np.int64)
    },
}
"""The layouts and dtypes for which an op may find that it has nothing to do, and hand back its argument."""


def observe(op, sample, form):
    """The pairs of a result and an argument that share memory, and the arguments that change, as positions of leaves.

    `None` if the op does not take the arguments in this form.
    """
    given = replaced(sample, lambda _, leaf: form(np.asarray(drawn(leaf))) if isinstance(leaf, Draw) else leaf)
    given = replaced(given, lambda _, leaf: leaf.copy("K") if _is_shared_constant(leaf, sample) else leaf)
    arrays = {n: leaf for n, leaf in enumerate(leaves([given.args, given.kwargs])) if isinstance(leaf, np.ndarray)}
    before = copy.deepcopy(arrays)
    np.random.seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            results = leaves(checker.run(op, given.args, given.kwargs))
        except (Exception, Refusal):  # it is plain execution, so any error is the op's own
            return None
    shared = {
        (m, n)
        for m, result in enumerate(results)
        for n, array in arrays.items()
        if isinstance(result, np.ndarray) and np.shares_memory(result, array)
    }
    return shared, {n for n, array in arrays.items() if not np.array_equal(array, before[n], equal_nan=True)}


def _is_shared_constant(leaf, sample):
    return isinstance(leaf, np.ndarray) and any(leaf is each for each in leaves([sample.args, sample.kwargs]))


def undeclared(entry, sample, form):
    """How the op differs from its entry, in words; `None` if it does not. Nothing is compiled."""
    if (seen := observe(entry.op, sample, form)) is None:
        return None
    shared, changed = seen
    if isinstance(entry, Composite):
        if changed and entry.typed:
            return f"changes {changed}, but is taken for pure on constants"
        defined = observe(entry.definition, sample, form)
        return None if defined in (None, seen) else f"shares and changes {seen}, but its definition {defined}"
    view = entry.view if isinstance(entry, Primitive) else View.NEVER
    allowed = (
        shared if isinstance(entry, NonDifferentiable) and entry.shares else set() if view is View.NEVER else {(0, 0)}
    )
    if isinstance(entry, Primitive) and entry.linear and "axes" in entry.signature.parameters:
        allowed |= {(0, 0)} if form is FORMS["of no axes"] else set()  # the compiler knows that of every transform
    if changed or not shared <= allowed:
        return f"shares {shared} and changes {changed}"
    is_array = np.ndim(form(np.asarray(drawn(sample.args[0])))) > 0 if view is View.ALWAYS else False
    return "is no view" if is_array and not shared else None


class Overwriting(Trial):
    """A trial that overwrites each array and list among the arguments and results as soon as the op has returned."""

    def __init__(self, op, sample):
        self._spoilers = []
        super().__init__(op, sample)
        floats = finite_leaves(self.value)
        kept = "".join(f"result{path} * 1, " for path, _ in floats)
        writable = [path for path, leaf in floats if isinstance(leaf, np.ndarray) and leaf.flags.writeable]
        self._spoilers += [f"result{path}[...] = 0.25" for path in writable if sample.after is None]
        self._lines += [f"result = {self._target}", f"kept = ({kept})", *self._spoilers]
        self.function = self._function("kept")
        self.value = self.function(*self.fresh())

    def _spell(self, value):
        text = super()._spell(value)
        array = self.points[-1] if isinstance(value, Draw) else value
        if isinstance(array, np.ndarray) and array.dtype.kind in "biufc":
            return self._named(f"{text}.copy()", "[...] = 0.75" if array.dtype.kind in "fc" else "[...] = 0")
        if type(value) is list and value:
            return self._named(text, "[0] = 0")
        return text

    def _named(self, text, overwrite):
        name = f"b{len(self._spoilers)}"
        self._lines.append(f"{name} = {text}")
        self._spoilers.append(name + overwrite)
        return name

    @property
    def overwrites(self):
        return bool(self._spoilers and self.value)
