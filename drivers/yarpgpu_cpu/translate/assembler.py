"""Appends operations to the kernel that is being translated."""

from __future__ import annotations

from typing import Any, Literal

from yarpgpu.driver import CPU_OPERATIONS
from yarpgpu.ptx.syntax import TYPE_BITS, Instruction, Module, Variable
from yarpgpu_cpu import addresses
from yarpgpu_cpu.graph import Atom, BasicBlock, Const, FlowGraph, MemoryAccess, Op, Var, Window, const
from yarpgpu_cpu.instructions import Unsupported, look_up

BARRIER_WORDS = 288
"""Where the counted barriers are in the reserved shared memory, after what a GPU has there."""
_RESERVED_BYTES = BARRIER_WORDS + 16 * 8


class Assembler:
    def __init__(self, module: Module, name: str, parameter_bytes: int) -> None:
        self.module = module
        self.block = BasicBlock()
        self.origin: Instruction | None = None
        self.parameters = Window(0, "param", "the parameters", parameter_bytes)
        self.kernel = FlowGraph(name, [self.block], [self.parameters])
        self.allocated = Var(64, "allocated")
        """The bytes that a thread has taken with `alloca`."""
        self.reads_grid_workspace = False
        self._windows: dict[object, Window] = {}
        self._operations = 0

    def count(self, operations: int) -> None:
        """Refuse a kernel that grows too large. Call it before making the operations, to refuse quickly."""
        self._operations += operations
        if self._operations > CPU_OPERATIONS:
            raise Unsupported(f"with its calls, the kernel has more than {CPU_OPERATIONS:,} operations")

    def emit(self, kind: str, bits: list[int], args: list[Atom], detail: Any = None) -> list[Var]:
        results = [Var(width) for width in bits]
        self.block.ops.append(Op(kind, results, args, detail, self.origin))
        return results

    def value(self, kind: str, bits: int, *args: Atom, detail: Any = None) -> Var:
        return self.emit(kind, [bits], list(args), detail)[0]

    def binary(self, kind: str, a: Atom, b: Atom | int) -> Var:
        return self.value(kind, a.bits, a, const(a.bits, b) if isinstance(b, int) else b)

    def compare(self, relation: str, a: Atom, b: int) -> Var:
        return self.value("icmp", 1, a, const(a.bits, b), detail=relation)

    def compute(self, spelling: str, *args: Atom) -> Var:
        """The first result of a pure PTX instruction, such as "fma.rn.f32"."""
        opcode, *modifiers = spelling.split(".")
        lowering = look_up(opcode, tuple(modifiers))
        return self.emit("table", [TYPE_BITS[type_] for type_ in lowering.results], list(args), lowering)[0]

    def move(self, register: Var, value: Atom) -> None:
        self.block.ops.append(Op("move", [register], [value]))

    def resize(self, a: Atom, bits: int, *, signed: bool = False) -> Atom:
        if bits == a.bits:
            return a
        return self.value("trunc" if bits < a.bits else "sext" if signed else "zext", bits, a)

    def field(self, a: Atom, shift: int, bits: int) -> Atom:
        return self.resize(self.binary("lshr", a, shift) if shift else a, bits)

    def pack(self, bits: int, fields: list[tuple[Atom, int]]) -> Atom:
        """Join (value, shift) pairs."""
        whole: Atom | None = None
        for value, shift in fields:
            part = self.resize(value, bits)
            part = self.binary("shl", part, shift) if shift else part
            whole = part if whole is None else self.binary("or", whole, part)
        return whole or Const(bits, 0)

    def enter(self, block: BasicBlock) -> None:
        """Fall through into `block`."""
        self.block.jump(block)
        self.block = block

    def leave(self, target: BasicBlock | None) -> None:
        """Jump away, or with no target end the thread. What follows is unreachable."""
        if target:
            self.block.jump(target)
        self.block = BasicBlock()

    def branch(self, condition: Atom, target: BasicBlock) -> None:
        """Go to `target` if `condition` holds, and else carry on."""
        following = BasicBlock()
        self.block.branch(condition, target, following)
        self.block = following

    def suspend(self, how: Literal["barrier", "yield"]) -> None:
        previous = self.block
        self.enter(BasicBlock())
        previous.exit, self.block.follows = how, self.origin

    def fault(self, request: str, *args: Atom) -> None:
        self.emit("host", [], list(args), request)
        self.leave(None)

    def window(self, key: object, space: str, name: str, size: int | None) -> Var:
        """The address of the window for `key`, which is made on first use."""
        if key not in self._windows:
            others = sum(window.space == space for window in self.kernel.windows)
            index = 2 * others + (1 if space == "shared" else 2)
            if index >= addresses.WINDOW_COUNT or (size or 0) > addresses.MAX_WINDOW_BYTES:
                raise Unsupported(f"{name} takes more {space} memory than a kernel may have")
            self._windows[key] = Window(index, space, name, size)
            self.kernel.windows.append(self._windows[key])
        return self.value("window", 64, detail=self._windows[key])

    def reserved(self) -> Var:
        """The shared memory that sm_80 and later set aside for cooperative groups."""
        return self.window("reserved", "shared", "reserved shared memory", _RESERVED_BYTES)

    def clear_reserved(self) -> None:
        """Zero the reserved shared memory, if it is used. Its barriers rely on the GPU to do that."""
        if "reserved" in self._windows:
            access, zeros = MemoryAccess("shared", 8, 2), [Const(64, 0)] * 2
            for offset in range(0, _RESERVED_BYTES, access.total):
                self.emit("store", [], [self.binary("add", self.reserved(), offset), *zeros], access)
            self.suspend("barrier")

    def storage(self, variable: Variable, owner: str = "") -> Var:
        """The address of a shared or local variable. All unsized shared arrays are the same memory."""
        if variable.space == "shared" and variable.is_extern:
            return self.window("dynamic", "shared", variable.name, None)
        space = "shared" if variable.space == "shared" else "local"
        return self.window((owner, variable.name), space, variable.name, variable.size)
