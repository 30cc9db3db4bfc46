"""Teach Numba to type a call of a derivative, and to write its code. Only this module imports Numba itself."""

from __future__ import annotations

import functools
import importlib
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from s2sgrad.backends.numba.emit.values import GridKind
from s2sgrad.backends.numba.njit.plans import Entry, Expected, Leaf, NotCompilable, Plan, conformed, entry_for
from s2sgrad.backends.numba.runtime.failures import FAILURES, MESSAGES, Deoptimize
from s2sgrad.backends.numba.runtime.forms import LARGEST_INPUT, Array, Cells, Form, Maybe, Number, Record
from s2sgrad.backends.numba.runtime.memory import HEAD, in_words


class _Package:
    """A module that is imported when it is first used, since an export also runs where Numba is missing."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(self._name), name)


_numba, _types, _utils = _Package("numba"), _Package("numba.core.types"), _Package("numba.core.cgutils")
_extending, _arrays = _Package("numba.extending"), _Package("numba.np.arrayobj")
OWN_CLASSES = {np.float64: float, np.int64: int, np.bool_: bool, np.complex128: complex}
"""Numba does not tell these apart, and takes them for Python's when it divides by zero."""

Planner = Callable[[tuple[Any, ...], dict[str, Any]], Plan]
"""Takes samples of the positional and the keyword arguments. It may raise `NotCompilable`."""


@functools.cache
def _type_class() -> Any:
    """A function that can also be an argument. Like Numba's own, it is all in its type."""
    cls = type("Derivative", (_types.Function,), {})
    _extending.register_model(cls)(_extending.models.OpaqueModel)
    _extending.unbox(cls)(lambda _, __, c: _extending.NativeValue(c.context.get_dummy_value()))
    return cls


def numba_type(function: Callable[..., Any], planner: Planner) -> Any:
    """The type of a derivative in Numba's code. `function` is what Python calls."""
    calls: dict[Any, _Call] = {}

    def generic(_: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        given = tuple(map(_types.unliteral, (*args, *keywords.values())))
        if (key := (given, tuple(keywords))) not in calls:
            calls[key] = _Call(function, planner, given, tuple(keywords))
        return calls[key].signature

    def get_impl_key(_: Any, signature: Any) -> _Call:
        return next(call for call in calls.values() if call.signature.pysig is signature.pysig)

    members = {"key": function, "generic": generic, "get_impl_key": get_impl_key}
    return _type_class()(type("Template", (_numba.core.typing.templates.AbstractTemplate,), members))


def _sample_of(type: Any) -> Any:
    if isinstance(type, _types.Optional):
        return _sample_of(type.type)
    if isinstance(type, _types.Array):
        sample = np.ones((2,) * (type.ndim + 1), _numba.np.numpy_support.as_dtype(type.dtype))[..., 0]
        sample = sample.copy() if type.layout == "C" else sample
        sample.flags.writeable = type.mutable
        return sample
    if isinstance(type, (_types.Number, _types.Boolean)):
        cls = _numba.np.numpy_support.as_dtype(type).type
        return OWN_CLASSES.get(cls, cls)(1)
    if isinstance(type, _types.BaseTuple):
        return tuple.__new__(getattr(type, "instance_class", tuple), map(_sample_of, type))
    if isinstance(type, _types.NoneType):
        return None
    raise NotCompilable(f"a derivative in Numba's code takes numbers, arrays and tuples of those, and not {type}")


def _type_of(form: Form) -> Any:
    if isinstance(form, Record):
        return _types.BaseTuple.from_types(list(map(_type_of, form.items)), form.cls)
    if isinstance(form, Maybe):
        return _type_of(form.form) if isinstance(form, Expected) else _types.Optional(_type_of(form.form))
    if isinstance(form, (Array, Cells)):
        rank = form.rank if isinstance(form, Array) else len(form.shape)
        return _types.Array(_numba.from_dtype(np.dtype(form.dtype)), rank, "C")
    return _numba.from_dtype(np.dtype(form.storage)) if isinstance(form, Number) else _types.none


class _Call:
    """The calls with one set of types. It lives as long as their code, which holds its address."""

    def __init__(self, function: Any, planner: Planner, given: tuple[Any, ...], keywords: tuple[str, ...]) -> None:
        self._function, self._keywords, self._count = function, keywords, len(given) - len(keywords)
        try:
            samples = tuple(map(_sample_of, given))
            self.plan = planner(samples[: self._count], dict(zip(keywords, samples[self._count :], strict=True)))
        except NotCompilable as error:
            raise _numba.core.errors.TypingError(str(error)) from None
        self.entry = entry_for(self.plan, samples)
        kind, names = inspect.Parameter.POSITIONAL_OR_KEYWORD, (*(f"_{n}" for n in range(self._count)), *keywords)
        present = (each.type if isinstance(each, _types.Optional) else each for each in given)
        signature = _type_of(self.plan.result)(*present)
        self.signature = signature.replace(pysig=inspect.Signature([inspect.Parameter(name, kind) for name in names]))
        _numba.core.imputils.lower_builtin(self, *signature.args)(lambda *parts: _Writer(self, *parts).run())

    def __call__(self, *args: Any) -> Any:
        """Python's part, for the calls that the kernel leaves to it."""
        result = self._function(*args[: self._count], **dict(zip(self._keywords, args[self._count :], strict=True)))
        return conformed(self.plan.result, result)


class _Writer:
    """Writes one call, with Numba's own builder."""

    def __init__(self, call: _Call, context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> None:
        self.call, self.context, self.builder, self.signature, self.args = call, context, builder, signature, args
        self.word = context.get_value_type(_types.int64)
        self.fits = _utils.true_bit
        """Whether the kernel can take these arguments."""
        self.is_whole = _utils.true_bit
        """Whether the result has all that is `Expected`."""
        self.arrays: list[tuple[Any, Any]] = []

    def run(self) -> Any:
        builder, entry = self.builder, self.call.entry
        result = _utils.alloca_once(builder, self.context.get_value_type(self.signature.return_type), zfill=True)
        status = _utils.alloca_once_value(builder, self.word(FAILURES.index(Deoptimize)))
        if entry is not None:
            self._run_kernel(entry, result, status)
        with builder.if_then(builder.icmp_signed("!=", builder.load(status), self.word(0)), likely=False):
            builder.store(self._ask_python(), result)
        return _numba.core.imputils.impl_ret_new_ref(
            self.context, builder, self.signature.return_type, builder.load(result)
        )

    def _run_kernel(self, entry: Entry, result: Any, status: Any) -> None:
        builder, plan = self.builder, self.call.plan
        mailbox = _utils.alloca_once(builder, self.word, size=entry.words + 1)
        words = (builder.gep(mailbox, [self.word(position)]) for position in itertools.count(HEAD))
        for value in (each for part in entry.parts for each in self._words_of(*part)):
            builder.store(builder.bitcast(value, self.word), next(words))
        self._check_arrays()
        with builder.if_then(self.fits, likely=True):
            kind = _utils.ir.FunctionType(self.word, [self.word] * 3).as_pointer()
            function, start = builder.inttoptr(self._address(entry.address), kind), builder.ptrtoint(mailbox, self.word)
            builder.store(given := builder.call(function, [start, self.word(0), self.word(0)]), status)
            with builder.if_then(builder.icmp_signed("==", given, self.word(0)), likely=True):
                results = (builder.load(builder.gep(mailbox, [self.word(n)])) for n in itertools.count(HEAD))
                builder.store(value := self._result(plan.result, results), result)
                with builder.if_then(builder.not_(self.is_whole), likely=False):
                    self.context.nrt.decref(builder, self.signature.return_type, value)
                    builder.store(self.word(FAILURES.index(Deoptimize)), status)
            builder.call(function, [start, self.word(1), self.word(0)])
            has_written = plan.kernel is not None and plan.kernel.convention.written  # so Python cannot start again
            for number, failure in enumerate(FAILURES if has_written else ()):
                if failure not in (None, Deoptimize):
                    with builder.if_then(builder.icmp_signed("==", given, self.word(number)), likely=False):
                        self.context.call_conv.return_user_exc(builder, failure, (MESSAGES.get(failure or object, ""),))

    # The arguments

    def _address(self, address: int) -> Any:
        """Numba then knows not to keep the code on disk."""
        return self.builder.ptrtoint(self.context.add_dynamic_addr(self.builder, address, "s2sgrad"), self.word)

    def _require(self, relation: str, first: Any, second: int) -> None:
        self.fits = self.builder.and_(self.fits, self.builder.icmp_signed(relation, first, self.word(second)))

    def _leaf(self, path: Sequence[int]) -> tuple[Any, Any]:
        type, value = self.signature.args[path[0]], self.args[path[0]]
        for position in path[1:]:
            type, value = type[position], self.builder.extract_value(value, position)
        if isinstance(type, _types.Optional):
            return type.type, self.context.cast(self.builder, value, type, type.type)
        return type, value

    def _words_of(self, part: Any, kind: Any) -> Iterator[Any]:
        context, builder = self.context, self.builder
        if isinstance(kind, GridKind):
            yield from self._words_of_array(part, np.dtype(kind.dtype).itemsize)
            return
        wide = _numba.from_dtype(np.dtype(in_words(kind)))
        if isinstance(part, Leaf):
            type, value = self._leaf(part.path)
            value = context.cast(builder, value, type, wide)
        else:
            value = context.get_constant_generic(builder, wide, in_words(kind)(part).item())
        if wide == _types.int64:
            self._require("<=", value, LARGEST_INPUT)
            self._require(">=", value, -LARGEST_INPUT)
        yield from _utils.unpack_tuple(builder, value, 2) if wide == _types.complex128 else [value]

    def _words_of_array(self, part: Any, width: int) -> Iterator[Any]:
        context, builder = self.context, self.builder
        if isinstance(part, Leaf):
            type, value = self._leaf(part.path)
            array = context.make_array(type)(context, builder, value)
            start, size = builder.ptrtoint(array.data, self.word), array.nitems
            shape, strides = (_utils.unpack_tuple(builder, each, type.ndim) for each in (array.shape, array.strides))
        else:
            start, size = self._address(part.ctypes.data), self.word(part.size)
            shape, strides = list(map(self.word, part.shape)), list(map(self.word, part.strides))
        self._require("<=", size, LARGEST_INPUT)
        for stride in strides:
            self._require("==", builder.srem(stride, self.word(width)), 0)
        low, high = start, builder.add(start, self.word(width))
        for length, stride in zip(shape, strides, strict=True):
            reach = builder.mul(builder.sub(length, self.word(1)), stride)
            is_backwards = builder.icmp_signed("<", reach, self.word(0))
            low = builder.add(low, builder.select(is_backwards, reach, self.word(0)))
            high = builder.add(high, builder.select(is_backwards, self.word(0), reach))
        self.arrays.append((low, high))
        yield from (start, *shape, *(builder.sdiv(stride, self.word(width)) for stride in strides))

    def _check_arrays(self) -> None:
        builder, plan = self.builder, self.call.plan
        for path, axes in plan.extents:
            type, value = self._leaf(path)
            shape = self.context.make_array(type)(self.context, builder, value).shape
            for axis, (least, is_exact) in enumerate(axes):
                self._require("==" if is_exact else ">=", builder.extract_value(shape, axis), least)
        for (low, high), (least, most) in itertools.combinations(self.arrays if plan.are_apart else (), 2):
            are_apart = builder.or_(builder.icmp_signed("<=", high, least), builder.icmp_signed("<=", most, low))
            self.fits = builder.and_(self.fits, are_apart)

    # The result

    def _result(self, form: Form, words: Iterator[Any]) -> Any:
        context, builder, type = self.context, self.builder, _type_of(form)
        if isinstance(form, Record):
            return context.make_tuple(builder, type, [self._result(item, words) for item in form.items])
        if isinstance(form, Maybe):
            is_present = builder.icmp_signed("!=", next(words), self.word(0))
            made = _utils.alloca_once(builder, context.get_value_type(type), zfill=True)
            with builder.if_then(is_present):
                value = self._result(form.form, words)
                builder.store(context.cast(builder, value, _type_of(form.form), type), made)
            self.is_whole = builder.and_(self.is_whole, is_present) if isinstance(form, Expected) else self.is_whole
            return builder.load(made)
        if isinstance(form, Number):
            number = self._number(form.storage, words)
            list(itertools.islice(words, form.is_tagged))
            return number
        if isinstance(form, Cells):
            array = _arrays._empty_nd_impl(context, builder, type, list(map(self.word, form.shape)))
            for position in range(len(form.parts)):
                cell = builder.gep(array.data, [self.word(position)])
                context.pack_value(builder, type.dtype, self._number(form.dtype, words), cell)
            return array._getvalue()
        return self._copy(type, words) if isinstance(form, Array) else context.get_dummy_value()

    def _number(self, cls: type, words: Iterator[Any]) -> Any:
        context, builder = self.context, self.builder
        wide = _numba.from_dtype(np.dtype(in_words(cls)))
        if wide == _types.complex128:
            number = context.make_complex(builder, wide)
            number.real, number.imag = (self._number(np.float64, words) for _ in range(2))
            value = number._getvalue()
        else:
            value = builder.bitcast(next(words), context.get_value_type(wide))
        return context.cast(builder, value, wide, _numba.from_dtype(np.dtype(cls)))

    def _copy(self, type: Any, words: Iterator[Any]) -> Any:
        """An array of Numba's own, with the elements of a grid."""
        context, builder = self.context, self.builder
        start, *axes = itertools.islice(words, 1 + 2 * type.ndim)
        shape, steps = axes[: type.ndim], axes[type.ndim :]
        array = _arrays._empty_nd_impl(context, builder, type, shape)
        source = builder.inttoptr(start, array.data.type)
        with _utils.loop_nest(builder, shape, self.word) as indices:
            offset = position = self.word(0)
            for index, length, step in zip(indices, shape, steps, strict=True):
                offset = builder.add(offset, builder.mul(index, step))
                position = builder.add(builder.mul(position, length), index)
            builder.store(builder.load(builder.gep(source, [offset])), builder.gep(array.data, [position]))
        return array._getvalue()

    def _ask_python(self) -> Any:
        context, builder, signature = self.context, self.builder, self.signature
        python, manager = context.get_python_api(builder), context.get_env_manager(builder)
        state, objects = python.gil_ensure(), []
        for type, value in zip(signature.args, self.args, strict=True):
            context.nrt.incref(builder, type, value)
            objects.append(python.from_native_value(type, value, manager))
        given = python.call_function_objargs(builder.inttoptr(self._address(id(self.call)), python.pyobj), objects)
        for each in objects:
            python.decref(each)
        with builder.if_then(_utils.is_null(builder, given), likely=False):
            python.gil_release(state)
            context.call_conv.return_exc(builder)
        result = python.to_native_value(signature.return_type, given).value
        python.decref(given)
        python.gil_release(state)
        return result
