"""The code of the `runtime.instructions` that get memory: pools, requests to Python, and tapes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from s2sgrad.backends.numba.codegen.intrinsics import WORD, Call, Grid, described, instruction, larger, shaped, word
from s2sgrad.backends.numba.runtime import instructions

POOL = types.CPointer(types.int64)
_TOP, _END, _START, _TAKEN, _PARENT, _FRAME, WORK_QUEUE = range(7)
"""The words of a pool: the free bytes of its latest slab and where that starts, who gives it more, and the work
queue.
"""
_ALIGNMENT = 32
_MOST_BYTES = 2.0**46


# Pools


def _take(c: Call, pool: Any, lengths: Sequence[Any], width: Any) -> Any:
    """The address of new bytes, for items of this width."""
    b, size = c.b, width
    estimate = b.sitofp(width, ir.DoubleType())
    for length in lengths:
        length = larger(b, length, word(0))
        size, estimate = b.mul(size, length), b.fmul(estimate, b.sitofp(length, estimate.type))
    if len(lengths) > 1:
        c.fail_unless(b.fcmp_ordered("<", estimate, estimate.type(_MOST_BYTES)), MemoryError)
    start = b.call(_taker(c.context, b.module), [pool, size])
    c.pass_on_error(b.icmp_unsigned("==", start, word(0)))
    return start


def field(b: Any, pool: Any, position: int) -> Any:
    return b.gep(pool, [word(position)])


def _new_pool(c: Call, words: dict[int, Any]) -> Any:
    pool = cgutils.alloca_once(c.b, WORD, size=WORK_QUEUE + 1)
    for position in range(WORK_QUEUE + 1):
        c.b.store(words.get(position, word(0)), field(c.b, pool, position))
    return pool


def _aligned(b: Any, number: Any) -> Any:
    return b.and_(b.add(number, word(_ALIGNMENT - 1)), word(-_ALIGNMENT))


def ask(context: Any, b: Any, memory: Any, numbers: Sequence[Any], array_type: Any) -> tuple[Any, Any]:
    """Call `Frame.answer`, which keeps the array that it gives alive. Gives that array, and whether it raised."""
    python = context.get_python_api(b)
    array = context.make_array(array_type)(context, b)

    def box(number: Any) -> Any:
        if not isinstance(number, list):
            return python.long_from_longlong(number) if number.type == WORD else python.float_from_double(number)
        items = python.tuple_new(len(number))
        for position, item in enumerate(number):
            python.tuple_setitem(items, position, box(item))
        return items

    state = python.gil_ensure()
    boxed = list(map(box, numbers))
    answer = python.call_method(b.inttoptr(b.load(field(b, memory, _FRAME)), python.pyobj), "answer", boxed)
    failed = cgutils.is_null(b, answer)
    with b.if_then(b.not_(failed)):
        python.numba_array_adaptor(answer, b.bitcast(array._getpointer(), python.voidptr))
    for each in (*boxed, answer):
        python.decref(each)
    python.gil_release(state)
    return array, failed


def _taker(context: Any, module: Any) -> Any:
    """The function that takes bytes from a pool. It gives 0 if Python raised."""
    if (take := module.globals.get("s2sgrad_take")) is not None:
        return take
    take = ir.Function(module, ir.FunctionType(WORD, [WORD.as_pointer(), WORD]), "s2sgrad_take")
    take.linkage = "internal"
    take.attributes.add("noinline")
    b, pool = ir.IRBuilder(take.append_basic_block()), take.args[0]
    top, end, start, taken, parent = (field(b, pool, n) for n in (_TOP, _END, _START, _TAKEN, _PARENT))
    size = _aligned(b, larger(b, take.args[1], word(1)))
    with b.if_then(b.icmp_signed(">", size, b.sub(b.load(end), b.load(top))), likely=False):
        with b.if_else(b.icmp_unsigned("==", b.load(parent), word(0))) as (outermost, inner):
            with outermost:
                array, failed = ask(context, b, pool, [word(0), size], types.uint8[::1])
                with b.if_then(failed):
                    b.ret(word(0))
                first = b.ptrtoint(array.data, WORD)
                b.store(_aligned(b, first), start)
                b.store(b.add(first, array.nitems), end)
            with inner:  # only the latest slab is used again, so each is twice the one before
                room = larger(b, size, b.mul(word(2), b.sub(b.load(end), b.load(start))))
                first = b.call(take, [b.inttoptr(b.load(parent), pool.type), room])
                with b.if_then(b.icmp_unsigned("==", first, word(0))):
                    b.ret(first)
                b.store(first, start)
                b.store(b.add(first, room), end)
        b.store(b.load(start), top)
    given = b.load(top)
    b.store(b.add(given, size), top)
    b.store(b.add(b.load(taken), size), taken)
    b.ret(given)
    return take


@instruction(instructions.open_memory, POOL)
def _open_memory(c: Call, frame: Any, given: Any) -> Any:
    block = c.context.make_array(c.types[1])(c.context, c.b, given)
    first = c.b.ptrtoint(block.data, WORD)
    return _new_pool(c, {_TOP: _aligned(c.b, first), _END: c.b.add(first, block.nitems), _FRAME: frame})


@instruction(instructions.pool, POOL)
def _pool(c: Call, memory: Any) -> Any:
    return _new_pool(c, {_PARENT: c.b.ptrtoint(memory, WORD)})


def _rewind(c: Call, pool: Any) -> None:
    c.b.store(c.b.load(field(c.b, pool, _START)), field(c.b, pool, _TOP))


instruction(instructions.rewind, types.none)(_rewind)


@instruction(instructions.spare, POOL)
def _spare(c: Call, pools: Any, *lowered: Any) -> Any:
    b, (*others, chosen) = c.b, c.items(pools)
    for pool in reversed(others):
        start = b.load(field(b, pool, _START))
        room = b.sub(b.load(field(b, pool, _END)), start)
        free = cgutils.true_bit
        for grid in lowered:
            free = b.and_(free, b.icmp_unsigned(">=", b.sub(c.address(grid), start), room))
        chosen = b.select(free, pool, chosen)
    _rewind(c, chosen)
    return chosen


@instruction(instructions.taken, types.int64)
def _taken(c: Call, memory: Any) -> Any:
    return c.b.load(field(c.b, memory, _TAKEN))


@instruction(instructions.empty, shaped)
def _empty(c: Call, pool: Any, _: Any, shape: Any) -> Any:
    return c.make_grid(_take(c, pool, c.items(shape), word(c.size_of(c.result.dtype))), c.items(shape))


@instruction(instructions.or_zeros, lambda _, given, __: given)
def _or_zeros(c: Call, pool: Any, given: Any, shape: Any) -> Any:
    b, lengths, width = c.b, c.items(shape), word(c.size_of(c.result.dtype))
    result = cgutils.alloca_once_value(b, given)
    with b.if_then(b.icmp_signed("<", reduce(b.or_, c.items(b.extract_value(given, 1))), word(0)), likely=False):
        start = _take(c, pool, lengths, width)
        size = reduce(b.mul, (larger(b, length, word(0)) for length in lengths), width)
        cgutils.memset(b, b.inttoptr(start, cgutils.voidptr_t), size, 0)
        b.store(c.make_grid(start, lengths), result)
    return b.load(result)


@instruction(instructions.from_python, lambda _, request, dtype, shape, *__: shaped(request, dtype, shape))
def _from_python(c: Call, memory: Any, request: Any, _: Any, __: Any, *args: Any) -> Any:
    numbers = [request]
    for arg, type in zip(args, c.types[4:], strict=True):
        wide = types.float64 if isinstance(type, types.Float) else types.int64
        numbers.append(described(c.b, arg) if isinstance(type, Grid) else c.context.cast(c.b, arg, type, wide))
    array, failed = ask(c.context, c.b, memory, numbers, types.Array(c.result.dtype, c.result.rank, "C"))
    c.pass_on_error(failed)
    return c.make_grid(array.data, c.items(array.shape))


# Tapes


@instruction(instructions.reserve, types.int64)
def _reserve(c: Call, pool: Any, rows: Any, width: Any) -> Any:
    return _take(c, pool, [rows, word(1)], width)


@instruction(instructions.with_room, types.int64)
def _with_room(c: Call, pool: Any, tape: Any, rows: Any, width: Any) -> Any:
    b, first_rows = c.b, 16
    moved = cgutils.alloca_once_value(b, tape)
    is_full = b.icmp_unsigned("==", b.and_(rows, b.or_(b.sub(rows, word(1)), word(first_rows - 1))), word(0))
    with b.if_then(is_full, likely=False):
        b.store(_take(c, pool, [larger(b, b.mul(rows, word(2)), word(first_rows))], width), moved)
        new, old = (b.inttoptr(each, cgutils.voidptr_t) for each in (b.load(moved), tape))
        cgutils.raw_memcpy(b, new, old, rows, width)
    return b.load(moved)


def _cells(c: Call, tape: Any, row: Any, classes: Sequence[Any]) -> list[Any]:
    layout = ir.LiteralStructType([c.context.get_data_type(each) for each in classes])
    rows = c.b.inttoptr(tape, layout.as_pointer())
    return [c.b.gep(rows, [row, cgutils.int32_t(position)], inbounds=True) for position in range(len(classes))]


@instruction(instructions.record, types.none)
def _record(c: Call, tape: Any, row: Any, *numbers: Any) -> None:
    for cell, number, type in zip(_cells(c, tape, row, c.types[2:]), numbers, c.types[2:], strict=True):
        c.store(type, number, cell)


@instruction(instructions.recall, lambda _, __, *classes: _row_type([each.instance_type for each in classes]))
def _recall(c: Call, tape: Any, row: Any, *_: Any) -> Any:
    classes = [each.instance_type for each in c.types[2:]]
    pairs = zip(classes, _cells(c, tape, row, classes), strict=True)
    numbers = [c.load(type, cell) for type, cell in pairs]
    return c.context.make_tuple(c.b, c.result, numbers) if len(numbers) > 1 else numbers[0]


def _row_type(classes: Sequence[Any]) -> Any:
    return types.Tuple(classes) if len(classes) > 1 else classes[0]
