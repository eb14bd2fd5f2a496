"""Translates the tensor cores' instructions into loads, shuffles and scalar arithmetic.

PTX ISA, "Warp Level Matrix Multiply-Accumulate Instructions". A warp is eight quads of four lanes, and a
matrix is cut into tiles of eight lines: rows for A and the sums, columns for B. Each quad holds one line of
every tile. Of a factor's line a lane holds one register, and of a line of sums two elements. The manual fixes
this for `mma` and leaves `wmma` open, which gets the same layout here.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import product

from yarpgpu.ptx import syntax
from yarpgpu.ptx.operands import ungroup
from yarpgpu.ptx.syntax import TYPE_BITS, Instruction
from yarpgpu_cpu.graph import Atom, BasicBlock, Collective, Const, MemoryAccess, Var
from yarpgpu_cpu.instructions import Unsupported
from yarpgpu_cpu.translate.assembler import Assembler
from yarpgpu_cpu.translate.frames import CallFrame
from yarpgpu_cpu.translate.memory import allow, operands

_WARP = Const(32, 0xFFFFFFFF)
_SPACES = ("global", "shared", "shared::cta")
_SUMS = {"f16": ("f16", "f32"), "bf16": ("f32",), "tf32": ("f32",), "f64": ("f64",)}
_SUMS |= {"s8": ("s32",), "u8": ("s32",)}
"""For each type of factor, the types that its products are summed in."""
_SHAPES = {"m16n16k16", "m32n8k16", "m8n32k16", "m16n16k8", "m8n8k4", "m8n8k16"}
_SHAPES |= {"m16n8k4", "m16n8k8", "m16n8k16", "m16n8k32"}


def _parts(instruction: Instruction, *others: str) -> tuple[int, int, int, list[str]]:
    """An instruction's m, n and k, and its types."""
    types = [
        modifier for modifier in instruction.modifiers if modifier in _SUMS or modifier in ("f32", "s32")
    ]
    allow(instruction, "sync", "aligned", "row", "col", *_SHAPES, *types, *others)
    shape = next((modifier for modifier in instruction.modifiers if modifier in _SHAPES), "")
    if not (shape and types) or (shape == "m8n8k4" and set(types) != {"f64"}):
        raise Unsupported("it does not have this shape for these types")
    m, n, k = map(int, re.findall(r"\d+", shape))
    return m, n, k, types


def _register_bits(type_: str) -> int:
    return max(32, TYPE_BITS[type_])


def _per_register(type_: str) -> int:
    return _register_bits(type_) // TYPE_BITS[type_]


def _registers(operand: syntax.Operand, count: int, *, may_repeat: bool = False) -> list[syntax.Operand]:
    """A `wmma` factor of halves always has eight registers, which repeat if it needs fewer."""
    given = list(ungroup((operand,)))
    if not count or len(given) != (8 if may_repeat else count):
        raise Unsupported(f"a fragment of {len(given)} registers does not fit its shape")
    return given


def _elements(code: Assembler, register: Atom, type_: str) -> list[Atom]:
    return [code.field(register, at, TYPE_BITS[type_]) for at in range(0, register.bits, TYPE_BITS[type_])]


def _joined(code: Assembler, elements: list[Atom]) -> list[Atom]:
    bits = elements[0].bits
    each = max(1, 32 // bits)
    groups = (elements[start : start + each] for start in range(0, len(elements), each))
    return [code.pack(bits * each, [(value, bits * n) for n, value in enumerate(group)]) for group in groups]


def _widened(code: Assembler, register: Atom, type_: str) -> list[Atom]:
    """A register's elements, in the type that the arithmetic uses."""
    elements = _elements(code, register, type_)
    if type_ in ("f16", "bf16"):
        return [code.compute(f"cvt.f32.{type_}", element) for element in elements]
    if type_ == "tf32":
        return [code.binary("and", register, -1 << 13)]
    return [code.resize(element, register.bits, signed=type_ == "s8") for element in elements]


def _quad_and_member(frame: CallFrame) -> tuple[Atom, Atom]:
    lane = frame.symbol("%laneid")
    return frame.code.binary("lshr", lane, 2), frame.code.binary("and", lane, 3)


def _from_lane(code: Assembler, value: Atom, lane: Atom) -> Atom:
    shuffle = Collective("shfl", "idx")
    words = _elements(code, value, "b32")
    moved = (code.emit("warp", [32, 1], [word, lane, Const(32, 31), _WARP], shuffle)[0] for word in words)
    return code.pack(value.bits, [(word, 32 * n) for n, word in enumerate(moved)])


def _multiply(frame: CallFrame, instruction: Instruction) -> None:
    """A loop of four rounds, one for each member of the quads that hold a sum's row and its column."""
    code, is_wmma = frame.code, instruction.opcode == "wmma"
    m, n, k, types = _parts(instruction, "mma", "satfinite", "rn")
    if is_wmma and len(types) == 2:
        types[1:1] = "f16", "f16"
    if len(types) != 4 or not all(types[s] in _SUMS.get(types[f], ()) for s in (0, 3) for f in (1, 2)):
        raise Unsupported("its types do not go together")
    d_type, a_type, b_type, c_type = types
    if TYPE_BITS[a_type] != TYPE_BITS[b_type]:
        raise Unsupported("its factors' types differ in size")
    saturates = "satfinite" in instruction.modifiers
    if saturates and d_type != "s32":
        raise Unsupported("only integers saturate")
    if not is_wmma and [word for word in instruction.modifiers if word in ("row", "col")] != ["row", "col"]:
        raise Unsupported("it needs .row.col")

    def read(operand: syntax.Operand, count: int, type_: str, *, is_factor: bool = True) -> list[Atom]:
        given = _registers(operand, count, may_repeat=is_factor and is_wmma and type_ == "f16")
        return [frame.read(register, f"b{_register_bits(type_)}") for register in given[:count]]

    rows, columns, steps = m // 8, n // 8, k // (4 * _per_register(a_type))
    count = 2 * rows * columns
    d, *given = operands(instruction, 4)
    a, b = read(given[0], rows * steps, a_type), read(given[1], columns * steps, b_type)
    c = read(given[2], count // _per_register(c_type), c_type, is_factor=False)
    starts = [element for register in c for element in _widened(code, register, c_type)]
    sums, turn, again = [Var(start.bits, "sum") for start in starts], Var(32, "turn"), BasicBlock()
    for total, start in zip(sums, starts, strict=True):
        code.move(total, Const(32, 0) if saturates else start)
    code.move(turn, Const(32, 0))
    quad, member = _quad_and_member(frame)
    code.count(count * k)

    code.enter(again)
    row_lane = code.binary("add", code.binary("shl", quad, 2), turn)
    column_lane = code.binary("add", code.binary("shl", member, 3), turn)
    lanes = column_lane, code.binary("add", column_lane, 4)
    left = [_widened(code, _from_lane(code, register, row_lane), a_type) for register in a]
    right = [[_widened(code, _from_lane(code, register, lane), b_type) for register in b] for lane in lanes]
    add_product = {"s32": "mad.lo.s32", "f64": "fma.rn.f64"}.get(d_type, "fma.rn.f32")
    for total, (column, row, half) in zip(sums, product(range(columns), range(rows), (0, 1)), strict=True):
        for step in range(steps):
            for x, y in zip(left[step * rows + row], right[half][column * steps + step], strict=True):
                code.move(total, code.compute(add_product, x, y, total))
    code.move(turn, code.binary("add", turn, 1))
    code.branch(code.compare("ult", turn, 4), again)

    results: list[Atom] = [*sums]
    if saturates:
        results = [code.compute("add.sat.s32", *pair) for pair in zip(sums, starts, strict=True)]
    elif d_type == "f16":
        results = _joined(code, [code.compute("cvt.rn.f16.f32", total) for total in sums])
    for register, value in zip(_registers(d, len(results)), results, strict=True):
        frame.write(register, value)


def _move_fragment(frame: CallFrame, instruction: Instruction) -> None:
    """`wmma.load` and `wmma.store`, an element at a time."""
    code, modifiers = frame.code, instruction.modifiers
    which, stores = "".join(modifiers[1:2]), modifiers[:1] == ("store",)
    m, n, k, (type_, *_) = _parts(instruction, *(("store", "d") if stores else ("load", *"abc")), *_SPACES)
    if len(instruction.operands) not in (2, 3):
        raise Unsupported("it takes a fragment, an address and perhaps a stride")
    fragment, place = instruction.operands[1::-1] if stores else instruction.operands[:2]
    lines, length = {"a": (m, k), "b": (n, k)}.get(which, (m, n))
    is_factor = which in ("a", "b")
    run = _per_register(type_) if is_factor else 2
    tiles = [(line, at) for at in range(0, length, 4 * run) for line in range(0, lines, 8)]
    if which == "b":
        tiles.sort()

    lines_are_packed = ("col" in modifiers) == (which == "b")
    stride: Atom = Const(32, length if lines_are_packed else lines)
    if len(instruction.operands) == 3:
        stride = frame.read(instruction.operands[2], "u32")
    space = next((name for name in ("global", "shared") if name in modifiers), "generic")
    access, base = MemoryAccess(space, TYPE_BITS[type_] // 8), frame.address(place)
    quad, member = _quad_and_member(frame)
    places = []
    for (line, at), element in product(tiles, range(run)):
        across = code.binary("add", quad, line)
        along = code.binary("add", code.binary("mul", member, run), at + element)
        slow, fast = (across, along) if lines_are_packed else (along, across)
        index = code.resize(code.binary("add", code.binary("mul", slow, stride), fast), base.bits)
        places.append(code.binary("add", base, code.binary("mul", index, access.size)))

    count = len(places) // _per_register(type_)
    registers = _registers(fragment, count, may_repeat=is_factor and type_ == "f16")
    code.count(8 * len(places))
    code.emit("warp", [], [_WARP], Collective("sync"))
    if stores:
        words = (frame.read(register, f"b{_register_bits(type_)}") for register in registers)
        values = [element for word in words for element in _elements(code, word, type_)]
        for address, value in zip(places, values, strict=True):
            code.emit("store", [], [address, value], access)
        code.emit("warp", [], [_WARP], Collective("sync"))
    else:
        values = _joined(code, [code.value("load", 8 * access.size, at, detail=access) for at in places])
        for number, register in enumerate(registers):
            frame.write(register, values[number % count])


def _wmma(frame: CallFrame, instruction: Instruction) -> None:
    (_multiply if "mma" in instruction.modifiers else _move_fragment)(frame, instruction)


def _move_tiles(frame: CallFrame, instruction: Instruction) -> None:
    """`ldmatrix` and `stmatrix`: lane `8 * i + r` has the address of row r of tile i."""
    code, modifiers, stores = frame.code, instruction.modifiers, instruction.opcode == "stmatrix"
    allow(instruction, "sync", "aligned", "m8n8", "x1", "x2", "x4", "trans", "shared", "shared::cta", "b16")
    fragment, place = operands(instruction, 2)[:: -1 if stores else 1]
    registers = _registers(fragment, next((n for n in (1, 2, 4) if f"x{n}" in modifiers), 0))
    own, (quad, member) = code.resize(frame.address(place), 32), _quad_and_member(frame)
    # A load of the whole row finds a misaligned one, at which a GPU faults.
    used = code.binary("and", frame.symbol("%laneid"), 8 * len(registers) - 1)
    code.emit("load", [64, 64], [_from_lane(code, own, used)], MemoryAccess("shared", 8, 2))
    pieces: list[tuple[Atom, Atom]] = [(quad, code.binary("shl", member, 2))]
    if "trans" in modifiers:
        first = code.binary("shl", member, 1)
        pieces = [(code.binary("add", first, row), code.binary("shl", quad, 1)) for row in (0, 1)]
    access = MemoryAccess("shared", 4 // len(pieces))
    for tile, register in enumerate(registers):
        places = [
            code.binary("add", _from_lane(code, own, code.binary("add", row, 8 * tile)), offset)
            for row, offset in pieces
        ]
        if stores:
            values = _elements(code, frame.read(register, "b32"), f"b{8 * access.size}")
            for address, value in zip(places, values, strict=True):
                code.emit("store", [], [address, value], access)
        else:
            values = [code.value("load", 8 * access.size, address, detail=access) for address in places]
            frame.write(register, _joined(code, values)[0])


DECODERS: dict[str, Callable[[CallFrame, Instruction], None]] = {
    "mma": _multiply,
    "wmma": _wmma,
    "ldmatrix": _move_tiles,
    "stmatrix": _move_tiles,
}
