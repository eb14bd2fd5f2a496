"""Uses the X.ptx or X.cu beside an X.cubin, once a compiler has shown it to be the cubin's source.

The proof is that some compiler, of any release, makes the same instructions and data from it. X.ptx needs
nvcc.
"""

from __future__ import annotations

import json
import logging
import re
from dataclasses import replace
from pathlib import Path

from yarpgpu.base import cache
from yarpgpu.errors import ProgramError
from yarpgpu.program import compilers
from yarpgpu.program.compile import compile_for
from yarpgpu.program.compilers import CompileError, Compiler, CompilerJob, CompilerOutput
from yarpgpu.program.compilers.log import Refusal, failure
from yarpgpu.program.compilers.nvcc import Nvcc
from yarpgpu.program.containers.cubin import Cubin
from yarpgpu.program.executable import Executable
from yarpgpu.program.files import read_program
from yarpgpu.program.request import LoadRequest, Unusable
from yarpgpu.program.signatures import cxx
from yarpgpu.program.signatures.describe import describe
from yarpgpu.program.sources import flags
from yarpgpu.program.sources.architecture import Architecture, dotted
from yarpgpu.program.sources.source import Source

_log = logging.getLogger(__name__)

_OTHER_CODE = "it compiles to other code"


def stand_in(cubin: Cubin, path: Path, request: LoadRequest) -> Executable:
    """Run the file at `path` in the cubin's place. Raises Unusable unless it is the cubin's source."""
    try:
        source, ptx = _confirm(cubin, path, request)
        if source is None:
            return request.from_ptx("sibling PTX", ptx, describe(ptx, str(path)), str(path))
        source = source.with_options(request.defines, request.fmad, request.flags)
        return request.from_compiled("sibling source", compile_for(source, str(path), request.target), source)
    except ProgramError as error:
        raise Unusable(str(error).rstrip(".")) from None


def inform(cubin: Cubin, beside: list[Path], request: LoadRequest) -> Executable | None:
    """The cubin's own machine code, with types and PTX from its source. None if no file is its source."""
    for path in reversed(beside):
        try:
            source, ptx = _confirm(cubin, path, request)
            known = cubin.interface().informed_by(describe(ptx, str(path)))
            if source:
                known = known.informed_by(compile_for(source, str(path), request.target).interface)
            return request.machine_code(cubin, known, ptx, source)
        except ProgramError as problem:
            _log.info("%s runs as it was built, without help from its source: %s", request.name, problem)
    return None


def _confirm(cubin: Cubin, path: Path, request: LoadRequest) -> tuple[Source | None, str]:
    """Return the source with the options that reproduce the cubin (None for a PTX file), and its PTX."""
    file = read_program(path)
    candidates = sorted(
        compilers.available("nvrtc"), key=lambda c: (c.release != cubin.release, c.name != cubin.maker)
    )
    ptx = file.text.rstrip("\0\n") + "\n" if file.kind == "ptx" else ""
    source = request.source(file.text, path)
    if ptx:
        candidates = [compiler for compiler in candidates if isinstance(compiler, Nvcc)]
    if not candidates:
        raise Unusable(
            f"without {'nvcc' if ptx else 'NVRTC or nvcc'}, {path} cannot be shown to be its source"
        )
    differences = []
    logs: dict[str, str] = {}
    for built in _ways_to_build(cubin, source, is_ptx=bool(ptx)):
        for compiler in candidates:
            try:
                output = _rebuild(cubin, built, compiler, ptx)
            except CompileError as error:
                logs.setdefault(compiler.name, str(error))
                continue
            if not (difference := _difference(cubin, Cubin(output.cubin, file.name))):
                return None if ptx else built, output.ptx
            differences.append(difference)
    if not differences:
        raise failure(file.name, [Refusal(*each) for each in logs.items()])
    if differences[0] != _OTHER_CODE:
        raise Unusable(f"{path} is not its source: {differences[0]}")
    if cubin.release and (candidates[0].release, candidates[0].name) != (cubin.release, cubin.maker):
        here = " and ".join(f"{compiler.name} {dotted(compiler.release)}" for compiler in candidates)
        raise Unusable(
            f"{path} cannot be shown to be its source: {cubin.maker} {dotted(cubin.release)} made the cubin, "
            f"and with {here} {_OTHER_CODE}"
        )
    raise Unusable(f"{path} was edited since, or built with other options: {_OTHER_CODE}")


def _ways_to_build(cubin: Cubin, source: Source, *, is_ptx: bool) -> list[Source]:
    """The sets of options to try. A cubin records only those of ptxas.

    The caller's options may or may not be those of the build. --use_fast_math and --fmad=false are found
    without being passed.
    """
    told = " ".join(cubin.options)
    recorded = [f"{flags.PTXAS}=-O{level}" for level in re.findall(r"-O ?([0-3])\b", told)]
    recorded += [f"{flags.PTXAS}=-dlcm={mode}" for mode in re.findall(r"-dlcm[ =](c[ags])\b", told)]
    recorded += [f"--maxrregcount={count}" for count in re.findall(r"-maxrregcount[ =](\d{1,3})\b", told)]
    asked = replace(source, fmad=cubin.is_fused).with_options({}, True, recorded)
    plain = replace(asked, defines={}, flags=recorded)
    ways = [asked, plain, *(way.with_options({}, True, ["--use_fast_math"]) for way in (asked, plain))]
    if not cubin.options:
        ways.append(replace(asked, fmad=False))
    return [plain] if is_ptx else [way for number, way in enumerate(ways) if way not in ways[:number]]


def _difference(cubin: Cubin, rebuilt: Cubin) -> str | None:
    built, interface = cubin.interface(), rebuilt.interface()
    ours, theirs = built.layouts(), interface.layouts()
    if ours.keys() != theirs.keys():
        has, had = (", ".join(sorted(map(cxx.signature_of, symbols))) or "none" for symbols in (theirs, ours))
        return f"the source has the kernels {has}, and the cubin {had}"
    if built.declarations != interface.declarations:
        return f"the source declares {interface.declarations}, and the cubin {built.declarations}"
    for symbol, layout in ours.items():
        if layout != theirs[symbol]:
            return (
                f"the parameters of {cxx.name_of(symbol)} have sizes {[size for _, size in theirs[symbol]]} "
                f"there, and {[size for _, size in layout]} in the cubin"
            )
    return None if cubin.behaviour() <= rebuilt.behaviour() else _OTHER_CODE


def _rebuild(cubin: Cubin, source: Source, compiler: Compiler, ptx: str) -> CompilerOutput:
    job = repr((cubin.architecture, cubin.ptx_number, source, bool(ptx)))
    key = compiler.key("rebuilt", job)
    entry = None if source.trees else cache.read(key)
    if entry is None:
        try:
            output = _repeat_build(cubin, source, compiler, ptx)
            entry = json.dumps(output.ptx).encode() + b"\n" + output.cubin
        except CompileError as error:
            entry = json.dumps(str(error)).encode() + b"\n"
        if not source.trees:
            cache.write(key, entry)
    text, _, data = entry.partition(b"\n")
    if not data:
        raise CompileError(json.loads(text))
    return CompilerOutput(json.loads(text), data)


def _repeat_build(cubin: Cubin, source: Source, compiler: Compiler, ptx: str) -> CompilerOutput:
    if not isinstance(compiler, Nvcc) or not (ptx or cubin.ptx_number != cubin.architecture.number):
        return compiler.compile(source, CompilerJob(cubin.architecture))
    ptx = ptx or compiler.compile(source, CompilerJob(Architecture(cubin.ptx_number))).ptx
    return CompilerOutput(ptx, compiler.assemble(ptx, cubin.architecture, source.fmad, source.flags))
