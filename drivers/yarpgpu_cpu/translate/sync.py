"""Translates the instructions that involve other threads: barriers and warp operations."""

from __future__ import annotations

from collections.abc import Callable

from yarpgpu.ptx.syntax import TYPE_BITS, Instruction, Integer
from yarpgpu_cpu.graph import Atom, BasicBlock, Collective, Const, MemoryAccess
from yarpgpu_cpu.instructions import Unsupported
from yarpgpu_cpu.translate.assembler import BARRIER_WORDS
from yarpgpu_cpu.translate.frames import CallFrame
from yarpgpu_cpu.translate.memory import allow, operands

_REDUCTIONS = {f"{name}.{type_}" for name in ("add", "min", "max") for type_ in ("u32", "s32")}
_REDUCTIONS |= {"and.b32", "or.b32", "xor.b32"}


def _mode(instruction: Instruction, modes: tuple[str, ...], *others: str) -> str:
    allow(instruction, *modes, *others)
    chosen = [modifier for modifier in instruction.modifiers if modifier in modes]
    if len(chosen) != 1:
        raise Unsupported(f"it needs one of .{', .'.join(modes)}")
    return chosen[0]


def _collective(
    frame: CallFrame,
    instruction: Instruction,
    what: Collective,
    results: tuple[str, ...],
    types: tuple[str, ...],
) -> None:
    """Without `.sync`, as before sm_70, there is no member mask and all active lanes take part."""
    synchronises = "sync" in instruction.modifiers
    destination, *given = operands(instruction, 1 + len(types) + synchronises)
    args: list[Atom] = [frame.read(*pair) for pair in zip(given, (*types, "b32"), strict=False)]
    if not synchronises:
        args.append(frame.code.value("warp", 32, Const(32, 0), detail=Collective("activemask")))
    values = frame.code.emit("warp", [TYPE_BITS[type_] for type_ in results], args, what)
    frame.write_all(destination, values, results)


def _shuffle(frame: CallFrame, instruction: Instruction) -> None:
    mode = _mode(instruction, ("up", "down", "bfly", "idx"), "sync", "b32")
    _collective(frame, instruction, Collective("shfl", mode), ("b32", "pred"), ("b32", "b32", "b32"))


def _vote(frame: CallFrame, instruction: Instruction) -> None:
    mode = _mode(instruction, ("all", "any", "uni", "ballot"), "sync", "pred", "b32")
    result = "b32" if mode == "ballot" else "pred"
    _collective(frame, instruction, Collective("vote", mode), (result,), ("pred",))


def _match(frame: CallFrame, instruction: Instruction) -> None:
    mode = _mode(instruction, ("any", "all"), "sync", "b32", "b64")
    type_ = "b64" if "b64" in instruction.modifiers else "b32"
    _collective(frame, instruction, Collective("match", mode), ("b32", "pred"), (type_,))


def _reduce(frame: CallFrame, instruction: Instruction) -> None:
    mode = ".".join(modifier for modifier in instruction.modifiers if modifier != "sync")
    if mode not in _REDUCTIONS:
        raise Unsupported(f"it needs one of .{', .'.join(sorted(_REDUCTIONS))}")
    _collective(frame, instruction, Collective("redux", mode), ("b32",), ("b32",))


def _active_mask(frame: CallFrame, instruction: Instruction) -> None:
    allow(instruction, "b32")
    mask = frame.code.value("warp", 32, Const(32, 0), detail=Collective("activemask"))
    frame.write(operands(instruction, 1)[0], mask)


def _elect(frame: CallFrame, instruction: Instruction) -> None:
    """Elect the highest lane of the mask. PTX allows any, as long as the choice is always the same."""
    code = frame.code
    allow(instruction, "sync")
    destination, mask = operands(instruction, 2)
    ballot = Collective("vote", "ballot")
    members = code.value("warp", 32, Const(1, 1), frame.read(mask, "b32"), detail=ballot)
    leader = code.compute("bfind.u32", members)
    elected = code.compare("eq", code.binary("xor", leader, frame.symbol("%laneid")), 0)
    frame.write_all(destination, [leader, elected], ("b32", "pred"))


def _counted_barrier(frame: CallFrame, instruction: Instruction) -> None:
    """PTX ISA, "bar": a warp counts as 32 threads. One of its lanes adds them to a word, and polls that.

    The word's low half counts arrivals. The warp that completes a round carries them into the high half.
    """
    code, warp, fence = frame.code, Const(32, 0xFFFFFFFF), 'syncscope("singlethread") seq_cst'
    allow(instruction, "cta", "sync", "arrive", "aligned")
    number, threads = (frame.read(operand, "u32") for operand in operands(instruction, 2))
    offset = code.binary("add", code.binary("shl", code.binary("and", number, 15), 3), BARRIER_WORDS)
    word = code.binary("add", code.reserved(), code.resize(offset, 64))
    access = MemoryAccess("shared", 4, volatile=True)
    done, early, again = BasicBlock(), BasicBlock(), BasicBlock()

    def add(amount: Atom) -> Atom:
        return code.value("atomic", 32, word, amount, detail=access._replace(update="add.u32"))

    code.emit("warp", [], [warp], Collective("sync"))
    present = code.value("warp", 32, Const(1, 1), warp, detail=Collective("vote", "ballot"))
    leader = code.compute("bfind.u32", present)
    code.branch(code.compare("ne", code.binary("xor", leader, frame.symbol("%laneid")), 0), done)
    code.emit("fence", [], [], fence)
    before = add(Const(32, 32))
    count = code.binary("and", before, 0xFFFF)
    code.branch(code.compare("ne", code.compute("rem.u32", code.binary("add", count, 32), threads), 0), early)
    add(code.binary("sub", Const(32, 1 << 16), threads))
    code.leave(done)
    code.block = early
    if "sync" in instruction.modifiers:
        own = code.binary("add", code.binary("lshr", before, 16), code.compute("div.u32", count, threads))
        code.enter(again)
        rounds = code.binary("lshr", code.value("load", 32, word, detail=access), 16)
        code.branch(code.compare("sle", code.resize(code.binary("sub", rounds, own), 16), 0), again)
    code.enter(done)
    code.emit("warp", [], [warp], Collective("sync"))


def _barrier(frame: CallFrame, instruction: Instruction) -> None:
    """Barriers that the whole block joins are all alike, so their number does not matter."""
    code, modifiers, given = frame.code, instruction.modifiers, instruction.operands
    if modifiers == ("warp", "sync"):
        code.emit("warp", [], [frame.read(operands(instruction, 1)[0], "b32")], Collective("sync"))
        return
    reduces = "red" in modifiers
    if "arrive" in modifiers or len(given) > (3 if reduces else 1):
        if reduces or given[:1] == (Integer(0),):
            raise Unsupported("a barrier for a part of a block cannot reduce, nor have the number 0")
        _counted_barrier(frame, instruction)
        return
    code.kernel.splits_warps_at_barriers |= instruction.opcode == "barrier" and "aligned" not in modifiers
    if not reduces:
        allow(instruction, "cta", "sync", "aligned")
        code.suspend("barrier")
        return
    mode = _mode(instruction, ("popc", "and", "or"), "cta", "red", "aligned", "u32", "pred")
    destination, _, predicate = operands(instruction, 3)
    code.emit("tally", [], [code.binary("xor", frame.read(predicate, "pred"), int(mode == "and"))])
    code.suspend("barrier")
    count = code.value("tallied", 32)
    relation = "eq" if mode == "and" else "ne"
    frame.write(destination, count if mode == "popc" else code.compare(relation, count, 0))


DECODERS: dict[str, Callable[[CallFrame, Instruction], None]] = {
    "bar": _barrier,
    "barrier": _barrier,
    "shfl": _shuffle,
    "vote": _vote,
    "match": _match,
    "redux": _reduce,
    "activemask": _active_mask,
    "elect": _elect,
}
