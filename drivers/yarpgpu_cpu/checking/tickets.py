"""Gives each value that comes from a shuffle a *ticket*, which is nonzero in the lanes where it is undefined.

A reduction over part of a warp reads lanes that take no part, and drops what it gets from them. So only the
use of such a value is an error: in an address, a branch, a store or a call.
"""

from __future__ import annotations

from yarpgpu_cpu.checking.accesses import opcode_of
from yarpgpu_cpu.graph import Atom, BasicBlock, Const, Op, Phi, Var, propagate
from yarpgpu_cpu.plan import VARYING, KernelPlan

CLEAN = Const(32, 0)


def is_shuffle(op: Op) -> bool:
    """The shuffles that stand for a tensor core's instruction do not count."""
    return op.kind == "warp" and opcode_of(op) == "shfl" and op.detail.name == "shfl"


class Tickets:
    """Adds the tickets' phis at once. The caller adds the operations, from `follow` and for each shuffle."""

    def __init__(self, plan: KernelPlan, *, wanted: bool) -> None:
        self._plan = plan
        self._tickets: dict[Atom, Var] = {}
        if not wanted:
            return

        def note(values: list[Var]) -> bool:
            is_new = values[0] not in self._tickets
            if is_new:
                self._tickets |= dict.fromkeys(values, self._new(32, values[0].block))
            return is_new

        def at_op(op: Op) -> bool:
            if is_shuffle(op):
                return note(op.results[:1])
            return op.is_pure and any(arg in self._tickets for arg in op.args) and note(op.results)

        def at_phi(phi: Phi) -> bool:
            return any(value in self._tickets for value in phi.incoming.values()) and note([phi.result])

        propagate(plan.kernel, at_phi, at_op)
        for block in plan.kernel.blocks:
            block.phis += [
                Phi(self._tickets[phi.result], {source: self[v] for source, v in phi.incoming.items()})
                for phi in block.phis
                if phi.result in self._tickets
            ]

    def __getitem__(self, value: Atom) -> Atom:
        return self._tickets.get(value, CLEAN)

    def _new(self, bits: int, block: BasicBlock | None) -> Var:
        var = Var(bits, "ticket", block=block)
        self._plan.shapes.known[var] = VARYING
        return var

    def follow(self, op: Op) -> list[Op]:
        """The operations that compute the ticket of a pure operation's results."""
        result, made = self._tickets.get(op.results[0]), list[Op]()
        if result is None:
            return made

        def make(kind: str, *args: Atom, into: Var | None = None) -> Var:
            var = into or self._new(32, op.results[0].block)
            var.op = Op(kind, [var], list(args))
            made.append(var.op)
            return var

        given = [self[arg] for arg in op.args]
        if op.kind == "select":
            given = [given[0], make("select", op.args[0], *given[1:])]
        elif op.kind in ("and", "or") and op.results[0].bits == 1 and CLEAN in given:
            # The clean operand may decide alone.
            clean = given.index(CLEAN)
            arms = given[1 - clean], CLEAN
            given = [make("select", op.args[clean], *(arms if op.kind == "and" else arms[::-1]))]
        worst, *others = (ticket for ticket in given if ticket != CLEAN)
        for other in others[:-1]:
            worst = make("umax", worst, other)
        make("umax", worst, others[-1] if others else CLEAN, into=result)
        return made
