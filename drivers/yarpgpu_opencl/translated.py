"""A module of PTX on an OpenCL device. Each kernel is translated and built when it is first asked for."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache as once
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from yarpgpu import ptx
from yarpgpu.driver import (
    Argument,
    ArgumentError,
    Code,
    CType,
    Dim3,
    KernelFault,
    KernelInfo,
    ProgramError,
    Span,
    cache,
)
from yarpgpu_opencl import choice, cl
from yarpgpu_opencl.compiler import BuildError, ClCompiler
from yarpgpu_opencl.kernel import enqueue
from yarpgpu_opencl.memory import ClBuffer, Queues
from yarpgpu_opencl.translate.host import (
    FLAG_BYTES,
    KEEP_ORDER,
    KERNEL,
    READ_ONLY,
    SLOT_BYTES,
    SPACES,
    Stop,
    Translation,
)

if TYPE_CHECKING:
    from yarpgpu.ptx.syntax import Module

_STATUS_WORDS = 7


class PtxModule:
    def __init__(self, code: Code, queues: Queues, allocate: Callable[[int], ClBuffer]) -> None:
        from yarpgpu.ptx.parser import parse  # `(device auto)` imports this file at every start.
        from yarpgpu_opencl.translate.variables import place_variables

        self.code = code
        self.syntax: Module = parse(code.data.decode(errors="replace"), code.name)
        self._placed = place_variables(self.syntax)
        self.buffers: dict[str, ClBuffer] = {}
        for space in SPACES:
            if placed := [each for each in self._placed.values() if each.space == space]:
                buffer = self.buffers[space] = allocate(placed[-1].offset + placed[-1].size + 4)
                queues.clear(Span(buffer, 0, buffer.nbytes))
                for _, offset, _, initial in placed:
                    data = np.frombuffer(initial, np.uint8)
                    queues.upload(queues.main, Span(buffer, offset, data.size), data)

    def variable(self, symbol: str) -> Span:
        if symbol not in self._placed:
            raise ProgramError(f"{self.code.name} has no variable {symbol}")
        space, offset, size, _ = self._placed[symbol]
        return Span(self.buffers[space], offset, size)


class PtxKernel:
    def __init__(self, module: PtxModule, info: KernelInfo, device: Any, compiler: ClCompiler) -> None:
        self.name = info.name
        self._module, self._info, self._device, self._compiler = module, info, device, compiler
        self._code = code = _translation(module, info, device)
        if code.parameter_bytes + 8 * (len(code.pointers) + len(code.extras)) > device.max_parameter_size:
            raise ProgramError(
                f"{self.name} has more parameters than the {device.max_parameter_size} bytes that this "
                "OpenCL device takes; pass the largest as an array"
            )
        self._room = device.local_mem_size
        self._status: ClBuffer | None = None
        self._seen = np.zeros(_STATUS_WORDS, np.uint32)
        self._set: tuple[Any, object] | None = None
        """The build whose arguments are set, and what they were set for."""
        self.can_stop = bool(code.stops)

    @cached_property
    def handle(self) -> Any:
        return self._build(has_overlaps=False)

    @cached_property
    def _for_overlaps(self) -> Any:
        return self._build(has_overlaps=True)

    def _build(self, *, has_overlaps: bool) -> Any:
        # PoCL 3.1 and 7.1 vectorise over threads as if no two accesses of one thread could meet, and then
        # `b[2 * t] = t; b[2 * t + 1] = b[2 * t + zero]` reads the old value. They vectorise no assembly.
        is_at_risk = choice.is_pocl(self._device) and (has_overlaps or self._code.revisits)
        macros = {READ_ONLY: "restrict" * (not has_overlaps), KEEP_ORDER: '__asm__ volatile("")' * is_at_risk}
        text = "".join(f"#define {name} {value}\n" for name, value in macros.items()) + self._code.text
        options = choice.fence_options(self._device) if self._code.has_fence else ""
        try:
            program = self._compiler.build(text, options or "")
        except BuildError as error:
            raise ProgramError(
                f"{self._module.code.name}: this device's compiler refuses {self.name} as OpenCL C. "
                f"Run it on (device cpu), and report this:\n{str(error)[:1000]}"
            ) from None
        return cl.Kernel(program, KERNEL)

    def launch(
        self, queues: Queues, grid: Dim3, block: Dim3, shared: int, arguments: Sequence[Argument]
    ) -> None:
        values: list[Any] = []
        if self._set is None or self._set[1] != (block, shared, arguments):
            self._set = None
            handle, values = self._bind(queues, shared, arguments)
            values += self._extras(queues, block, shared)
        else:
            handle = self._set[0]
        enqueue(queues, handle, grid, block, values)
        self._set = handle, (block, shared, list(arguments))
        if self._status:
            queues.download(queues.main, self._seen.view(np.uint8), Span(self._status, 0, self._seen.nbytes))

    def _bind(self, queues: Queues, shared: int, arguments: Sequence[Argument]) -> tuple[Any, list[Any]]:
        """The build that suits these arrays, and its parameters and buffers."""
        code, packed, spans = self._code, bytearray(self._code.parameter_bytes), {}
        for parameter, value in zip(self._info.parameters, arguments, strict=True):
            if isinstance(value, Span):
                spans[parameter.offset] = value
            else:
                packed[parameter.offset : parameter.offset + len(value)] = value
        for at in code.pointers:
            if at not in spans:
                word = packed[at : at + 8]
                spans[at] = queues.addresses.span_at(word) or Span(None, int.from_bytes(word, "little"), 0)
            packed[at : at + 8] = spans[at].offset.to_bytes(8, "little")
        if queues.addresses.are_in(packed):
            raise ArgumentError(
                f"{self.name}: a struct holds an array in a union or an integer; use a pointer"
            )
        packed[-8:] = shared.to_bytes(8, "little")
        overlaps = any(_overlap(spans[at], spans[b]) for at in code.written for b in code.pointers if at != b)
        buffers = (spans[at].buffer and spans[at].buffer.handle for at in code.pointers)
        return self._for_overlaps if overlaps else self.handle, [bytes(packed), *buffers]

    def _extras(self, queues: Queues, block: Dim3, shared: int) -> Iterator[Any]:
        code = self._code
        sizes = {
            "shared": max(code.static_shared_bytes + shared * code.has_dynamic_shared, 16),
            "flags": FLAG_BYTES,
            "slots": SLOT_BYTES * -(-math.prod(block) // 32) * 32,
        }
        if (total := sum(sizes.get(name, 0) for name in code.extras)) > self._room:
            raise ArgumentError(
                f"{self.name} needs {total} bytes of shared memory with block={block}, counting those in "
                f"which its threads meet, and this device has {self._room}; pass a smaller block, or use less"
            )
        for name in code.extras:
            if name in sizes:
                yield cl.LocalMemory(sizes[name])
            elif name in SPACES:
                yield self._module.buffers[name].handle
            else:
                if self._status is None:
                    self._status = ClBuffer(queues.context, self._seen.nbytes)
                    queues.clear(Span(self._status, 0, self._seen.nbytes))
                yield self._status.handle

    def take_fault(self, queues: Queues) -> KernelFault | None:
        """The `assert` or trap at which a launch that has ended gave up."""
        if not self._seen[0]:
            return None
        queues.finish()
        number, *indices = map(int, self._seen)
        self._seen[:], self._status, self._set = 0, None, None
        (what, file, line), (x, y, z, *rest) = self._code.stops[number - 1], indices
        thread, block = (x, y, z), (rest[0], rest[1], rest[2])
        place = f"{file}:{line}: " if file and line else ""
        message = f"{place}in {self.name}, thread {thread} of block {block} {what}."
        return KernelFault(message, kernel=self.name, block=block, thread=thread, file=file, line=line)


def _translation(module: PtxModule, info: KernelInfo, device: Any) -> Translation:
    if device.address_bits < 64 or not device.endian_little:
        raise ProgramError(
            f"{module.code.name}: CUDA needs a little-endian device with 64-bit addresses, and "
            f"{choice.describe(device)} is none. Run it on (device cpu)."
        )
    if info.is_cooperative:
        raise ProgramError(
            f"{module.code.name}: {info.name} uses grid.sync(), which OpenCL cannot run. "
            "Run it on (device cpu) or (device cuda)."
        )
    pointers = [at for each in info.parameters for at in _pointers_in(each.type, each.offset)]
    pointers += [p.offset for p in info.parameters if p.is_whole and p.size == 8 and not p.type]
    pointers = [at for at in pointers if not at % 8]  # A packed struct may have others, which are refused.
    features = choice.features(device)
    key = cache.key(_own_key(), module.code.data, repr((info.symbol, pointers, features)))
    if stored := cache.read(key):
        found = Translation(*json.loads(stored))
        return found._replace(stops=[Stop(*each) for each in found.stops])
    from yarpgpu_opencl.translate.writer import translate  # A warm start needs none of this.

    made = translate(module.syntax, info.symbol, pointers, features)
    cache.write(key, json.dumps(made).encode())
    return made


def _pointers_in(type_: CType | None, offset: int) -> Iterator[int]:
    if type_ and type_.kind == "pointer":
        yield offset
    for field in type_.fields or () if type_ and not type_.is_union else ():
        if field.type.kind in ("pointer", "record"):
            for index in range(math.prod(field.shape)):
                yield from _pointers_in(field.type, offset + field.offset + index * (field.type.size or 0))


def _overlap(first: Span, second: Span) -> bool:
    """Two buffers may lie over the same host memory."""
    if not (first.nbytes and second.nbytes):
        return False
    if first.buffer is not second.buffer and (first.buffer.host is None or second.buffer.host is None):
        return False
    distance = (second.buffer.address + second.offset) - (first.buffer.address + first.offset)
    return bool(-second.nbytes < distance < first.nbytes)


@once
def _own_key() -> str:
    folder = Path(__file__).with_name("translate")
    texts = (path.read_bytes() for path in sorted(folder.rglob("*.cl")))
    return cache.key(cache.code_key(folder, Path(ptx.__file__).parent), *texts)
