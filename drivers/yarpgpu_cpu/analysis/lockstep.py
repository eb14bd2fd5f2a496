"""Pass: keep a warp in lockstep where the kernel could notice that it runs as several slices.

The kernel could notice if, between two barriers, a thread may touch memory that another thread of its warp
writes. Any two accesses may conflict, unless their addresses prove otherwise. One thing is taken on trust: a
row pitch that is only known at launch does not give two threads the same element.

Assumes `simplify`, with the special registers still in place. Either widens `plan.slicing` to whole warps, or
sets `plan.ordered` to the operations at which the slices of a warp must take turns.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import TypeAlias

from yarpgpu.driver import Dim3
from yarpgpu.ptx.graphs import components
from yarpgpu_cpu.analysis.roots import certain_roots, guess_roots
from yarpgpu_cpu.graph import Atom, BasicBlock, Const, FlowGraph, Op, Window, to_signed
from yarpgpu_cpu.plan import WARP, AddressRoot, KernelPlan, Slicing

_MAX_TURNS = 48
_MAX_TERMS = 32
_MAX_RUN = 16
_AXES = X, Y, Z = 0, 1, 2

Polynomial: TypeAlias = dict[tuple[int, ...], int]
"""The coefficient of each product of unknowns. Unknowns are numbered; 0 to 2 are `threadIdx`."""


def keep_lockstep(plan: KernelPlan) -> None:
    ordered, warps = _find_ordered(plan), Slicing.of_warps(plan.variant.block)
    can_take_turns = plan.slicing.by_rows and not warps.by_rows and not plan.independent
    if ordered and (not can_take_turns or len(ordered) > _MAX_TURNS):
        plan.slicing = warps
    else:
        plan.ordered = ordered


def _find_ordered(plan: KernelPlan) -> set[Op]:
    """The operations that no thread may start before its whole warp has made the earlier ones."""
    kernel, distinct = plan.kernel, plan.variant.distinct
    roots = certain_roots(kernel, guess_roots(kernel, plan.pointers))
    indices = _Indices(kernel, plan.variant.block)

    def conflicts(accesses: dict[Op, bool]) -> Iterator[Op]:
        # A warp prints one line from each of its threads before any prints the next.
        prints = [op for op in accesses if op.kind == "host"]
        yield from prints if sum(1 + accesses[op] for op in prints) > 1 else ()
        for ops in _by_memory([op for op in accesses if op.kind != "host"], roots, distinct=distinct):
            repeats = any(accesses[op] for op in ops)
            if (repeats or len(ops) > 1) and not _commute(ops) and not indices.keep_apart(ops, repeats):
                yield from ops

    ordered = {op for accesses in _between_barriers(kernel) for op in conflicts(accesses)}
    # Consecutive accesses that do not conflict with each other, such as a pixel's channels, share one turn.
    for ops in (block.ops for block in kernel.blocks):
        run: dict[Op, bool] = {}
        for op in [op for op in ops if op in ordered]:
            if 0 < len(run) < _MAX_RUN and not any(conflicts(run | {op: False})):
                ordered.remove(op)
            else:
                run.clear()
            run[op] = False
    return ordered


def _between_barriers(kernel: FlowGraph) -> Iterator[dict[Op, bool]]:
    """The accesses and `printf`s from the entry or a barrier to the next ones, and whether each repeats."""

    def onward(block: BasicBlock) -> list[BasicBlock]:
        return [] if block.exit == "barrier" else block.successors

    for entry in (kernel.blocks[0], *(b.successors[0] for b in kernel.blocks if b.exit == "barrier")):
        yield {
            op: len(cycle) > 1
            for cycle in components(entry, onward)
            for block in cycle
            for op in block.ops
            if op.kind in ("load", "store", "atomic") or (op.kind == "host" and op.detail == "vprintf")
        }


def _by_memory(ops: list[Op], roots: dict[Atom, AddressRoot], *, distinct: bool) -> Iterator[list[Op]]:
    """Group the accesses, so that any two that may touch the same byte are in one group."""
    for space in ("global", "shared"):
        groups: dict[AddressRoot | None, list[Op]] = defaultdict(list)
        for op in ops:
            root = roots.get(op.args[0])
            found = root.space if isinstance(root, Window) else "global" if root else op.detail.space
            if found in (space, "generic") and op.detail.space != "const":
                groups[root if distinct or space == "shared" else None].append(op)
        yield from [list(itertools.chain(*groups.values()))] if None in groups else groups.values()


def _commute(ops: list[Op]) -> bool:
    """Whether all are loads, or all are the same atomic update, whose order affects only rounding."""
    if all(op.kind == "load" for op in ops):
        return True
    update = ops[0].detail.update
    alike = all(op.detail.update == update and not op.results for op in ops)
    return alike and update.startswith(("add", "min", "max", "and", "or", "xor"))


class _Indices:
    """A kernel's integers as polynomials. An index is taken not to wrap round in 32 bits."""

    def __init__(self, kernel: FlowGraph, block: Dim3) -> None:
        self._block = block
        self._numbers: dict[Hashable, int] = {f"tid.{name}": axis for axis, name in enumerate("xyz")}
        self._fixed: set[int] = set()
        """The unknowns that are the same for all threads of a block, at all times."""
        self._known: dict[Atom, Polynomial] = {}
        for op in kernel.ops():
            for result in op.results:
                self._known[result] = self._evaluate(op, result)

    def _of(self, value: Atom) -> Polynomial:
        if isinstance(value, Const):
            return _sum({(): value.signed})
        return self._known[value] if value in self._known else self._unknown(value, fixed=False)

    def _unknown(self, key: Hashable, *, fixed: bool) -> Polynomial:
        number = self._numbers.setdefault(key, len(self._numbers))
        if fixed:
            self._fixed.add(number)
        return {(number,): 1}

    def _evaluate(self, op: Op, result: Atom) -> Polynomial:
        if op.kind == "special":
            register, _, axis = op.detail.partition(".")
            if register == "ntid":
                return {(): self._block["xyz".index(axis)]}
            return self._unknown(op.detail, fixed=register in ("ctaid", "nctaid"))
        if op.kind in ("param", "variable", "window"):
            return self._unknown((op.kind, op.detail, result.bits), fixed=True)
        given = [self._of(arg) for arg in op.args]
        found = _arithmetic(op, given) if all(value.bits >= 32 for value in (result, *op.args)) else None
        if found is not None and len(found) <= _MAX_TERMS and all(len(term) <= _MAX_TERMS for term in found):
            return found
        steady = op.is_pure or (op.kind == "load" and op.detail.read_only)
        fixed = steady and all(map(self._fixed.issuperset, itertools.chain(*given)))
        return self._unknown(result, fixed=fixed)

    def keep_apart(self, ops: list[Op], repeats: bool) -> bool:
        """Whether the order in which the threads of a warp make these accesses cannot matter."""
        addresses = [dict(self._of(op.args[0])) for op in ops]
        places = [(a.pop((), 0), op.detail.total) for a, op in zip(addresses, ops, strict=True)]
        index = addresses[0]
        if any(address != index for address in addresses):
            return False
        touched = [at for start, size in places for at in range(start, start + size)]
        steps, pitched, irregular = [0, 0, 0], set(), []
        for term, factor in index.items():
            match [unknown for unknown in term if unknown not in self._fixed]:
                case []:
                    continue
                case [axis] if axis in _AXES and len(term) == 1:
                    steps[axis] = factor
                case [axis] if axis in (Y, Z):
                    pitched.add(axis)
                case _:
                    irregular.append(term)
        extent = max(touched) - min(touched) + 1
        # Rows are trusted to lie apart if a thread keeps to its element, or if a row only fills its tile.
        # A load further along the tile may well be meant to reach the next row.
        only_stores = all(op.kind == "store" for op in ops)
        tile = abs(index.get((self._numbers.get("ctaid.x", -1),), 0)) * only_stores
        stays_in_row = extent <= max(abs(steps[X]), tile - (self._block[X] - 1) * abs(steps[X]))
        if not irregular and (stays_in_row or not pitched):
            distances = _distances(self._block, tuple(steps), frozenset(pitched))
            return set(touched).isdisjoint(at + distance for at in touched for distance in distances)
        # Stores to the fields of an element meet only in one instruction, where any thread may win.
        element = math.gcd(*(factor for term, factor in index.items() if not self._fixed.issuperset(term)))
        return only_stores and not repeats and extent <= element and len(set(touched)) == len(touched)


@functools.lru_cache(64)
def _distances(block: Dim3, steps: tuple[int, ...], pitched: frozenset[int]) -> set[int]:
    """The distances between the addresses of any two threads of a warp that agree on the `pitched` axes."""
    rows = defaultdict(list)
    for number, (z, y, x) in enumerate(itertools.product(*map(range, reversed(block)))):
        row = number // WARP, y * (Y in pitched), z * (Z in pitched)
        rows[row].append(x * steps[X] + y * steps[Y] + z * steps[Z])
    return {abs(a - b) for row in rows.values() for a, b in itertools.combinations(row, 2)}


def _arithmetic(op: Op, given: list[Polynomial]) -> Polynomial | None:
    match op.kind, given, op.args[-1:]:
        case ("sext" | "zext" | "trunc", [a], _):
            return a
        case ("add", [a, b], _):
            return _sum(a, b)
        case ("sub", [a, b], _):
            return _sum(a, _product(b, {(): -1}))
        case ("mul", [a, b], _):
            return _product(a, b)
        case ("shl", [a, _], [Const() as shift]):
            return _product(a, {(): 1 << shift.value})
        case ("xor", [a, b], [Const(signed=-1)]):
            return _sum(_product(a, b), b)
        case ("or", [a, b], [Const() as low]) if not math.gcd(*a.values()) % (1 << low.value.bit_length()):
            return _sum(a, b)
    return None


def _sum(*polynomials: Polynomial) -> Polynomial:
    total: Polynomial = defaultdict(int)
    for polynomial in polynomials:
        for term, factor in polynomial.items():
            total[term] += factor
    return {term: wrapped for term, factor in total.items() if (wrapped := to_signed(factor, 64))}


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    return _sum(*({tuple(sorted(s + t)): m * n} for s, m in a.items() for t, n in b.items()))
