"""The code of the `runtime.instructions` that share a loop between threads, by the work queue of `thread_pool`.

The body of such a loop becomes a function, its *part*. A *job* holds the part and the values that it reads.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import register_model

from s2sgrad.backends.numba.codegen.allocation import POOL, WORK_QUEUE, ask, field
from s2sgrad.backends.numba.codegen.intrinsics import WORD, Call, Lanes, LanesModel, instruction, word
from s2sgrad.backends.numba.runtime import instructions
from s2sgrad.backends.numba.runtime.thread_pool import AWAKE, JOB, LEFT, MOST_CHUNKS, OPEN

_PART, _ERROR, _STATUS = range(3)
"""The first words of a job: the part, where it puts an exception, and whether any chunk raised one."""
_WORDS = WORD.as_pointer()
_PATIENCE = 400_000
"""How often a thread looks at the work queue before it sleeps: for some hundreds of microseconds."""
_STINT = 256
"""After so many chunks, a helper looks whether it is in the way of other threads."""


class Chunks(Lanes):
    """Inside its part, such a loop has a single trip."""

    def __init__(self) -> None:
        super().__init__("chunks")


@register_model(Chunks)
class _ChunksModel(LanesModel):
    further = (("memory", POOL), ("request", types.int64))


@instruction(instructions.chunks, Chunks())
def _chunks(c: Call, memory: Any, request: Any, count: Any) -> Any:
    chunks = c.context.make_helper(c.b, c.result)
    chunks.stop, chunks.memory, chunks.request = count, memory, request
    return chunks._getvalue()


@instruction(instructions.count_chunks, types.int64)
def _count_chunks(c: Call, grains: Any, most: Any) -> Any:
    count = word(1)
    for more in (2**power for power in range(1, MOST_CHUNKS.bit_length())):
        fits = c.b.and_(c.b.icmp_signed(">=", grains, word(more)), c.b.icmp_signed(">=", most, word(more)))
        count = c.b.select(fits, word(more), count)
    return count


@instruction(instructions.border, types.int64)
def _border(c: Call, length: Any, chunk: Any, count: Any) -> Any:
    return c.b.ashr(c.b.mul(length, chunk), c.b.cttz(count, cgutils.true_bit))


class Job:
    """A loop over `chunks`, from both sides: the kernel posts it, and `builder` writes its part."""

    def __init__(self, context: Any, kernel: Any, given: Sequence[Any]) -> None:
        self._context, self._given = context, given
        self._layout = ir.LiteralStructType([ir.ArrayType(WORD, _STATUS + 1), *(value.type for value in given)])
        self.part = ir.Function(kernel.module, _part_type(context), kernel.module.get_unique_name("s2sgrad_part"))
        self.part.linkage = "internal"
        self.builder = ir.IRBuilder(self.part.append_basic_block("entry"))

    def received(self) -> list[Any]:
        """The given values, in the part."""
        b, job = self.builder, self.builder.bitcast(self.part.args[2], self._layout.as_pointer())
        return [b.load(cgutils.gep_inbounds(b, job, 0, 1 + position)) for position in range(len(self._given))]

    def own_trip(self) -> Any:
        """The loop's iterator, in the part."""
        b, chunk = self.builder, self.part.args[3]
        chunks = self._context.make_helper(b, Chunks())
        chunks.next, chunks.stop = cgutils.alloca_once_value(b, chunk), b.add(chunk, word(1))
        return chunks._getvalue()

    def post(self, b: Any, iterator: Any) -> None:
        chunks, job = self._context.make_helper(b, Chunks(), iterator), cgutils.alloca_once(b, self._layout)
        for position, value in enumerate(self._given):
            b.store(value, cgutils.gep_inbounds(b, job, 0, 1 + position))
        job = b.bitcast(job, _WORDS)
        b.store(b.ptrtoint(self.part, WORD), field(b, job, _PART))
        b.store(b.ptrtoint(b.function.args[1], WORD), field(b, job, _ERROR))
        status = b.call(_Routines(self._context, b.module).share, [job, chunks.stop, chunks.memory, chunks.request])
        with b.if_then(cgutils.is_not_null(b, status), likely=False):
            b.ret(b.trunc(status, b.function.return_value.type))


def _part_type(context: Any) -> Any:
    """The signature of a part, which is that of any function of Numba's, so that it raises as they do.

    It takes a job and a chunk.
    """
    return context.call_conv.get_function_type(types.none, [POOL, types.int64])


def _routine(result: Any, *params: Any) -> Callable[[Callable[..., None]], property]:
    """A function that is written into a module when it is first needed."""

    def declare(write: Callable[..., None]) -> property:
        def find(routines: _Routines) -> Any:
            name = f"s2sgrad_{write.__name__}"
            if name not in routines.module.globals:
                function = ir.Function(routines.module, ir.FunctionType(result, params), name)
                function.linkage = "internal"
                function.attributes.add("noinline")
                write(routines, ir.IRBuilder(function.append_basic_block()), *function.args)
            return routines.module.globals[name]

        return property(find)

    return declare


def _read(b: Any, words: Any, position: int) -> Any:
    return b.load_atomic(field(b, words, position), "acquire", 8)


def _update(b: Any, how: str, words: Any, position: int, operand: Any) -> Any:
    """Gives what the word was before."""
    return b.atomic_rmw(how, field(b, words, position), operand, "acq_rel")


class _Routines:
    def __init__(self, context: Any, module: Any) -> None:
        self.context, self.module = context, module

    def _run(self, b: Any, job: Any, chunk: Any) -> None:
        signature = _part_type(self.context)
        part = b.inttoptr(b.load(field(b, job, _PART)), signature.as_pointer())
        error = b.inttoptr(b.load(field(b, job, _ERROR)), signature.args[1])
        status = b.call(part, [signature.args[0](None), error, job, chunk])
        with b.if_then(cgutils.is_not_null(b, status), likely=False):
            _update(b, "xchg", job, _STATUS, b.sext(status, WORD))

    def _take_one(self, b: Any, work_queue: Any, choose: Callable[[Any], Any]) -> Any:
        """Run a chunk, unless another thread is quicker to take it. Gives whether there was any."""
        untaken = _read(b, work_queue, OPEN)
        with b.if_then(any_left := cgutils.is_not_null(b, untaken)):
            bit = b.shl(word(1), chunk := choose(untaken))
            with b.if_then(cgutils.is_not_null(b, b.and_(bit, _update(b, "and", work_queue, OPEN, b.not_(bit))))):
                self._run(b, b.inttoptr(_read(b, work_queue, JOB), _WORDS), chunk)
                _update(b, "sub", work_queue, LEFT, word(1))
        return any_left

    @_routine(WORD, _WORDS)
    def watch(self, b: Any, work_queue: Any) -> None:
        """Write the routine for one stint of a helper. Gives 0 if it ended for lack of work."""
        patience, stint = (cgutils.alloca_once_value(b, word(number)) for number in (_PATIENCE, _STINT))

        def looks() -> Any:
            found = self._take_one(b, work_queue, lambda bits: b.sub(word(63), b.ctlz(bits, cgutils.true_bit)))
            b.store(b.select(found, word(_PATIENCE), b.sub(b.load(patience), word(1))), patience)
            b.store(b.sub(b.load(stint), b.zext(found, WORD)), stint)
            return b.and_(*(cgutils.is_not_null(b, b.load(each)) for each in (patience, stint)))

        _repeat_while(b, looks)
        b.ret(b.load(patience))

    @_routine(WORD, _WORDS, WORD, _WORDS, WORD)
    def share(self, b: Any, job: Any, count: Any, memory: Any, request: Any) -> None:
        """Run every chunk of a job. Gives the status with which the kernel must return, or 0."""
        b.store(word(0), field(b, job, _STATUS))
        with b.if_then(b.icmp_signed(">", count, word(1))):
            work_queue = self._work_queue(b, memory, request)
            posted = b.cmpxchg(field(b, work_queue, JOB), word(0), b.ptrtoint(job, WORD), "acq_rel", "monotonic")
            with b.if_then(b.extract_value(posted, 1)):
                _update(b, "xchg", work_queue, LEFT, count)
                _update(b, "xchg", work_queue, OPEN, b.sub(b.shl(word(1), count), word(1)))
                _repeat_while(b, lambda: self._take_one(b, work_queue, lambda bits: b.cttz(bits, cgutils.true_bit)))
                self._wait(b, work_queue, job, memory, request)
                _update(b, "xchg", work_queue, JOB, word(0))
                b.ret(_read(b, job, _STATUS))
        with cgutils.for_range(b, count) as loop:
            self._run(b, job, loop.index)
        b.ret(b.load(field(b, job, _STATUS)))

    def _work_queue(self, b: Any, memory: Any, request: Any) -> Any:
        """Python is asked for it by each call of a kernel, and again whenever the helpers have gone to sleep."""
        known = b.inttoptr(b.load(field(b, memory, WORK_QUEUE)), _WORDS)
        awake = cgutils.alloca_once_value(b, word(0))
        with b.if_then(cgutils.is_not_null(b, known)):
            b.store(_read(b, known, AWAKE), awake)
        with b.if_then(cgutils.is_null(b, b.load(awake))):
            work_queue, failed = ask(self.context, b, memory, [request, b.ptrtoint(self.watch, WORD)], types.int64[::1])
            with b.if_then(failed):
                b.ret(word(-1))
            b.store(b.ptrtoint(work_queue.data, WORD), field(b, memory, WORK_QUEUE))
        return b.inttoptr(b.load(field(b, memory, WORK_QUEUE)), _WORDS)

    def _wait(self, b: Any, work_queue: Any, job: Any, memory: Any, request: Any) -> None:
        """The helpers use this thread's stack, so it stays here even if Python is interrupted."""
        looks = cgutils.alloca_once_value(b, word(0))

        def is_running() -> Any:
            b.store(b.add(b.load(looks), word(1)), looks)
            with b.if_then(b.icmp_signed("==", b.load(looks), word(_PATIENCE)), likely=False):
                _, failed = ask(self.context, b, memory, [request], types.int64[::1])
                b.store(b.sext(failed, WORD), interrupted)
            return cgutils.is_not_null(b, _read(b, work_queue, LEFT))

        interrupted = cgutils.alloca_once_value(b, word(0))
        _repeat_while(b, is_running)
        _update(b, "or", job, _STATUS, b.load(interrupted))


def _repeat_while(b: Any, step: Callable[[], Any]) -> None:
    start, end = b.append_basic_block(), b.append_basic_block()
    b.branch(start)
    b.position_at_end(start)
    b.cbranch(step(), start, end)
    b.position_at_end(end)
