"""State that is trained: `Variable`, and the `Module` that gathers it."""

from __future__ import annotations

import collections
import itertools
import operator
import pickle
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, final

import numpy as np

from s2sgrad.runtime.provenance import plain

PICKLE_FORMAT = 1
_serials = itertools.count()


class _Listeners(threading.local):
    """The tapes that record in this thread. They are held weakly, since an exception may leave one entered."""

    tapes: tuple[weakref.ref[Any], ...] = ()


listeners = _Listeners()


@final
class Variable:
    """A number or an array that keeps its shape and dtype, and changes only by `assign`, `assign_add` and `assign_sub`.

    It stands for its value in NumPy's functions and in arithmetic.

    Parameters
    ----------
    value : float or array_like
        The first value, which is copied.
    trainable : bool
        Whether a tape watches it without being asked.
    name : str, optional
        A name for messages and reports.

    Examples
    --------
    >>> w = Variable([1.0, 2.0])
    >>> _ = w.assign_sub([0.5, 0.5])
    >>> w.numpy()
    array([0.5, 1.5])
    """

    __slots__ = ("__weakref__", "_anchor", "_serial", "_value", "name", "trainable")
    _value: Any

    def __init__(self, value: Any, trainable: bool = True, name: str | None = None) -> None:
        array = np.array(value._value if isinstance(value, Variable) else value)
        if array.dtype.kind not in "biufc":
            raise TypeError(f"a Variable holds a number or an array of numbers, not {value!r}")
        self._value = _sealed(array.astype(array.dtype.newbyteorder("="), copy=False))
        self._anchor = np.empty(self.shape, self.dtype)
        self._serial = next(_serials)
        self.trainable, self.name = bool(trainable), name

    def __init_subclass__(cls) -> None:
        raise TypeError("Variable cannot be subclassed; hold one in a Module instead")

    @property
    def shape(self) -> tuple[int, ...]:
        return self._value.shape  # type: ignore[no-any-return]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._value.dtype  # type: ignore[no-any-return]

    def numpy(self) -> Any:
        """A copy of the value: an array, or a NumPy scalar if it has no axes."""
        return value_of(self).copy()

    def assign(self, value: Any) -> Variable:
        """Replace the value. No gradient flows back through the write."""
        return self._replace(np.array(self._operand(value)))

    def assign_add(self, delta: Any) -> Variable:
        return self._replace(self._value + self._operand(delta))

    def assign_sub(self, delta: Any) -> Variable:
        return self._replace(self._value - self._operand(delta))

    def _operand(self, value: Any) -> Any:
        """Python's numbers and lists take this dtype if they are of its kind. NumPy's must have it."""
        value = value._value if isinstance(value, Variable) else value
        if value is None:
            raise ValueError("a Variable is given None; if that is a gradient, `.explain` tells why")
        array = np.asarray(value)
        has_dtype = isinstance(value, (np.ndarray, np.generic))
        if not np.can_cast(array.dtype, self.dtype, "equiv" if has_dtype else "same_kind"):
            raise ValueError(f"a Variable of {self.dtype} is given {array.dtype}; convert it with `.astype`")
        return array.astype(self.dtype, copy=False)

    def _replace(self, value: Any) -> Variable:
        """The old array is left as it was, so a backward sweep still finds the value that was read."""
        if value.shape != self.shape:
            raise ValueError(f"a Variable of shape {self.shape} is given a value of shape {value.shape}")
        self._value = _sealed(np.asarray(value))
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(value_of(self), dtype, copy=copy if self.shape else True)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        written = inputs[:1] if method == "at" else options.get("out", ())
        if any(isinstance(each, Variable) for each in written):
            refuse_write()
        return getattr(ufunc, method)(
            *map(value_of, inputs), **{name: value_of(each) for name, each in options.items()}
        )

    def __getattr__(self, name: str) -> Any:
        """The attributes and methods of the array, such as `T` and `sum`."""
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'Variable' object has no attribute {name!r}")
        return getattr(value_of(self), name)

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        refuse_write()

    def __len__(self) -> int:
        return len(self._value)

    def __format__(self, spec: str) -> str:
        return format(self._value, spec) if spec else repr(self)

    def __repr__(self) -> str:
        frozen = "" if self.trainable else ", trainable=False"
        named = "" if self.name is None else f", name={self.name!r}"
        return f"Variable({np.array2string(np.asarray(self._value), separator=', ')}{frozen}{named})"

    def __reduce__(self) -> Any:
        return restore_variable, (PICKLE_FORMAT, np.array(self._value), self.trainable, self.name)

    __hash__ = object.__hash__


def _sealed(array: Any) -> Any:
    array.flags.writeable = False
    return array if array.ndim else array[()]


def refuse_write(*args: Any) -> NoReturn:
    raise RuntimeError("a Variable is not written in place; use `assign`, `assign_add` or `assign_sub`")


def _on_values(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    return lambda *operands: function(*map(value_of, operands[::-1] if reflected else operands))


for _name in "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split():  # noqa: SIM905
    setattr(Variable, f"__{_name}__", _on_values(getattr(operator, f"__{_name}__")))
    setattr(Variable, f"__r{_name}__", _on_values(getattr(operator, f"__{_name}__"), reflected=True))
    setattr(Variable, f"__i{_name}__", refuse_write)
for _name in "lt le gt ge eq ne neg pos abs invert getitem index".split():  # noqa: SIM905
    setattr(Variable, f"__{_name}__", _on_values(getattr(operator, f"__{_name}__")))
for _function in (float, int, complex, bool, iter, round):
    setattr(Variable, f"__{_function.__name__}__", _on_values(_function))


def recording_tapes() -> list[Any]:
    return [tape for reference in listeners.tapes if (tape := reference()) is not None]


def anchor_of(leaf: Any) -> Any:
    """What stands for a leaf in a table of shadows.

    Each assignment gives a variable a new array, yet all its reads add to one gradient. So it also has an array that
    stays, whose elements are never touched: the shadow of that one is the variable's.
    """
    return leaf._anchor if isinstance(leaf, Variable) else leaf


def value_of(operand: Any) -> Any:
    """The value of a variable, or anything else as it is. No gradient follows this read, so the tapes are told."""
    if not isinstance(operand, Variable):
        return operand
    for tape in recording_tapes():
        tape.unseen[id(operand)] = operand
    return operand._value


def read(anchor: Any, variable: Variable) -> Any:
    """The value, for generated code that passes its adjoint on to the `anchor`."""
    if variable.trainable:
        for tape in recording_tapes():
            tape.accessed[id(variable)] = variable
    return variable._value


def frozen(variable: Variable) -> Variable:
    """Another variable with the same value, which no tape watches."""
    twin = object.__new__(Variable)
    twin._value, twin._anchor = variable._value, np.empty_like(variable._anchor)
    twin._serial, twin.trainable, twin.name = variable._serial, False, variable.name
    return twin


def in_order_of_creation(variables: Any) -> tuple[Variable, ...]:
    return tuple(sorted(variables, key=operator.attrgetter("_serial")))


@plain
class Module:
    """A base for layers and models. It finds the variables in its attributes, their containers and inner modules.

    Parameters
    ----------
    name : str, optional
        A name for the module.

    Examples
    --------
    >>> class Line(Module):
    ...     def __init__(self):
    ...         self.slope, self.offset = Variable(2.0), Variable(0.0, trainable=False)
    >>> len(Line().variables), len(Line().trainable_variables)
    (2, 1)
    """

    name: str | None = None

    def __init__(self, name: str | None = None) -> None:
        if name is not None:
            self.name = name

    @property
    def variables(self) -> tuple[Variable, ...]:
        """The variables, each once: the module's own by the sorted names of its attributes, and then those of its inner
        modules.
        """
        return tuple(_gather(self, {id(self)}))

    @property
    def trainable_variables(self) -> tuple[Variable, ...]:
        return tuple(variable for variable in _gather(self, {id(self)}) if variable.trainable)

    def __reduce_ex__(self, protocol: Any) -> Any:
        reduced = super().__reduce_ex__(max(protocol, 2))
        if isinstance(reduced, str):
            return reduced
        maker, args, *state = reduced
        return (restore_module, (PICKLE_FORMAT, maker, args), *state)


_HOLDERS = (Variable, Module, dict, list, tuple, collections.deque)


def _gather(module: Module, seen: set[int]) -> Iterator[Variable]:
    inner, pending = [], [vars(module)]
    while pending:
        value: Any = pending.pop()
        if isinstance(value, _HOLDERS) and id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, Variable):
                yield value
            elif isinstance(value, Module):
                inner.append(value)
            else:
                pending += reversed(_by_key(value) if isinstance(value, dict) else value)
    for each in inner:
        yield from _gather(each, seen)


def _by_key(table: dict[Any, Any]) -> list[Any]:
    try:
        return [table[key] for key in sorted(table)]
    except (TypeError, ValueError):  # keys that have no order keep the one that they came in
        return list(table.values())


# Pickles name these two functions, so their module, names and formats are kept for good.


def restore_variable(version: int, value: Any, trainable: bool, name: str | None) -> Variable:
    _require_known(version, "Variable")
    return Variable(value, trainable, name)


def restore_module(version: int, maker: Callable[..., Module], args: tuple[Any, ...]) -> Module:
    _require_known(version, "Module")
    return maker(*args)


def _require_known(version: int, what: str) -> None:
    if version > PICKLE_FORMAT:
        raise pickle.UnpicklingError(
            f"this {what} was pickled by a newer s2sgrad (format {version}); upgrade to open it"
        )
