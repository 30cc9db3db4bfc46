"""The callable that stands for compiled code in a derivative."""

from __future__ import annotations

import ast
import builtins
import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from s2sgrad.backends.numba.codegen.machine import Entry, load
from s2sgrad.backends.numba.codegen.sources import Source
from s2sgrad.backends.numba.codegen.translate import translated
from s2sgrad.backends.numba.emit.values import GridKind
from s2sgrad.backends.numba.runtime.failures import FAILURES, MESSAGES, Deoptimize
from s2sgrad.backends.numba.runtime.forms import Array, Form, Record
from s2sgrad.backends.numba.runtime.memory import Frame, Mail, Request, borrow_block, new_block, return_block
from s2sgrad.backends.numba.runtime.tapes import Layout, Tape
from s2sgrad.backends.python import link
from s2sgrad.backends.python.statements import Listing
from s2sgrad.errors import KernelWarning
from s2sgrad.runtime.locks import fork_safe_lock

_MOST_SAVED = 2**16
"""How many elements may be copied on each trip of a Python loop, in order to run the code inside it natively."""
_LAYOUT = operator.attrgetter("flags.num")
_may_share: Any = np.may_share_memory  # its stubs do not allow a bound on the work
_BULK = 1000
"""With arrays this large, a kernel gains even if it stands for only a few ops."""
_compiling = fork_safe_lock()
_HARMLESS = frozenset({"ignore", "warn", "print"})
"""The settings of `np.errstate` under which an invalid operation neither raises nor calls the user's code."""


@dataclass(frozen=True)
class Convention:
    """How a kernel is called. It takes the parts of its inputs, and gives those of its outputs."""

    inputs: list[Form]
    outputs: list[Form]
    in_rows: list[int]
    """The positions of the inputs that must be in C order, since the layout of what NumPy makes of them would show."""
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
        self._plain_listing, self._convention, self._note = plain, convention, note
        self._splitters = [form.split for form in convention.inputs]
        self._classes = [cls for form in convention.inputs for cls in form.entering]
        self._arguments = Mail(self._classes)
        self._results_mail = Mail([np.int64, *(cls for form in convention.outputs for cls in form.leaving)])
        self._arrays = [n for n, cls in enumerate(self._classes) if cls is np.ndarray]
        self._tapes = [n for n, form in enumerate(convention.inputs) if isinstance(form, Layout)]
        self._given_arrays = [n for n, form in enumerate(convention.outputs) if isinstance(form, Array)]
        self._shares = convention.aliased and any(map(_refers_to_memory, (*convention.inputs, *convention.outputs)))
        self._lets_go = not any(map(_refers_to_memory, convention.outputs))
        self._room = 0
        """How many bytes the last call took."""
        self._compiled: dict[tuple[int, ...], _Code | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, (self.listing, self._plain_listing, self._convention, self.requests, self._note)

    def __call__(self, *inputs: Any) -> Any:
        outputs = self._natively(inputs)
        if outputs is None:
            outputs = self._in_python(inputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def _natively(self, inputs: tuple[Any, ...]) -> Sequence[Any] | None:
        """The outputs; or `None`, with every array as it was. Small calls spend most of their time here."""
        convention = self._convention
        if convention.needs_bulk and self._compiled and not _has_bulk(inputs):
            return None
        if convention.in_rows and not all(_lies_in_rows(inputs[n]) for n in convention.in_rows):
            return None
        args: list[Any] = []
        try:
            for split, given in zip(self._splitters, inputs, strict=False):
                args += split(given)
        except Deoptimize:
            return None
        arrays = list(map(args.__getitem__, self._arrays))
        layouts = tuple(map(_LAYOUT, arrays))
        if layouts not in self._compiled:
            self._compiled[layouts] = self._compile(args)
        code, saved = self._compiled[layouts], self._save(args) if convention.written else []
        if code is None and self.failure is not None:
            self._warn(f"it cannot be compiled ({summary_of(self.failure)})")
        if code is None or saved is None or not _HARMLESS.issuperset(np.geterr().values()):
            return None

        block = (borrow_block if self._lets_go else new_block)(code.mailbox + self._room)
        frame = Frame(block, self.requests, arrays)
        if self._tapes:
            frame.earlier += [inputs[n].frame for n in self._tapes if isinstance(inputs[n], Tape)]
        self._arguments.write(block, args)
        if (failure := frame.run(code.entry, code.mailbox)) is None:
            return self._results(self._results_mail.read(block), frame)
        if frame.error is not None and not isinstance(frame.error, FAILURES[1:]):
            raise frame.error
        raised = None
        if failure is not Deoptimize:
            error = frame.error or failure(MESSAGES.get(failure, ""))
            if convention.written and not convention.restarts:
                error.add_note(self._note)
                raise error
            raised = None if isinstance(error, MemoryError) else summary_of(error)
        for array, before in saved:
            array[...] = before
        if raised is None:
            return None
        outputs = self._in_python(inputs)  # this raises the same, with Python's message and traceback
        self._warn(f"it raises what Python does not ({raised})")
        return outputs

    def _warn(self, problem: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"a kernel's loops run in Python, since {problem}. The results are right all the same. [{self._note}]",
                KernelWarning,
                stacklevel=4,
            )

    def _save(self, args: Sequence[Any]) -> list[tuple[Any, Any]] | None:
        """Each array that a restart would restore, with its copy; or `None` if the kernel must not write them."""
        convention = self._convention
        at_risk = [args[n] for n in convention.written] if convention.restarts else []
        if not convention.once and sum(array.size for array in at_risk) > _MOST_SAVED:
            return None
        if any(_may_share(args[m], args[n], max_work=1000) for m, n in convention.apart):
            return None
        return [(array, array.copy()) for array in at_risk]

    def _results(self, parts: Iterator[Any], frame: Frame) -> list[Any]:
        self._room, outputs = next(parts), []
        for form in self._convention.outputs:
            outputs.append(form.join(parts, frame))
        borrowed = self._given_arrays and [n for n in self._given_arrays if _is_view(outputs[n])]
        if borrowed:
            _move_out(outputs, borrowed, frame, shares=self._shares)
        if self._lets_go and not (borrowed and any(frame.is_pooled(outputs[n]) for n in borrowed)):
            return_block(frame.slabs[0])
        return outputs

    def try_compiling(self) -> Exception | None:
        """The `failure`. A kernel that has not been called yet is compiled for arrays in C order."""
        if not self._compiled and self.failure is None:
            self._compile([part for split in self._splitters for part in split(None)])
        return self.failure

    def _compile(self, args: list[Any]) -> _Code | None:
        if not all(args[n].flags.aligned for n in self._arrays) or not all(
            args[n].flags.writeable for n in self._convention.written
        ):
            return None
        kinds = [
            GridKind(arg.dtype.type, arg.ndim, arg.flags.c_contiguous) if cls is np.ndarray else cls
            for cls, arg in zip(self._classes, args, strict=True)
        ]
        with _compiling:
            try:
                module = translated(_source(self.listing), kinds)
                return _Code(load(module), 8 * module.mailbox)
            except Exception as error:  # a fault of ours or of LLVM's, of any class; none stays hidden
                self.failure = error
                return None

    def _in_python(self, inputs: Sequence[Any]) -> Sequence[Any]:
        self._plain = self._plain or _load(self._plain_listing)
        outputs: Sequence[Any] = self._plain(*inputs)
        return outputs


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


def _refers_to_memory(form: Form) -> bool:
    """Whether it is a tape, or holds a tape or an array."""
    items = form.items if isinstance(form, Record) else ()
    return isinstance(form, Layout) or any(isinstance(item, Array) or _refers_to_memory(item) for item in items)


def _move_out(outputs: list[Any], borrowed: Sequence[int], frame: Frame, *, shares: bool) -> None:
    """Copy the arrays that lie in a pool, unless something could tell, and those whose elements are repeats."""
    views = {n: outputs[n] for n in borrowed}
    for n, view in views.items():
        repeats = any(stride == 0 and length > 1 for stride, length in zip(view.strides, view.shape, strict=True))
        twin = next(m for m, other in views.items() if other.__array_interface__ == view.__array_interface__)
        if twin < n:
            outputs[n] = outputs[twin]
        elif repeats or (
            frame.is_pooled(view) and not shares and not any(_overlap(view, each) for each in views.values())
        ):
            outputs[n] = view.copy()


def _overlap(first: Any, second: Any) -> bool:
    return first.__array_interface__ != second.__array_interface__ and np.may_share_memory(first, second)


class Foreign:
    """The request to run an op in Python. It is answered with the first result."""

    def __init__(self, listing: Listing, inputs: Sequence[Form], kinds: Sequence[tuple[type, int]]) -> None:
        """`kinds` holds the dtype and the rank of each result."""
        self.listing, self._inputs, self._kinds = listing, inputs, kinds
        self._function: Callable[..., Any] | None = None

    def __call__(self, frame: Frame) -> None:
        parts = Mail([cls for form in self._inputs for cls in form.leaving]).read(frame.block)
        self._function = self._function or _load(self.listing)
        operands = [form.join(parts, frame) for form in self._inputs]
        try:
            results = self._function(*operands)
        except Exception:  # it is the user's op that failed, and will again when Python runs the statements
            raise Deoptimize from None
        arrays = frame.latest[self] = [np.require(result, None, ("C", "O")) for result in results]
        if [(array.dtype, array.ndim) for array in arrays] != list(self._kinds):
            raise Deoptimize
        frame.reply(*map(id, arrays))


def _load(listing: Listing) -> Callable[..., Any]:
    listing.references.namespace.setdefault("__builtins__", builtins)  # NumPy's methods import through the caller's
    return link.link(listing, link.lines_of(listing, []))


def _source(listing: Listing) -> Source:
    tree: Any = ast.parse(link.text_of(listing.lines)).body[0]
    return Source(tree, {name: cell.cell_contents for name, cell in listing.references.cells.items()})
