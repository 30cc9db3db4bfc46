"""From LLVM's IR to machine code that Python can call. Only this module needs llvmlite, which comes with Numba."""

from __future__ import annotations

import ctypes
import functools
import hashlib
from collections.abc import Callable
from typing import Any

from s2sgrad.backends.numba.codegen.cache import through_cache
from s2sgrad.backends.numba.emit.emitter import Module

Entry = Callable[[Any, Callable[[], None], list[Any]], int]
"""`routines.requests.entry`"""

_loaded: dict[tuple[Any, ...], tuple[Entry, Any]] = {}
"""The code stays for as long as the process, since a helper thread may be running some of it."""


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


@functools.cache
def _processor() -> dict[str, str]:
    return {"cpu": _llvm().get_host_cpu_name(), "features": _llvm().get_host_cpu_features().flatten()}


def _target() -> Any:
    target = _llvm().Target.from_triple(_llvm().get_process_triple())
    return target.create_target_machine(**_processor(), opt=2, codemodel="jitdefault", jit=True)


def _compiled(text: str) -> bytes:
    llvm, target = _llvm(), _target()
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = target.triple, str(target.target_data)
        module.verify()
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_vectorization, tuning.slp_vectorization = True, False
        passes = llvm.create_pass_builder(target, tuning)
        passes.getModulePassManager().run(module, passes)
        code: bytes = target.emit_object(module)
        return code


def load(module: Module) -> Entry:
    llvm, text = _llvm(), module.text()
    key = hashlib.sha256(repr((text, llvm.llvm_version_info, _processor())).encode()).hexdigest()
    if (key, *module.links) not in _loaded:
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target())
        for name in module.declarations:  # LLVM would end the process
            if not name.startswith("llvm.") and not llvm.address_of_symbol(name):
                raise LookupError(f"C's library has no `{name}`")
        engine.add_object_file(llvm.ObjectFileRef.from_data(through_cache(key, lambda: _compiled(text))))
        engine.finalize_object()
        table = (ctypes.c_size_t * len(module.links)).from_address(engine.get_global_value_address("links"))
        table[:] = list(module.links)
        signature = ctypes.PYFUNCTYPE(ctypes.c_int64, *[ctypes.py_object] * 3)
        _loaded[key, *module.links] = signature(engine.get_function_address("entry")), engine
    return _loaded[key, *module.links][0]
