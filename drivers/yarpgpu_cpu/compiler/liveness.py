"""Which registers or values are still needed where."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from yarpgpu_cpu.compiler.ir import Block, Operand, Var, predecessors


def _itself(operand: Operand) -> Iterable[Var]:
    return (operand,) if isinstance(operand, Var) else ()


def live_in(
    blocks: list[Block],
    needs: Callable[[Operand], Iterable[Var]] = _itself,
    also: Callable[[Block], Iterable[Operand]] = lambda _: (),
) -> dict[Block, dict[Var, None]]:
    """For each block, what it or a later one reads before writing, its own phis aside, as an ordered set.

    `needs` says what using an operand reads, and `also` what a block uses that is no operand.
    """
    live: dict[Block, dict[Var, None]] = {block: {} for block in blocks}
    written: dict[Block, set[Var]] = {}
    work: list[tuple[Block, Var]] = []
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
