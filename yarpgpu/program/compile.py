"""Compiles CUDA source with whichever compiler can, through the cache."""

from __future__ import annotations

import base64
import contextlib
import json
import logging
import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from yarpgpu.base import cache
from yarpgpu.contract import Target
from yarpgpu.errors import ProgramError
from yarpgpu.program import compilers
from yarpgpu.program.compilers import CompileError, Compiler, CompilerJob, CompilerOutput
from yarpgpu.program.containers.cubin import Cubin
from yarpgpu.program.signatures.describe import describe
from yarpgpu.program.signatures.interface import Interface
from yarpgpu.program.signatures.names import KernelName
from yarpgpu.program.sources.architecture import Architecture, dotted, gpu_of
from yarpgpu.program.sources.source import Source

_log = logging.getLogger(__name__)

# The CPU gets the same PTX from every toolkit: CUDA 13 starts here.
_LOWEST_FOR_CPU = 75
# The architectures that added something which source can ask for.
_MILESTONES = (53, 60, 61, 70, 75, 80, 89, 90)
# What compilers say about the file that only includes the user's.
_STAGING_NOISE = re.compile(
    r'In file included from defines:\d+:\n|,\n +from defines:\d+(?=:)| in the compilation of "main\.cu"'
)
# A debug build describes a struct behind a pointer only where some code depends on its layout.
_LOOK_INSIDE = """
template <class T, int = sizeof(T)> __device__ void __yarpgpu_step(T** p) { ++*p; }
__device__ inline void __yarpgpu_step(const volatile void*) {}
template <int N, class F> struct __yarpgpu_look;
template <int N, class... A> struct __yarpgpu_look<N, void(A...)> {
    static __device__ void look(A*... a) { int each[] = {0, (__yarpgpu_step(a), 0)...}; }
};"""
_INSTALL = "`pip install 'yarpgpu[cu13]'` ([cu12] for a CUDA 12 driver, or below sm_75), or put nvcc on PATH"
_CU12 = "Install CUDA 12's compiler with `pip install 'yarpgpu[cu12]'`"
_OLDEST_FOR_CUDA_12 = 50


class Compilation(NamedTuple):
    ptx: str
    cubin: bytes | None
    """None where the device is to run the PTX."""
    interface: Interface
    compiler: str


def compile_for(source: Source, name: str, target: Target) -> Compilation:
    """Compile for one device: to PTX with line numbers and, for a GPU, to machine code."""
    return _compile(source, name, *_choices(name, target))


def ptx_for(source: Source, name: str, target: Target) -> str:
    """Only the PTX of `compile_for`, for source that is compiled to be read and not to be run."""
    return _compile(source, name, *_choices(name, target), described=False).ptx


def machine_ptx(source: Source, name: str, machine: Architecture) -> str:
    """The PTX from which this GPU's machine code is made."""
    return _compile(source, name, compilers.available(), machine, None, described=False).ptx


def compile_portable(source: Source, name: str, machine: Architecture) -> Compilation:
    """Compile to machine code for one GPU, and to PTX with line numbers for the oldest GPU possible."""
    return _compile(source, name, compilers.available(), machine, lowest=0)


def _choices(name: str, target: Target) -> tuple[Iterable[Compiler], Architecture | None, int | None]:
    gpu = gpu_of(target)
    if gpu is None:
        return compilers.available(target.compiler, for_gpu=False), None, _LOWEST_FOR_CPU
    return _for_driver(name, gpu, target), gpu, None


def _for_driver(name: str, gpu: Architecture, target: Target) -> Iterator[Compiler]:
    """The compilers whose code this CUDA driver runs: those of its major release, and earlier ones."""
    newer, is_any, driver = [], False, target.cuda_version
    for compiler in compilers.available(target.compiler):
        if driver and compiler.release[0] > driver[0]:
            newer.append(compiler.label)
        else:
            is_any = True
            yield compiler
    if driver and newer and not is_any:
        raise ProgramError(
            f"{name} cannot be compiled for {gpu}: the NVIDIA driver is for CUDA {dotted(driver)}, "
            f"too old for code from {' and '.join(newer)}. {_CU12}, or update the driver."
        )


def _compile(
    source: Source,
    name: str,
    candidates: Iterable[Compiler],
    machine: Architecture | None,
    lowest: int | None,
    described: bool = True,
) -> Compilation:
    # All entries are looked for first, or a file with host code would fail in NVRTC at each load.
    keys = {}
    for compiler in candidates:
        key = compiler.key(repr((machine, lowest, described)), json.dumps(source.to_json()))
        if not source.trees and (entry := cache.read(key)):
            return _from_entry(entry)
        keys[compiler] = key
    if not keys:
        raise ProgramError(
            f"{name} needs a CUDA compiler that suits the device, and there is none. Run {_INSTALL}."
        )
    logs = {}
    for compiler, key in keys.items():
        try:
            compiled = _compile_with(compiler, source, name, machine, lowest, described)
        except CompileError as error:
            logs[compiler.name] = str(error)
            continue
        if not source.trees:
            cache.write(key, _to_entry(compiled))
        return compiled
    raise failure(name, logs)


def _compile_with(
    compiler: Compiler,
    source: Source,
    name: str,
    machine: Architecture | None,
    lowest: int | None,
    described: bool,
) -> Compilation:
    known, label = compiler.architectures(), compiler.label
    cubin = None
    # A kernel's twin is made from the PTX, and names the line of a fault. Lines change no instruction.
    detail: Literal["lines", "none"] = "lines" if described and lowest is None else "none"
    if machine and machine.number in known:
        architecture = machine
        output = compiler.compile(source, CompilerJob(machine, detail))
        cubin = output.cubin or None
    elif machine and (lowest is not None or machine.number < known[0]):
        advice = f" {_CU12}, which does." if _OLDEST_FOR_CUDA_12 <= machine.number < known[0] else ""
        raise CompileError(
            f"{label} does not know {machine}, only {', '.join(f'sm_{n}' for n in known)}.{advice}"
        )
    elif machine:
        # The GPU is newer than the compiler, so its driver finishes the job.
        architecture = Architecture(max(number for number in known if number < machine.number))
        output = compiler.compile(source, CompilerJob(architecture, detail))
    if lowest is not None:
        first = min(number for number in known if number >= min(lowest, known[-1]))
        ladder = [Architecture(n) for n in known if n == first or (n > first and n in _MILESTONES)]
        if machine:
            ladder = [*(step for step in ladder if step < machine), machine]
        architecture, output = _climb(compiler, source, ladder)
    ptx = output.ptx
    if not described:
        return Compilation(ptx, None, Interface((), (), {}), label)
    interface = describe(ptx, f"{name} (PTX)")
    if cubin and Cubin(cubin, name).interface().layouts() != interface.layouts():
        raise ProgramError(
            f"{name} has other kernels or parameters for {machine} than for {architecture}. "
            "Keep tests of __CUDA_ARCH__ inside function bodies."
        )
    return Compilation(ptx, cubin, _with_types(interface, output, compiler, source, architecture), label)


def _climb(
    compiler: Compiler, source: Source, ladder: list[Architecture]
) -> tuple[Architecture, CompilerOutput]:
    """Compile for the lowest architecture that has all that the source uses."""
    try:
        return ladder[0], compiler.compile(source, CompilerJob(ladder[0], "lines"))
    except CompileError:
        if len(ladder) == 1:
            raise
    # Most failures are plain mistakes, which the top of the ladder shows at once.
    highest = compiler.compile(source, CompilerJob(ladder[-1], "lines"))
    for step in ladder[1:-1]:
        with contextlib.suppress(CompileError):
            return step, compiler.compile(source, CompilerJob(step, "lines"))
    return ladder[-1], highest


def _with_types(
    interface: Interface, output: CompilerOutput, compiler: Compiler, source: Source, at: Architecture
) -> Interface:
    from yarpgpu.program.containers.dwarf import typed_interface, with_types

    def informed(source: Source) -> Interface | None:
        # Unoptimised code may call a function that is only declared, in a branch that is never taken.
        for job in (CompilerJob(at, "debug"), CompilerJob(at, "unlinked debug")):
            try:
                debug = compiler.compile(source, job)
                if debug.definitions is not None:
                    return with_types(interface, debug.definitions)
                return interface.informed_by(typed_interface(Cubin(debug.cubin, source.file_name)))
            except ProgramError as error:
                _log.info("%s has no %s build to take types from: %s", source.file_name, job.detail, error)
        return None

    typed = informed(source) if output.definitions is None else with_types(interface, output.definitions)
    if typed is None:
        return interface  # Mangled names still give types.
    names = [kernel.name for kernel in typed.kernels]
    lacking = [
        k.name for k in typed.lacking_fields() if names.count(k.name) == 1 and KernelName.parse(k.name)
    ]
    looks = [f"template struct __yarpgpu_look<{n}, decltype({name})>;" for n, name in enumerate(lacking)]
    return (looks and informed(source.with_lines("<types>", [_LOOK_INSIDE, *looks]))) or typed


def failure(name: str, logs: dict[str, str]) -> ProgramError:
    if re.search(r"\d\)?: (?:catastrophic |fatal )?error", logs.get("nvcc", "")):
        # nvcc got as far as the source, and NVRTC's log would only add complaints about host code.
        logs = {"nvcc": logs["nvcc"]}
    message = "\n".join(f"{name} does not compile with {compiler}:\n{log}" for compiler, log in logs.items())
    message = _STAGING_NOISE.sub("", message).rstrip()
    if "nvcc" not in logs and re.search("host function|host variable|open source file", message):
        message += (
            "\nNVRTC compiles only device code, and has few standard headers. For a file that needs more, "
            "put nvcc on PATH. For a header of your own, give its folder in include_dirs, or with -I."
        )
    return ProgramError(message)


def _to_entry(compiled: Compilation) -> bytes:
    cubin = base64.b64encode(compiled.cubin or b"").decode()
    return json.dumps([compiled.ptx, cubin, compiled.interface.to_json(), compiled.compiler]).encode()


def _from_entry(entry: bytes) -> Compilation:
    ptx, cubin, interface, compiler = json.loads(entry)
    return Compilation(ptx, base64.b64decode(cubin) or None, Interface.from_json(interface), compiler)
