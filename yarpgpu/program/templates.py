"""Adds instances of templates to a program, and asks the compiler which kernel a name means.

Instances join the program's own module, since a module of their own would have variables of its own.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from yarpgpu.contract import Target
from yarpgpu.errors import ProgramError
from yarpgpu.program.compile import compile_for, ptx_for
from yarpgpu.program.compilers.log import complaints
from yarpgpu.program.executable import Executable
from yarpgpu.program.request import LoadRequest
from yarpgpu.program.signatures import cxx
from yarpgpu.program.signatures.names import KernelName
from yarpgpu.program.sources.source import Source

_FILE = "<name>"
_PROBE = "__yarpgpu_probe"


def instantiate(
    base: Executable, source: Source, target: Target, names: Sequence[KernelName]
) -> tuple[Executable, dict[KernelName, str], dict[KernelName, str]]:
    """Return the program with these kernels added, each name's symbol, and the reason for each refused name.

    An error in the source itself, such as in a template's body, is a ProgramError.
    """
    symbols, refused = _probe(base.name, source, target, names)
    present = {cxx.plain_symbols(kernel.symbol) for kernel in base.kernels}
    new = {symbol: name for name, symbol in symbols.items() if symbol not in present}
    if not new:
        return base, symbols, refused
    uses = " ".join(f"(void){new[symbol].address};" for symbol in sorted(new))
    extended = source.with_lines(_FILE, [f"__device__ void __yarpgpu_instances() {{ {uses} }}"])
    origin = base.origin if base.origin.endswith("source") else "embedded source"
    request = LoadRequest(base.name, target, source.defines, source.fmad, ())
    return request.from_compiled(origin, compile_for(extended, base.name, target), source), symbols, refused


def _probe(
    program: str, source: Source, target: Target, names: Sequence[KernelName]
) -> tuple[dict[KernelName, str], dict[KernelName, str]]:
    """Compile a kernel that stores each name's address, and read off the symbol. That code never runs."""
    lines = (
        f'extern "C" __global__ void {_PROBE}{number}(void** __yarpgpu_out) '
        f"{{ *__yarpgpu_out = {name.address}; }}"
        for number, name in enumerate(names)
    )
    symbols: dict[KernelName, str] = {}
    refused: dict[KernelName, str] = {}
    try:
        ptx = ptx_for(source.with_lines(_FILE, lines), program, target)
    except ProgramError as error:
        errors = complaints(str(error))
        if {each.place.file for each in errors} != {_FILE}:
            raise
        if len(names) == 1:
            return {}, {names[0]: errors[0].message}
        for name in names:
            found, missed = _probe(program, source, target, [name])
            symbols |= found
            refused |= missed
        return symbols, refused
    kernels = set(re.findall(r"\.entry\s+([\w$]+)", ptx))
    for number, name in enumerate(names):
        body = re.search(rf"\.entry\s+{_PROBE}{number}\([^{{]*\{{([^}}]*)", ptx)
        used = kernels.intersection(re.findall(r"[\w$]+", body[1] if body else ""))
        if len(used) == 1 and _PROBE not in (symbol := used.pop()):
            symbols[name] = cxx.plain_symbols(symbol)
        else:
            refused[name] = "it is not a __global__ function"
    return symbols, refused
