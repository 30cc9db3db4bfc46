"""Teach Numba the `runtime.instructions`, by writing each one in LLVM's IR."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, lower_cast, make_attribute_wrapper, models, register_model

from s2sgrad.backends.numba.runtime import instructions

WORD = ir.IntType(64)
_MESSAGES = {
    IndexError: "index is out of bounds",
    ValueError: "math domain error",
    OverflowError: "math range error",
    ZeroDivisionError: "division by zero",
}


class Grid(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, rank: int, *, has_rows: bool) -> None:
        """`has_rows`: the last stride is 1. A loop that another thread runs could not tell so from the value."""
        self.dtype, self.rank, self.has_rows = dtype, rank, has_rows
        super().__init__(f"grid({dtype}, {rank}, {has_rows})")

    def unify(self, context: Any, other: Any) -> Grid | None:
        is_alike = isinstance(other, Grid) and (other.dtype, other.rank) == (self.dtype, self.rank)
        return Grid(self.dtype, self.rank, has_rows=self.has_rows and other.has_rows) if is_alike else None


class Lanes(types.SimpleIteratorType):  # type: ignore[misc]
    def __init__(self, name: str = "lanes") -> None:
        super().__init__(name, types.int64)


@register_model(Grid)
class _GridModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, grid: Grid) -> None:
        axes = types.UniTuple(types.int64, grid.rank)
        super().__init__(manager, grid, [("data", types.CPointer(grid.dtype)), ("shape", axes), ("strides", axes)])


@register_model(Lanes)
class LanesModel(models.StructModel):  # type: ignore[misc]
    further: Sequence[tuple[str, Any]] = ()

    def __init__(self, manager: Any, lanes: Lanes) -> None:
        own = ("next", types.EphemeralPointer(types.int64)), ("stop", types.int64)
        super().__init__(manager, lanes, [*own, *self.further])


make_attribute_wrapper(Grid, "shape", "shape")
make_attribute_wrapper(Grid, "strides", "strides")


class Distinct(ir.MDValue):  # type: ignore[misc]
    """Metadata with an identity of its own, which llvmlite cannot spell."""

    __hash__, __eq__ = object.__hash__, object.__eq__

    def __init__(self, module: Any) -> None:
        super().__init__(module, (), name=str(len(module.metadata)))

    def descr(self, text: list[str]) -> None:
        text.append("distinct ")
        super().descr(text)


def grid_accesses(module: Any) -> Distinct:
    """The mark on each load and store of a grid or a tape, by which a loop over `lanes` declares them independent."""
    marks = (node for node in module.metadata if isinstance(node, Distinct) and not node.operands)
    return next(marks, None) or Distinct(module)


def word(number: int) -> Any:
    return ir.Constant(WORD, number)


class Call:
    """An instruction while it is written."""

    def __init__(self, context: Any, builder: Any, signature: Any) -> None:
        self.context, self.b, self.types, self.result = context, builder, signature.args, signature.return_type

    def items(self, values: Any) -> list[Any]:
        return list(cgutils.unpack_tuple(self.b, values))

    def fail_unless(self, condition: Any, error: type[Exception]) -> None:
        with self.b.if_then(self.b.not_(condition), likely=False):
            self.context.call_conv.return_user_exc(self.b, error, (_MESSAGES.get(error, ""),))

    def pass_on_error(self, failed: Any) -> None:
        """Python has raised."""
        with self.b.if_then(failed, likely=False):
            self.context.call_conv.return_exc(self.b)

    def size_of(self, dtype: Any) -> int:
        return int(self.context.get_abi_sizeof(self.context.get_data_type(dtype)))

    def make_grid(self, start: Any, shape: Sequence[Any], strides: Sequence[Any] | None = None) -> Any:
        if strides is None:
            strides = [word(1)][: len(shape)]
            for length in shape[:0:-1]:
                strides = [self.b.mul(strides[0], length), *strides]
        made = self.context.get_value_type(self.result)(None)
        convert = self.b.inttoptr if start.type == WORD else self.b.bitcast
        made = self.b.insert_value(made, convert(start, made.type.elements[0]), 0)
        for field, numbers in ((1, shape), (2, strides)):
            for axis, number in enumerate(numbers):
                made = self.b.insert_value(made, number, [field, axis])
        return made

    def address(self, grid: Any) -> Any:
        return self.b.ptrtoint(self.b.extract_value(grid, 0), WORD)

    def load(self, type: Any, pointer: Any) -> Any:
        loaded = self.b.load(pointer)
        loaded.set_metadata("llvm.access.group", grid_accesses(self.b.module))
        return self.context.data_model_manager[type].from_data(self.b, loaded)

    def store(self, type: Any, number: Any, pointer: Any) -> None:
        stored = self.b.store(self.context.data_model_manager[type].as_data(self.b, number), pointer)
        stored.set_metadata("llvm.access.group", grid_accesses(self.b.module))

    def element(self, grid: Any, index: Any) -> Any:
        offset = word(0)
        for axis, position in enumerate([index] if index.type == WORD else self.items(index)):
            is_row = self.types[0].has_rows and axis == self.types[0].rank - 1
            step = position if is_row else self.b.mul(position, self.b.extract_value(grid, [2, axis]), flags=["nsw"])
            offset = self.b.add(offset, step, flags=["nsw"])
        return self.b.gep(self.b.extract_value(grid, 0), [offset], inbounds=True)


def instruction(function: Any, result: Any) -> Callable[[Callable[..., Any]], None]:
    """`result` is a type, or finds one from the types of the arguments."""

    class Template(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, args: Sequence[Any], kwargs: Any) -> Any:
            args = [types.unliteral(arg) for arg in args]
            return (result if isinstance(result, types.Type) else result(*args))(*args)

    def register(write: Callable[..., Any]) -> None:
        def lower(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
            given = write(Call(context, builder, signature), *args)
            return context.get_dummy_value() if given is None else given

        infer_global(function, types.Function(Template))  # as a decorator, it would look `function` up in sys.modules
        lower_builtin(function, types.VarArg(types.Any))(lower)

    return register


def larger(b: Any, x: Any, y: Any) -> Any:
    return b.select(b.icmp_signed(">", x, y), x, y)


# Grids


class _Indexing(AbstractTemplate):  # type: ignore[misc]
    def generic(self, args: Sequence[Any], kwargs: Any) -> Any:
        grid, index, *new = args
        if not isinstance(grid, Grid):
            return None
        index = types.int64 if isinstance(index, types.Integer) else types.UniTuple(types.int64, grid.rank)
        index = index if grid.rank else types.Tuple(())
        return types.none(grid, index, grid.dtype) if new else grid.dtype(grid, index)


for _function in (operator.getitem, operator.setitem):
    infer_global(_function)(type("Indexing", (_Indexing,), {}))


@lower_builtin(operator.getitem, Grid, types.Any)  # type: ignore[untyped-decorator]
def _load(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    c = Call(context, builder, signature)
    return c.load(c.result, c.element(*args))


@lower_builtin(operator.setitem, Grid, types.Any, types.Any)  # type: ignore[untyped-decorator]
def _store(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    c = Call(context, builder, signature)
    c.store(c.types[2], args[2], c.element(*args[:2]))
    return context.get_dummy_value()


@lower_cast(Grid, Grid)  # type: ignore[untyped-decorator]
def _widened(context: Any, builder: Any, own: Grid, wanted: Grid, grid: Any) -> Any:
    assert own.has_rows or not wanted.has_rows
    return grid


def shaped(_: Any, dtype: Any, shape: Any, *strides: Any) -> Grid:
    return Grid(dtype.instance_type, len(shape), has_rows=not strides)


def _window_type(whole: Grid, _: Any, shape: Any, *strides: Any) -> Grid:
    has_rows = not strides or (whole.has_rows and len(strides[0]) < len(shape))
    return Grid(whole.dtype, len(shape), has_rows=has_rows)


@instruction(instructions.grid, lambda array, *_: Grid(array.dtype, array.ndim, has_rows=array.layout == "C"))
def _grid(c: Call, given: Any, present: Any = cgutils.true_bit) -> Any:
    array = c.context.make_array(c.types[0])(c.context, c.b, given)
    shape = [c.b.select(present, length, word(instructions.MISSING)) for length in c.items(array.shape)]
    strides = [c.b.sdiv(stride, word(c.size_of(c.result.dtype))) for stride in c.items(array.strides)]
    return c.make_grid(array.data, shape, None if c.types[0].layout == "C" else strides)


@instruction(instructions.grid_at, shaped)
def _grid_at(c: Call, start: Any, _: Any, *axes: Any) -> Any:
    return c.make_grid(start, *map(c.items, axes))


@instruction(instructions.window, _window_type)
def _window(c: Call, whole: Any, offset: Any, *given: Any) -> Any:
    shape, *strides = map(c.items, given)
    if strides and len(strides[0]) < len(shape):
        strides[0].append(c.b.extract_value(whole, [2, c.types[0].rank - 1]))
    return c.make_grid(c.b.gep(c.b.extract_value(whole, 0), [offset]), shape, *strides)


instruction(instructions.address, types.int64)(Call.address)


def described(b: Any, grid: Any) -> list[Any]:
    """How Python is told of a grid: its address, then its lengths, then its strides."""
    axes = [number for field in (1, 2) for number in cgutils.unpack_tuple(b, b.extract_value(grid, field))]
    return [b.ptrtoint(b.extract_value(grid, 0), WORD), *axes]


@instruction(instructions.described, lambda grid: types.UniTuple(types.int64, 1 + 2 * grid.rank))
def _describe(c: Call, grid: Any) -> Any:
    return cgutils.pack_array(c.b, described(c.b, grid))


# Checks and choices


@instruction(instructions.require, types.none)
def _require(c: Call, condition: Any, _: Any) -> None:
    c.fail_unless(condition, c.types[1].exc_class)


@instruction(instructions.check_index, types.none)
def _check_index(c: Call, index: Any, length: Any) -> None:
    c.fail_unless(c.b.icmp_unsigned("<", index, length), IndexError)


def _from_front(b: Any, index: Any, length: Any) -> Any:
    return b.select(b.icmp_signed("<", index, word(0)), b.add(index, length), index)


@instruction(instructions.wrapped, types.int64)
def _wrapped(c: Call, index: Any, length: Any, *error: Any) -> Any:
    position = _from_front(c.b, index, length)
    c.fail_unless(c.b.icmp_unsigned("<", position, length), c.types[2].exc_class if error else IndexError)
    return position


@instruction(instructions.clamped, types.int64)
def _clamped(c: Call, bound: Any, length: Any, least: Any) -> Any:
    position, most = larger(c.b, _from_front(c.b, bound, length), least), c.b.add(length, least)
    return c.b.select(c.b.icmp_signed("<", position, most), position, most)


@instruction(instructions.select, lambda _, chosen, __: chosen)
def _select(c: Call, condition: Any, chosen: Any, otherwise: Any) -> Any:
    return c.b.select(condition, chosen, c.context.cast(c.b, otherwise, c.types[2], c.result))


@instruction(instructions.zero_wins, lambda product, _: product)
def _zero_wins(c: Call, product: Any, d: Any) -> Any:
    lost = c.b.and_(c.b.fcmp_unordered("!=", product, product), c.b.fcmp_ordered("==", d, d.type(0)))
    return c.b.select(lost, product.type(0), product)


# Loops that may use vector instructions


instruction(instructions.seldom, types.none)(lambda _: None)


@instruction(instructions.summed, lambda total, _: total)
def _summed(c: Call, total: Any, term: Any) -> Any:
    return c.b.fadd(total, term, flags=["reassoc"])


@instruction(instructions.lanes, Lanes())
def _lanes(c: Call, *limits: Any) -> Any:
    lanes, (start, stop) = c.context.make_helper(c.b, c.result), (word(0), *limits)[-2:]
    lanes.next, lanes.stop = cgutils.alloca_once_value(c.b, start), stop
    return lanes._getvalue()


@lower_builtin("iternext", Lanes)  # type: ignore[untyped-decorator]
@iternext_impl(RefType.UNTRACKED)  # type: ignore[untyped-decorator]
def _next_lane(context: Any, builder: Any, signature: Any, args: Sequence[Any], result: Any) -> None:
    lanes = context.make_helper(builder, signature.args[0], args[0])
    position = builder.load(lanes.next)
    result.set_valid(builder.icmp_signed("<", position, lanes.stop))
    result.yield_(position)
    builder.store(builder.add(position, word(1), flags=["nsw"]), lanes.next)
