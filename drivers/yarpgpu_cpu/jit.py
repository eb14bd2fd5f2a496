"""From LLVM IR to callable machine code, through the disk cache."""

from __future__ import annotations

import functools
import os
import pickle
import re
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import llvmlite
import llvmlite.binding as llvm

from yarpgpu import ptx
from yarpgpu.driver import ProgramError, at_fork, cache

_MAX_OPTIMISED_LINES = 15_000
_LINEAR_OPTIONS = (
    "-grow-region-complexity-budget=0",
    "-disable-cgp",
    "-disable-spill-hoist",
    "-disable-machine-licm",
    "-disable-machine-cse",
    "-disable-machine-sink",
)
"""These turn off what takes time quadratic in a function's size. They hold for a whole process."""
_CHILD = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as jit; jit.serve()"
_CODE_FOLLOWS = b"\0code\0"
"""A `sitecustomize` or a library may print before the child does."""
_LIBRARY_CALLS_BY_TABLE = '\n!llvm.module.flags = !{!0}\n!0 = !{i32 7, !"RtLibUseGOT", i32 1}\n'
_T = TypeVar("_T")

compiling = threading.RLock()
"""Held while the compiler is imported or runs."""
# A fork waits for both locks, or its child would find them held for ever. The last one here is taken first.
# llvmlite has no public way to take its lock, so setup.cfg bounds its version.
for _lock in (llvm.ffi.lib._lock._lock, compiling):
    at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@functools.cache
def host() -> tuple[str, str, str]:
    """This machine's triple, processor and features."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def is_aarch64() -> bool:
    return host()[0].startswith(("aarch64", "arm64"))


def converts_half() -> bool:
    return is_aarch64() or "+f16c" in host()[2]


@functools.cache
def compiler_key() -> str:
    """Changes whenever the same PTX could give other code: with the processor, LLVM or our own source."""
    ours = cache.code_key(Path(__file__).parent, Path(ptx.__file__).parent)
    # Distributions link one llvmlite to different LLVMs, and the runtime calls into Python.
    return cache.key(*host(), llvmlite.__version__, repr(llvm.llvm_version_info), sys.version, ours)


def cached(make: Callable[[], _T], *key_parts: str | bytes) -> _T:
    """The result of `make`, from the disk cache if it is there.

    Unpickling needs no more trust than running the cached code: `cache.read` returns only the user's own.
    """
    key = cache.key("cpu", compiler_key(), *key_parts)
    if stored := cache.read(key):
        result: _T = pickle.loads(stored)
    else:
        cache.write(key, pickle.dumps(result := make()))
    return result


def _machine(target: tuple[str, str, str]) -> Any:
    triple, processor, features = target
    # In the small model, constants need no register for their address. `LinkedCode` keeps them near the code.
    # On macOS and Windows the model is Numba's, with which llvmlite's linker is known to work.
    model = "small" if "linux" in triple else "large"
    # That linker takes only ELF on Windows.
    triple += "-elf" * ("windows" in triple)
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=processor,
        features=features,
        opt=2,
        reloc="pic" if _calls_by_table(triple) else "static",
        codemodel=model,
    )


def _calls_by_table(triple: str) -> bool:
    return triple.startswith("x86_64") and "linux" in triple


def _is_huge(text: str) -> bool:
    return text.count("\n") > _MAX_OPTIMISED_LINES


def optimise(
    text: str, target: tuple[str, str, str] | None = None, *, briefly: bool = False
) -> tuple[Any, Any]:
    """The optimised module and its target machine."""
    machine = _machine(target or host())
    if _calls_by_table(machine.triple):
        # The linker then counts every entry of its table of addresses before it reserves the block of memory.
        # llvmlite 0.46 has `add_function_attribute` too, but gives the attribute to the function's result.
        text = (
            re.sub(r"\ndeclare (?!.*@llvm\.).*", r"\g<0> nonlazybind", "\n" + text) + _LIBRARY_CALLS_BY_TABLE
        )
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    # The code is vectorised already, and nvcc has unrolled it.
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = options.loop_interleaving = False
    builder = llvm.create_pass_builder(machine, options)
    if not (briefly or _is_huge(text)):
        passes = builder.getModulePassManager()
    else:
        # The full pipeline would hoist thousands of values, and register allocation is quadratic in those.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_sccp_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.add_aggressive_dce_pass()
    passes.run(module, builder)
    # `passes.close()` leaks, since a base class hides this private method. setup.cfg bounds llvmlite.
    llvm.newpassmanagers.NewPassManager._dispose(passes)
    passes.detach()
    return module, machine


def compile_object(text: str, target: tuple[str, str, str] | None = None, *, briefly: bool = False) -> bytes:
    """A huge kernel is compiled by a child process, since nothing can interrupt LLVM in this one."""
    # A frozen program's `sys.executable` is the program itself, and an embedded Python may have none.
    if not _is_huge(text) or getattr(sys, "frozen", False) or not sys.executable:
        return _assemble(*optimise(text, target, briefly=briefly))
    with subprocess.Popen(
        [sys.executable, "-c", _CHILD, *map(str, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,  # Ctrl-C is for this process, which may want to go on.
    ) as child:
        assert child.stdin
        # The child lives while its input is open, and `communicate` closes only the original.
        with os.fdopen(os.dup(child.stdin.fileno()), "wb"):
            output, errors = child.communicate(pickle.dumps((text, target or host())))
    _, found, code = output.partition(_CODE_FOLLOWS)
    if child.returncode or not found:
        raise ProgramError(f"LLVM ended with status {child.returncode}: {errors.decode(errors='replace')}")
    return bytes(pickle.loads(code))


def serve() -> None:
    """The child process of `compile_object`. It ends with its input, however the parent has ended."""

    def end_with_input() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(1)

    text, target = pickle.load(sys.stdin.buffer)
    threading.Thread(target=end_with_input, daemon=True).start()
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    for option in _LINEAR_OPTIONS:
        llvm.set_option("", option)
    sys.stdout.buffer.write(_CODE_FOLLOWS + pickle.dumps(_assemble(*optimise(text, target, briefly=True))))
    sys.stdout.flush()
    os._exit(0)


def _assemble(module: Any, machine: Any) -> bytes:
    with module:
        return bytes(machine.emit_object(module))


class LinkedCode:
    """An object file, linked into this process until this object is collected.

    llvmlite never frees about 1.5 KB for each kernel that it compiles.
    """

    def __init__(self, code: bytes) -> None:
        # This uses the global context, since the garbage collector might free a private one too early.
        empty = llvm.parse_assembly("")
        # llvmlite's memory manager puts all sections in one block. LLVM's may put them over 2 GiB apart.
        self._engine = llvm.create_mcjit_compiler(empty, _machine(host()), use_lmm=True)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))
