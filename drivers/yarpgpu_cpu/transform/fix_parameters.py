"""Pass: put the numbers of `variant.constants` in their parameters' places, and unroll what they decide.

A loop over a pixel's channels then looks as if the kernel had spelled out each. Assumes `structure`, and
registers. It copies the blocks that can still be reached, and structures the copy.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from yarpgpu_cpu.binary import MAX_FACTOR
from yarpgpu_cpu.graph import Atom, BasicBlock, Const, Loop, Op
from yarpgpu_cpu.plan import KernelPlan
from yarpgpu_cpu.transform.simplify import constant_results
from yarpgpu_cpu.transform.structure import structure

_MAX_UNROLLED_OPS = 400


class _Edge(NamedTuple):
    """An edge from a block of the copy, and the registers that are known on it."""

    source: BasicBlock
    side: int
    known: dict[Atom, Const]


def fix_parameters(plan: KernelPlan) -> None:
    kernel, constants = plan.kernel, dict(plan.variant.constants)
    entry = BasicBlock(exit="jump", successors=[kernel.blocks[0]])
    edges = {kernel.blocks[0]: [_Edge(entry, 0, {})]}
    copies: dict[BasicBlock, BasicBlock] = {}

    def link(block: BasicBlock) -> dict[Atom, Const]:
        """Lead the edges that wait for a block to its latest copy. Returns what is known on all of them."""
        arriving = edges.pop(block)
        for source, side, _ in arriving:
            source.successors[side] = copies[block]
        return {r: n for r, n in arriving[0].known.items() if all(e.known.get(r) == n for e in arriving)}

    def copy(block: BasicBlock) -> None:
        new = copies[block] = replace(block, ops=[], phis=[], successors=list(block.successors), loop=None)
        known = link(block)
        for op in block.ops:
            bits = op.results[0].bits if op.results else 0
            if op.kind == "param" and (op.detail, bits // 8) in constants:
                op = Op("move", op.results, [Const(bits, constants[op.detail, bits // 8])], None, op.origin)
            new.ops.append(replace(op, results=list(op.results), args=list(op.args)))
            found = constant_results(replace(op, args=[known.get(arg, arg) for arg in op.args]))
            for register in op.results:
                known.pop(register, None)
            known.update(zip(op.results, found, strict=False))
        if block.condition is not None and block.condition in known:
            new.jump(block.successors[not known[block.condition].value])
        for side, successor in enumerate(new.successors):
            edges.setdefault(successor, []).append(_Edge(new, side, known))

    def copy_all(blocks: list[BasicBlock], loop: Loop | None) -> None:
        for block in blocks:
            if block in edges and block.loop is loop:
                copy(block)
            elif block in edges and block.loop:
                copy_loop(block.loop)

    def copy_loop(loop: Loop) -> None:
        is_plain = all(block.loop is loop and not block.suspends for block in loop.blocks)
        if is_plain and sum(len(block.ops) for block in loop.blocks) <= _MAX_UNROLLED_OPS:
            before = {block: list(waiting) for block, waiting in edges.items()}
            for _ in range(MAX_FACTOR):
                copy_all(loop.blocks, loop)
                if loop.header not in edges:
                    return
            edges.clear()
            edges.update(before)
        changing = {register for block in loop.blocks for op in block.ops for register in op.results}
        edges[loop.header] = [
            edge._replace(known={r: n for r, n in edge.known.items() if r not in changing})
            for edge in edges[loop.header]
        ]
        copy_all(loop.blocks, loop)
        if loop.header in edges:
            link(loop.header)

    copy_all(kernel.blocks, None)
    kernel.blocks = [entry]
    structure(plan)
