"""Write the functions of a module of LLVM's IR, block by block."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from s2sgrad.backends.numba.emit.values import SPELLED, Pointer, Scalar

ACCESS = "!llvm.access.group !0"
"""The mark on each load and store of a grid or a tape, by which a loop over `lanes` declares them independent."""
LIKELY = "!prof !1"
_VALUE, _HINTS = re.compile(r"%v\d+"), re.compile(r"!llvm\.loop (.*)")
_CALL = 20
"""The work of a call, in instructions."""

_F = TypeVar("_F", bound=Callable[..., Any])


def instruction(write: Callable[..., Any]) -> Callable[..., Any]:
    """A function that writes IR. It takes the `Emitter`, and then the arguments that a kernel gives it."""
    vars(write)["is_instruction"] = True
    return write


def separate(routine: _F) -> _F:
    """A routine that becomes a function of its own. Any other is written out wherever it is called."""
    vars(routine)["is_separate"] = True
    return routine


def loop_hints(hints: Sequence[tuple[str, ...]]) -> str:
    """The metadata for the jump back to the head of a loop, which ends its line."""
    return "!llvm.loop " + ", ".join("!{" + ", ".join([f'!"llvm.loop.{name}"', *args]) + "}" for name, *args in hints)


class Module:
    def __init__(self, *, is_alone: bool = False) -> None:
        self.is_alone = is_alone
        """Whether other machine code calls it, so that there is no Python to ask for anything."""
        self.definitions: list[str] = []
        self.declarations: dict[str, str] = {}
        self.instances: dict[Hashable, Any] = {}
        """The function that each separate routine has become, for the kinds of its arguments."""
        self.links: dict[int, int] = {}
        """The addresses in this process that the code reads from a table, so that it serves other processes too."""
        self.mailbox = 0
        """The most words that pass between the code and Python at once."""
        self._metadata = ["distinct !{}", '!{!"branch_weights", i32 2000, i32 1}']
        self._names: dict[tuple[str, str], str] = {}

    def define(self, hint: str, result: str, rest: str, *, is_public: bool) -> str:
        """Gives the name of a function. Long code has many loops that are alike, and those share one."""
        if (result, rest) not in self._names:
            suffix = "" if is_public else f".{len(self._names)}"
            name = self._names[result, rest] = f"@{hint.encode('ascii', 'ignore').decode()}{suffix}"
            text = _HINTS.sub(self._loop_node, rest)
            self.definitions.append(f"define {'' if is_public else 'internal '}{result} {name}{text}")
        return self._names[result, rest]

    def _loop_node(self, hints: re.Match[str]) -> str:
        """LLVM wants a node of its own for each loop, which refers to itself."""
        own = f"!{len(self._metadata)}"
        self._metadata.append(f"distinct !{{{own}, {hints[1]}}}")
        return f"!llvm.loop {own}"

    def text(self) -> str:
        table = f"@links = global [{len(self.links)} x i64] zeroinitializer"
        metadata = (f"!{number} = {node}" for number, node in enumerate(self._metadata))
        return "\n".join([table, *self.declarations.values(), *self.definitions, *metadata])


@dataclass(eq=False)
class Block:
    label: str
    lines: list[str] = field(default_factory=list)


@dataclass
class Handler:
    """Where a failure goes. Its status is in the function's variable `%status` by then."""

    block: Block
    entries: dict[int, Block] = field(default_factory=dict)
    """For each constant status, the block that sets it."""
    is_reached: bool = False


def type_of(classes: Sequence[type]) -> str:
    """The type in which a function returns so many scalars."""
    types = [SPELLED[cls] for cls in classes]
    return "{" + ", ".join(types) + "}" if len(types) > 1 else "".join(types) or "void"


class Emitter:
    """Writes one function."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self._numbers = itertools.count()
        self._stack = ["%status = alloca i64"]
        self.blocks: list[Block] = []
        self.block: Block | None = None
        """`None` where nothing can be reached."""
        self.enter(self.new_block())
        self.handler = Handler(self.new_block())
        self.work = 0
        """Counts what is written, so that a loop can tell how long one trip takes."""

    def call(self, function: Any, *args: Any) -> Any:
        """Whatever `function(*args)` means in a kernel."""
        raise NotImplementedError

    # Instructions

    def do(self, text: str) -> None:
        assert self.block is not None
        self.block.lines.append(text)
        self.work += 1

    def new_scalar(self, cls: type) -> Scalar:
        return Scalar(cls, f"%v{next(self._numbers)}")

    def op(self, cls: type, text: str) -> Scalar:
        result = self.new_scalar(cls)
        self.do(f"{result.text} = {text}")
        return result

    def on_stack(self, words: int) -> Scalar:
        pointer = self.new_scalar(Pointer)
        self._stack.append(f"{pointer.text} = alloca [{words} x i64]")
        return pointer

    def invoke(self, callee: str, results: Sequence[type], args: Sequence[Scalar]) -> list[Scalar]:
        """Call a function by its name, or through a pointer."""
        self.work += 0 if callee.startswith("@llvm.") else _CALL
        text = f"call {type_of(results)} {callee}({', '.join(map(str, args))})"
        if not results:
            self.do(text)
            return []
        whole = self.op(results[0], text)
        if len(results) == 1:
            return [whole]
        return [self.op(cls, f"extractvalue {type_of(results)} {whole.text}, {n}") for n, cls in enumerate(results)]

    def pure(self, name: str, cls: type, *args: Scalar) -> Scalar:
        """Call one of LLVM's intrinsics, or a function of C's library that only computes."""
        if name not in self.module.declarations:
            params = ", ".join(SPELLED[arg.cls] for arg in args)
            promises = "" if name.startswith("llvm.") else " nounwind willreturn memory(none)"
            self.module.declarations[name] = f"declare {SPELLED[cls]} @{name}({params}){promises}"
        return self.invoke(f"@{name}", [cls], args)[0]

    def linked(self, address: int) -> Scalar:
        position = self.module.links.setdefault(address, len(self.module.links))
        return self.op(np.int64, f"load i64, ptr getelementptr (i64, ptr @links, i64 {position})")

    # Blocks

    def new_block(self) -> Block:
        return Block(f"b{next(self._numbers)}")

    def enter(self, block: Block) -> None:
        self.blocks.append(block)
        self.block = block

    def end(self, text: str) -> None:
        self.do(text)
        self.block = None

    def jump(self, target: Block, *metadata: str) -> None:
        self.end(", ".join([f"br label %{target.label}", *metadata]))

    def fork(self, condition: Scalar, then: Block, otherwise: Block, *, is_likely: bool = False) -> None:
        self.end(f"br {condition}, label %{then.label}, label %{otherwise.label}" + f", {LIKELY}" * is_likely)

    @contextmanager
    def unless(self, condition: Scalar) -> Iterator[None]:
        """Code for the rare case that a condition does not hold. It gives no value to what follows."""
        rest, rare = self.new_block(), self.new_block()
        self.fork(condition, rest, rare, is_likely=True)
        work = self.work
        self.enter(rare)
        yield
        if self.block is not None:
            self.jump(rest)
        self.enter(rest)
        self.work = work

    # Failures

    def fail(self, status: int | Scalar) -> None:
        self.handler.is_reached = True
        self.do(f"store {status if isinstance(status, Scalar) else f'i64 {status}'}, ptr %status")
        self.jump(self.handler.block)

    def fail_unless(self, condition: Scalar, status: int) -> None:
        handler, rest = self.handler, self.new_block()
        if status not in handler.entries:
            entry = handler.entries[status] = self.new_block()
            entry.lines += [f"store i64 {status}, ptr %status", f"br label %{handler.block.label}"]
        handler.is_reached = True
        self.fork(condition, rest, handler.entries[status], is_likely=True)
        self.enter(rest)

    def pass_on(self, status: Scalar) -> None:
        """Fail with a status that is not 0."""
        with self.unless(self.op(np.bool_, f"icmp eq {status}, 0")):
            self.fail(status)

    def catch(self, handler: Handler) -> Scalar:
        """Go on in a handler. Gives the status."""
        self.blocks += handler.entries.values()
        self.enter(handler.block)
        return self.op(np.int64, "load i64, ptr %status")

    # The whole function

    def give(self, results: Sequence[Scalar]) -> None:
        type = type_of([each.cls for each in results])
        whole = results[0].text if len(results) == 1 else "poison" if results else ""
        for position, each in enumerate(results if len(results) > 1 else ()):
            whole = self.op(each.cls, f"insertvalue {type} {whole}, {each}, {position}").text
        self.end(f"ret {type} {whole}")

    def mentioned(self) -> set[str]:
        """The values that its instructions name."""
        return {name for block in self.blocks for name in _VALUE.findall(" ".join(block.lines))}

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Write what comes before all else, once the rest is written."""
        self.block = first = self.new_block()
        yield
        self.blocks[0].lines[:0], self.block = first.lines, None

    def define(self, hint: str, results: Sequence[type], params: Sequence[Scalar], *, is_public: bool = False) -> str:
        """Add it to the module, and give its name."""
        self.blocks[0].lines[:0] = self._stack
        body = "\n".join(f"{block.label}:\n  " + "\n  ".join(block.lines) for block in self.blocks)
        rest = f"({', '.join(map(str, params))}) noinline nounwind {{\n{body}\n}}"
        return self.module.define(hint, type_of(results), rest, is_public=is_public)
