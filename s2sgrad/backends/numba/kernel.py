"""The callable that stands for compiled code in a derivative."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from s2sgrad.backends.numba.codegen.machine import Entry, load
from s2sgrad.backends.numba.codegen.sources import Source
from s2sgrad.backends.numba.codegen.translate import translated
from s2sgrad.backends.numba.emit.values import GridKind
from s2sgrad.backends.numba.runtime.failures import MESSAGES, Deoptimize, raises_nothing
from s2sgrad.backends.numba.runtime.forms import Array, Extent, Form, Maybe, Number
from s2sgrad.backends.numba.runtime.listings import function_of, tree_of
from s2sgrad.backends.numba.runtime.memory import WORD, Frame, Mail, Request, borrow_block, new_block, return_block
from s2sgrad.backends.numba.runtime.tapes import Layout
from s2sgrad.backends.python.statements import Listing
from s2sgrad.errors import KernelWarning
from s2sgrad.runtime.collector import collector_paused
from s2sgrad.runtime.locks import fork_safe_lock

_MOST_SAVED = 2**16
"""How many elements may be copied on each trip of a Python loop, in order to run the code inside it natively."""
_SHORT_ROW = 4
_may_share: Any = np.may_share_memory  # its stubs do not allow a bound on the work
_BULK = 1000
"""With arrays this large, a kernel gains even if it stands for only a few ops."""
compiling = fork_safe_lock()


@dataclass(frozen=True)
class Convention:
    """How a kernel is called. It takes the parts of its inputs, and gives those of its outputs."""

    inputs: list[Form]
    outputs: list[Form]
    in_rows: list[int]
    """The positions of the inputs that must be in C order, since the layout of what NumPy makes of them would show."""
    defined: list[int]
    """Those that must have a value. The zeros that Python makes for a missing one have no axes, and a kernel's have."""
    made: int
    """How many arrays it may have NumPy make."""
    written: list[int]
    """The positions, among the parts, of the arrays that it may write to."""
    apart: list[tuple[int, int]]
    """The pairs of such positions that it takes to share no memory."""
    restarts: bool
    """Whether it may deoptimise after it has written to an argument, so that those are copied first."""
    aliased: bool
    """An array that it gives may be written later, so it must stay the same memory as what a tape or a list holds."""
    once: bool
    """Whether it is inside no loop that Python runs."""
    is_quiet: bool
    """Whether NumPy must give no warning for what the kernel asks of it."""
    needs_bulk: bool
    """NumPy is as fast, unless the arrays are large."""


class _Code(NamedTuple):
    entry: Entry
    mailbox: int
    """In bytes."""


class Kernel:
    """Runs some code natively where that gives what Python would, and otherwise in Python.

    It keeps text and no IR, whose types may refer to the arguments of the first call.
    """

    def __init__(
        self, listing: Listing, plain: Listing, convention: Convention, requests: Sequence[Request], note: str
    ) -> None:
        self.__name__ = listing.name
        self.listing, self.requests = listing, requests
        self.failure: Exception | None = None
        """What the code generator raised, if it could not compile the code for some arrays."""
        self._has_warned = False
        self._plain: Callable[..., Any] | None = None
        self._plain_listing, self.convention, self._note = plain, convention, note
        inputs, outputs = convention.inputs, convention.outputs
        self._splitters = [form.split for form in inputs]
        self._classes = [cls for form in inputs for cls in form.entering]
        self._arguments = Mail(self._classes)
        self._results = Mail([np.int64, *(cls for form in outputs for cls in form.leaving)])
        self._arrays = [n for n, cls in enumerate(self._classes) if cls is np.ndarray]
        self._given_arrays = [n for n, form in enumerate(outputs) if _is_array(form)]
        self._shares = convention.aliased and any(map(_refers_to_memory, (*inputs, *outputs)))
        self._lets_go = not any(map(_refers_to_memory, outputs))
        self._room = 0
        """How many bytes the last call took."""
        self._compiled: dict[tuple[Any, ...], _Code | None] = {}
        self._looks = _looks if all(type(form) in (Array, Number, Extent) for form in inputs) else lambda _: None
        self._latest: tuple[Any, _Code | None] = (), None
        """The looks of the latest inputs that were their own parts, and their code. The like need no checks."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, (self.listing, self._plain_listing, self.convention, self.requests, self._note)

    def __call__(self, *inputs: Any) -> Any:
        frame, raised = Frame(self.requests, self.convention.made), None
        try:
            outputs = self._natively(inputs, frame)
        except _Restart as restart:
            outputs, raised = None, restart.args[0]
        except Deoptimize:
            outputs = None
        finally:
            for release in frame.on_exit:
                release()
        if outputs is None:
            outputs = self._in_python(inputs, frame)  # this raises the same, with Python's message and traceback
            if raised is not None:
                self._warn(f"it raises what Python does not ({raised})")
        frame.on_restart.clear()
        return outputs[0] if len(outputs) == 1 else outputs

    def _natively(self, inputs: tuple[Any, ...], frame: Frame) -> Sequence[Any] | None:
        """The outputs, or `None` to leave it to Python. Small calls spend most of their time here."""
        convention, looks, (known, code) = self.convention, self._looks(inputs), self._latest
        args: Sequence[Any] = inputs
        if looks != known:
            is_first = not self._compiled  # which runs the code whatever the arrays, so that later calls never wait
            args, code = self._admitted(inputs, frame)
            if not is_first and looks is not None and len(args) == len(inputs) and all(map(operator.is_, args, inputs)):
                self._latest = looks, code
        if code is None or not raises_nothing():
            return None
        if convention.written:
            self._save(args, frame)
        if frame.crossing is not None:
            frame.crossing.settle()
        frame.arrays += map(args.__getitem__, self._arrays)
        frame.open((borrow_block if self._lets_go else new_block)(code.mailbox + self._room))
        self._arguments.write(frame.block, args)
        run = np.errstate(all="ignore")(frame.run) if convention.is_quiet else frame.run
        if (failure := run(code.entry, code.mailbox)) is not None:
            self._fail(failure, frame)
        return self._outputs(frame)

    def _admitted(self, inputs: tuple[Any, ...], frame: Frame) -> tuple[Sequence[Any], _Code | None]:
        """The parts of the inputs, and the code for them."""
        convention = self.convention
        if (
            (convention.needs_bulk and self._compiled and not _has_bulk(inputs))
            or not all(_lies_in_rows(inputs[n]) for n in convention.in_rows)
            or any(type(inputs[n]) is not np.ndarray for n in convention.defined)
        ):
            return inputs, None
        args: list[Any] = []
        for split, given in zip(self._splitters, inputs, strict=False):
            args += split(given, frame)
        layouts = tuple([(args[n].flags.num, _short_row(args[n])) for n in self._arrays])
        if layouts not in self._compiled:
            self._compiled[layouts] = self._compile(args)
        if (code := self._compiled[layouts]) is None and self.failure is not None:
            self._warn(f"it cannot be compiled ({summary_of(self.failure)})")
        return args, code

    def _fail(self, failure: type[Exception], frame: Frame) -> NoReturn:
        """An interrupt, and the error of an op with a side effect, leave all as Python would have by then."""
        if failure is Deoptimize:
            raise Deoptimize
        error = frame.error or failure(MESSAGES.get(failure, ""))
        is_final = not isinstance(error, Exception) or (frame.journal and frame.journal[-1][1] is error)
        if is_final or frame.is_interrupted or (self.convention.written and not self.convention.restarts):
            if frame.crossing is not None:
                frame.crossing.write_back()
            if frame.error is None:
                error.add_note(self._note)
            raise error
        raise _Restart(None if isinstance(error, MemoryError) else summary_of(error))

    def _warn(self, problem: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"a kernel's loops run in Python, since {problem}. The results are right all the same. [{self._note}]",
                KernelWarning,
                stacklevel=5,
            )

    def _save(self, args: Sequence[Any], frame: Frame) -> None:
        """Copy the arrays that a restart would restore, or find that the kernel must not write them."""
        convention = self.convention
        at_risk = [args[n] for n in convention.written] if convention.restarts else []
        if not convention.once and sum(array.size for array in at_risk) > _MOST_SAVED:
            raise Deoptimize
        if any(_may_share(args[m], args[n], max_work=1000) for m, n in convention.apart):
            raise Deoptimize
        for array in at_risk:
            frame.save(array)

    def _outputs(self, frame: Frame) -> list[Any]:
        parts = self._results.read(frame.block)
        self._room, outputs = next(parts), []
        for form in self.convention.outputs:
            outputs.append(form.join(parts, frame))
        if frame.crossing is not None:
            frame.crossing.write_back()
        borrowed = self._given_arrays and [n for n in self._given_arrays if _is_view(outputs[n])]
        if borrowed:
            _move_out(outputs, borrowed, frame, shares=self._shares)
        if self._lets_go and not (borrowed and any(frame.is_pooled(outputs[n]) for n in borrowed)):
            return_block(frame.block)
        return outputs

    def try_compiling(self) -> Exception | None:
        """The `failure`. A kernel that has not been called yet is compiled for arrays in C order."""
        if not self._compiled and self.failure is None:
            self._compile([part for split in self._splitters for part in split(None, Frame(()))])
        return self.failure

    def _compile(self, args: list[Any]) -> _Code | None:
        if not all(args[n].flags.aligned for n in self._arrays) or not all(
            args[n].flags.writeable for n in self.convention.written
        ):
            return None
        kinds = [
            GridKind(arg.dtype.type, arg.ndim, arg.flags.c_contiguous, _short_row(arg)) if cls is np.ndarray else cls
            for cls, arg in zip(self._classes, args, strict=True)
        ]
        with compiling, collector_paused():
            try:
                module = translated(source_of_kernel(self.listing), kinds)
                return _Code(load(module), WORD * module.mailbox)
            except Exception as error:  # a fault of ours or of LLVM's, of any class; none stays hidden
                self.failure = error
                return None

    def _in_python(self, inputs: Sequence[Any], frame: Frame) -> Sequence[Any]:
        while frame.on_restart:
            frame.on_restart.pop()()
        self._plain = self._plain or function_of(self._plain_listing)
        outputs: Sequence[Any] = self._plain(frame.journal, *inputs)
        return outputs


class _Restart(Exception):
    """The kernel has failed, and Python should too."""


def source_of_kernel(listing: Listing) -> Source:
    return Source(*tree_of(listing))


def _looks(inputs: Sequence[Any]) -> list[Any]:
    """All of some arrays and numbers that decides how they enter a kernel."""
    return [
        (given.dtype, given.shape, given.strides, given.flags.num)
        if (cls := type(given)) is np.ndarray
        else (cls, given if isinstance(given, (int, np.integer)) else None)
        for given in inputs
    ]


def _short_row(array: Any) -> int | None:
    """The length of a short last axis, as of points in space. It is compiled in, so that the loops over it unroll."""
    return array.shape[-1] if array.ndim > 1 and 1 < array.shape[-1] <= _SHORT_ROW else None


def _is_array(form: Form) -> bool:
    """Whether it leaves as a view of the kernel's memory, which `_move_out` may copy."""
    return type(form.form if isinstance(form, Maybe) else form) is Array


def _refers_to_memory(form: Form) -> bool:
    """Whether it is a tape, or holds a tape or such an array."""
    return not _is_array(form) and any(isinstance(each, Layout) or type(each) is Array for each in form.walk())


def summary_of(error: BaseException) -> str:
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])


def _lies_in_rows(given: Any) -> bool:
    """Whether each axis has longer strides than the next. There may be gaps."""
    pairs = zip(getattr(given, "strides", ()), getattr(given, "shape", ()), strict=True)
    strides = [abs(stride) for stride, length in pairs if length > 1]
    return strides == sorted(strides, reverse=True)


def _is_view(output: Any) -> bool:
    return getattr(output, "base", None) is not None


def _has_bulk(inputs: Sequence[Any]) -> bool:
    for given in inputs:  # noqa: SIM110
        if type(given) is np.ndarray and given.size >= _BULK:
            return True
    return False


def _move_out(outputs: list[Any], borrowed: Sequence[int], frame: Frame, *, shares: bool) -> None:
    """Copy the arrays that lie in a pool, unless something could tell, and those whose elements are repeats."""
    views: dict[Any, Any] = {}
    keys = {n: (outputs[n].ctypes.data, outputs[n].shape, outputs[n].strides, outputs[n].dtype) for n in borrowed}
    for n, key in keys.items():
        views.setdefault(key, outputs[n])
    moved = {}
    for key, view in views.items():
        repeats = 0 in key[2] and any(stride == 0 and length > 1 for length, stride in zip(*key[1:3], strict=True))
        overlaps = (other is not view and np.may_share_memory(view, other) for other in views.values())
        moved[key] = view.copy() if repeats or (not shares and frame.is_pooled(view) and not any(overlaps)) else view
    for n, key in keys.items():
        outputs[n] = moved[key]
