"""The graph that the passes work on: one thread's program, as basic blocks of operations on untyped bits.

Pure operations:
    table                       a `Lowering` from the instruction tables
    add sub mul and or xor      these five rows are as in LLVM, and `analysis.affine` understands them
    shl lshr ashr               by a constant below the width
    smin smax umin umax
    sext zext trunc select
    icmp                        detail: the relation
    udiv sdiv urem srem         detail: the table's `Lowering`, which knows what division by zero gives
    move                        gone after SSA
    param variable window       a parameter by its offset; the address of a module variable or a `Window`
    special                     a special register, by name
    slice lane                  which SIMD vector of the block this is, and which lane of it

Operations with effects:
    load store atomic           detail: an `MemoryAccess`; the first argument is the address
    stores                      adjacent stores merged into one; the arguments of each, in turn
    fence clock
    warp                        detail: a `Collective`; the last argument is the member mask
    arrive meet                 the halves of a warp's rendezvous, where its lanes run independently
    tally tallied               count the threads whose predicate holds; that count, after the barrier
    host                        a call into Python; detail: the name of the request
    watch                       a call of the race checker; detail: the `WatchCall` that writes it
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from yarpgpu.ptx.graphs import reachable
from yarpgpu.ptx.syntax import Instruction

_MEMORY = {"load", "store", "stores", "atomic"}
_IMPURE = _MEMORY | {"fence", "clock", "warp", "arrive", "meet", "tally", "tallied", "host", "watch"}


@dataclass(eq=False, slots=True, repr=False)
class Var:
    """A register. After `to_ssa` it is a value that `op` defines, or a phi if `op` is None."""

    bits: int
    name: str = ""
    op: Op | None = None
    block: BasicBlock | None = None


class Const(NamedTuple):
    bits: int
    value: int

    @property
    def signed(self) -> int:
        return to_signed(self.value, self.bits)


Atom: TypeAlias = Var | Const


def const(bits: int, value: int) -> Const:
    return Const(bits, value % (1 << bits))


def to_signed(value: int, bits: int) -> int:
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


@dataclass(eq=False, slots=True)
class Op:
    kind: str
    results: list[Var]
    args: list[Atom]
    detail: Any = None
    origin: Instruction | None = None

    @property
    def is_pure(self) -> bool:
        return self.kind not in _IMPURE


class MemoryAccess(NamedTuple):
    """`count` adjacent elements of `size` bytes, aligned to their total."""

    space: str
    size: int
    count: int = 1  # type: ignore[assignment]  # hides tuple.count
    volatile: bool = False
    read_only: bool = False
    """Nothing changes this memory during the launch."""
    update: str = ""
    """For an atomic, its operation and type: "add.f32"."""

    @property
    def total(self) -> int:
        return self.size * self.count


class Collective(NamedTuple):
    """A warp operation: ("shfl", "down"), ("vote", "ballot"), ("redux", "min.s32"), ("sync", "")..."""

    name: str
    mode: str = ""
    exchanged: bool = False
    """Read the values that the other lanes left at their `arrive`; they may be at another instruction."""


@dataclass(eq=False)
class Window:
    """A shared variable, a local frame or the parameters. See `addresses`."""

    index: int
    space: str
    name: str
    size: int | None
    """None for dynamic shared memory."""


@dataclass(eq=False, slots=True)
class Phi:
    result: Var
    incoming: dict[BasicBlock, Atom]


@dataclass(eq=False, slots=True)
class Loop:
    """Entered only at `header`. Its blocks are contiguous, and the last one holds the only back edge."""

    header: BasicBlock
    parent: Loop | None
    blocks: list[BasicBlock] = field(default_factory=list)

    def __contains__(self, block: BasicBlock) -> bool:
        return self.header.index <= block.index <= self.blocks[-1].index


@dataclass(eq=False, slots=True, repr=False)
class BasicBlock:
    """After "barrier", threads wait for their whole block; after "yield", they only let others run."""

    ops: list[Op] = field(default_factory=list)
    phis: list[Phi] = field(default_factory=list)
    exit: Literal["jump", "branch", "barrier", "yield", "return"] = "return"
    successors: list[BasicBlock] = field(default_factory=list)
    condition: Atom | None = None
    """A branch goes to its first successor where this holds."""
    index: int = -1
    loop: Loop | None = None
    follows: Instruction | None = None
    """The barrier that leads to this block, if one does."""

    @property
    def suspends(self) -> bool:
        return self.exit in ("barrier", "yield")

    def jump(self, target: BasicBlock) -> None:
        self.exit, self.successors, self.condition = "jump", [target], None

    def branch(self, condition: Atom, yes: BasicBlock, no: BasicBlock) -> None:
        if yes is no:
            self.jump(yes)
        else:
            self.exit, self.successors, self.condition = "branch", [yes, no], condition

    def __repr__(self) -> str:
        return f"block{self.index}"


@dataclass(eq=False)
class FlowGraph:
    """A kernel with all its callees. `blocks[0]` is the entry, and `structure` lists the other blocks."""

    name: str
    blocks: list[BasicBlock]
    windows: list[Window]
    splits_warps_at_barriers: bool = False
    """Whether a barrier lacks `.aligned`, so that a warp's lanes may wait at different instructions."""

    def ops(self) -> Iterator[Op]:
        return (op for block in self.blocks for op in block.ops)

    def renumber(self, blocks: list[BasicBlock]) -> None:
        """Make `blocks` the kernel's list, and bring their indices and their loops up to date."""
        self.blocks = blocks
        for index, block in enumerate(blocks):
            block.index, loop = index, block.loop
            if loop and loop.header is block:
                loop.blocks = []
            while loop:
                loop.blocks.append(block)
                loop = loop.parent


def predecessors(blocks: list[BasicBlock]) -> dict[BasicBlock, list[BasicBlock]]:
    found: dict[BasicBlock, list[BasicBlock]] = {block: [] for block in blocks}
    for block in blocks:
        for successor in block.successors:
            found[successor].append(block)
    return found


def stored(op: Op) -> list[list[Atom]]:
    """The address and values of each store that a "store" or "stores" makes."""
    step = 1 + op.detail.count
    return [op.args[start : start + step] for start in range(0, len(op.args), step)]


def all_blocks(kernel: FlowGraph) -> list[BasicBlock]:
    return list(reachable(kernel.blocks[:1], lambda block: block.successors))


def inputs(kernel: FlowGraph) -> Callable[[Atom], list[Atom]]:
    """A function from a value to what it is computed from, through phis and pure operations."""
    phis = {phi.result: phi for block in kernel.blocks for phi in block.phis}

    def of(value: Atom) -> list[Atom]:
        if isinstance(value, Const):
            return []
        if value.op is None:
            return list(phis[value].incoming.values())
        return value.op.args if value.op.is_pure else []

    return of


def propagate(kernel: FlowGraph, at_phi: Callable[[Phi], int], at_op: Callable[[Op], int]) -> None:
    """Visit all phis and operations again and again, until every visit reports zero changes."""
    changed = True
    while changed:
        changed = False
        for block in kernel.blocks:
            changed |= any([*map(at_phi, block.phis), *map(at_op, block.ops)])


def _itself(operand: Atom) -> Iterable[Var]:
    return (operand,) if isinstance(operand, Var) else ()


def live_in(
    blocks: list[BasicBlock],
    needs: Callable[[Atom], Iterable[Var]] = _itself,
    also: Callable[[BasicBlock], Iterable[Atom]] = lambda _: (),
) -> dict[BasicBlock, dict[Var, None]]:
    """The values that are live at the start of each block, after its phis, as an ordered set.

    `needs` gives the values that a use of an operand reads, and `also` any extra values that a block reads.
    """
    live: dict[BasicBlock, dict[Var, None]] = {block: {} for block in blocks}
    written: dict[BasicBlock, set[Var]] = {}
    work: list[tuple[BasicBlock, Var]] = []
    for block in blocks:
        defined = written[block] = {phi.result for phi in block.phis}
        for op in block.ops:
            work += ((block, var) for arg in op.args for var in needs(arg) if var not in defined)
            defined.update(op.results)
        at_exit = [phi.incoming[block] for successor in block.successors for phi in successor.phis]
        at_exit += also(block)
        if block.condition is not None:
            at_exit.append(block.condition)
        work += ((block, var) for arg in at_exit for var in needs(arg) if var not in defined)

    sources = predecessors(blocks)
    while work:
        block, var = work.pop()
        if var not in live[block]:
            live[block][var] = None
            work += ((source, var) for source in sources[block] if var not in written[source])
    return live
