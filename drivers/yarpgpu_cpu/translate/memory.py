"""Translates the instructions that move data or form addresses."""

from __future__ import annotations

from collections.abc import Callable

from yarpgpu.ptx import syntax
from yarpgpu.ptx.operands import ungroup
from yarpgpu.ptx.syntax import TYPE_BITS, Instruction
from yarpgpu_cpu import addresses
from yarpgpu_cpu.graph import Atom, BasicBlock, Const, MemoryAccess, Var
from yarpgpu_cpu.instructions import Unsupported
from yarpgpu_cpu.runtime.layout import STACK_NAME
from yarpgpu_cpu.translate.frames import CallFrame, element_layout
from yarpgpu_cpu.translate.subroutines import STACK_BYTES

_SPACES = {
    name: name.partition(":")[0] for name in ("global", "const", "local", "shared", "shared::cta", "param")
}
_SPACES |= {"param::entry": "param", "param::func": "param"}
_SCOPES = {"cta", "cluster", "gpu", "sys"}
_ORDERS = {"volatile", "relaxed", "acquire", "release", "acq_rel", "mmio"}
_HINTS = {"weak", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc", "v2", "v4", "v8"}
_INTEGERS = ("u32", "s32", "u64", "s64")
_ATOMICS = {
    "add": (*_INTEGERS, "f16", "f16x2", "bf16", "bf16x2", "f32", "f64"),
    "min": _INTEGERS,
    "max": _INTEGERS,
    "inc": ("u32",),
    "dec": ("u32",),
    "and": ("b32", "b64"),
    "or": ("b32", "b64"),
    "xor": ("b32", "b64"),
    "exch": ("b32", "b64"),
    "cas": ("b16", "b32", "b64"),
}


def operands(instruction: Instruction, count: int) -> tuple[syntax.Operand, ...]:
    """The first `count` operands. Only a cache policy may follow them."""
    if len(instruction.operands) != count + ("L2::cache_hint" in instruction.modifiers):
        raise Unsupported(f"it takes {count} operands")
    return instruction.operands[:count]


def allow(instruction: Instruction, *known: str) -> None:
    for modifier in instruction.modifiers:
        if modifier not in known:
            raise Unsupported(f"it has no modifier .{modifier}")


def _access(instruction: Instruction, *extra: str) -> tuple[MemoryAccess, str]:
    modifiers = instruction.modifiers
    type_, count = element_layout(instruction)
    caching = (modifier for modifier in modifiers if modifier.startswith(("L1::", "L2::")))
    allow(instruction, type_, *_SPACES, *_SCOPES, *_ORDERS, *_HINTS, *caching, *extra)
    space = next((_SPACES[modifier] for modifier in modifiers if modifier in _SPACES), "generic")
    volatile = any(modifier in _ORDERS or modifier == "cv" for modifier in modifiers)
    read_only = space == "const" or "nc" in modifiers
    return MemoryAccess(space, TYPE_BITS[type_] // 8, count, volatile, read_only), type_


def _named(operand: syntax.Operand) -> tuple[str, int]:
    """The symbol and offset of `[symbol + offset]`; for any other operand, no name."""
    if isinstance(operand, syntax.Address) and isinstance(operand.base, syntax.Symbol):
        return operand.base.name, operand.offset
    return "", 0


def _load(frame: CallFrame, instruction: Instruction) -> None:
    code = frame.code
    destination, source = operands(instruction, 2)
    access, type_ = _access(instruction)
    name, offset = _named(source)
    bits, offsets = 8 * access.size, range(offset, offset + access.total, access.size)
    inside = range(code.parameters.size or 0)
    start = frame.kernel_parameters.get(name)
    if start is not None and start + offset in inside and start + offset + access.total - 1 in inside:
        values = [code.value("param", bits, detail=start + at) for at in offsets]
    elif name in frame.pieces:
        values = [Var(bits) for _ in offsets]
        for value, at in zip(values, offsets, strict=True):
            code.move(value, frame.pieces[name].read(code, at, access.size))
    else:
        if access.space == "param" and not frame.function.is_kernel:
            access = access._replace(space="generic")
        values = code.emit("load", [bits] * access.count, [frame.address(source)], access)
    frame.write_all(destination, values, (type_,) * access.count)
    if "acquire" in instruction.modifiers:
        code.emit("fence", [], [], "acquire")


def _store(frame: CallFrame, instruction: Instruction) -> None:
    code = frame.code
    destination, source = operands(instruction, 2)
    access, type_ = _access(instruction)
    values = [
        Const(8 * access.size, 0) if item == syntax.Symbol("_") else frame.read(item, type_)
        for item in ungroup((source,))
    ]
    if len(values) != access.count:
        raise Unsupported(f"it stores {access.count} values, not {len(values)}")
    if "release" in instruction.modifiers:
        code.emit("fence", [], [], "release")
    name, offset = _named(destination)
    if name in frame.pieces:
        for index, value in enumerate(values):
            frame.pieces[name].write(code, offset + index * access.size, value)
    else:
        code.emit("store", [], [frame.address(destination), *values], access)


def _atomic(frame: CallFrame, instruction: Instruction) -> None:
    code = frame.code
    operation = next((modifier for modifier in instruction.modifiers if modifier in _ATOMICS), "")
    access, type_ = _access(instruction, operation, "noftz")
    if type_ not in _ATOMICS.get(operation, ()):
        raise Unsupported(f"it needs an atomic operation that takes .{type_}")
    returns = instruction.opcode == "atom"
    given = operands(instruction, returns + (3 if operation == "cas" else 2))
    address = frame.address(given[returns])
    values = [frame.read(operand, type_) for operand in ungroup(given[returns + 1 :])]
    each = len(values) // access.count
    if each != (2 if operation == "cas" else 1):
        raise Unsupported("it has the wrong number of values")
    # A vector atomic is atomic element by element.
    single = access._replace(count=1, volatile=True, update=f"{operation}.{type_}")
    olds = []
    for index in range(access.count):
        at = code.binary("add", address, index * access.size)
        args = [at, *values[index * each : (index + 1) * each]]
        olds += code.emit("atomic", [8 * access.size], args, single)
    if returns:
        frame.write_all(given[0], olds, (type_,) * access.count)


def _copy_async(frame: CallFrame, instruction: Instruction) -> None:
    """`cp.async` copies at once, which leaves its commits and waits nothing to do."""
    code, modifiers, given = frame.code, instruction.modifiers, instruction.operands
    if modifiers in (("async", "commit_group"), ("async", "wait_group"), ("async", "wait_all")):
        code.emit("fence", [], [], 'syncscope("singlethread") seq_cst')  # The checker looks for these.
        return
    caching = (modifier for modifier in modifiers if modifier.startswith("L2::"))
    allow(instruction, "async", "ca", "cg", "shared", "shared::cta", "global", *caching)
    given = given[: len(given) - ("L2::cache_hint" in modifiers)]
    size = given[2].value if len(given) in (3, 4) and isinstance(given[2], syntax.Integer) else 0
    if size not in (4, 8, 16):
        raise Unsupported("it copies 4, 8 or 16 bytes")
    destination, source = frame.address(given[0]), frame.address(given[1])
    whole, done = MemoryAccess("shared", 4, size // 4), BasicBlock()

    def copy(access: MemoryAccess, to: Atom, from_: Atom) -> None:
        values = code.emit("load", [8 * access.size] * access.count, [from_], access._replace(space="global"))
        code.emit("store", [], [to, *values], access)

    if given[-1] != given[2]:
        # The last operand is the number of bytes to read, or a predicate for none. Zeros follow them.
        wanted, enough, following, at = frame.read(given[3], "u32"), BasicBlock(), BasicBlock(), Var(32, "at")
        if isinstance(given[3], syntax.Register) and given[3].type == "pred":
            wanted = code.binary("mul", code.binary("xor", wanted, 1), size)
        code.branch(code.compare("uge", wanted, size), enough)
        code.emit("store", [], [destination, *[Const(32, 0)] * whole.count], whole)
        code.move(at, Const(32, 0))
        code.enter(following)
        code.branch(code.compare("eq", code.binary("sub", wanted, at), 0), done)
        to, from_ = (code.binary("add", p, code.resize(at, p.bits)) for p in (destination, source))
        copy(MemoryAccess("shared", 1), to, from_)
        code.move(at, code.binary("add", at, 1))
        code.leave(following)
        code.block = enough
    copy(whole, destination, source)
    code.enter(done)


def _allocate(frame: CallFrame, instruction: Instruction) -> None:
    """`alloca` has a stack of its own, so that it does not move the frames of recursive functions."""
    code, given = frame.code, instruction.operands
    allow(instruction, "u32", "u64")
    alignment = given[-1].value if len(given) == 3 and isinstance(given[-1], syntax.Integer) else 0
    destination, size, *_ = operands(instruction, 3 if alignment else 2)
    alignment = max(alignment, 16)
    start = code.binary("and", code.binary("add", code.allocated, alignment - 1), -alignment)
    code.move(code.allocated, code.binary("add", start, frame.read(size, "u64")))
    with_room = BasicBlock()
    code.branch(code.compare("ule", code.allocated, STACK_BYTES), with_room)
    code.fault("overflow", Const(64, STACK_BYTES))
    code.block = with_room
    stack = code.window("alloca", "local", STACK_NAME, STACK_BYTES)
    frame.write(destination, code.binary("add", stack, start))


def _save_or_restore(frame: CallFrame, instruction: Instruction) -> None:
    allow(instruction, "u32", "u64")
    (operand,) = operands(instruction, 1)
    if instruction.opcode == "stacksave":
        frame.write(operand, frame.code.allocated)
    else:
        frame.code.move(frame.code.allocated, frame.read(operand, "u64"))


def _move(frame: CallFrame, instruction: Instruction) -> None:
    code = frame.code
    type_ = instruction.modifiers[-1] if instruction.modifiers else ""
    if type_ not in TYPE_BITS:
        raise Unsupported("it needs a type")
    allow(instruction, type_, "v2", "v4")
    targets, sources = (ungroup((operand,)) for operand in operands(instruction, 2))
    bits = TYPE_BITS[type_]
    part = bits // max(len(targets), len(sources), 1)
    values: list[Atom]
    if len(targets) == len(sources):
        # Through new registers, since `mov.v2 {a, b}, {b, a}` swaps.
        values = [code.binary("or", frame.read(source, type_), 0) for source in sources]
    elif f"b{part}" not in TYPE_BITS or min(len(targets), len(sources)) != 1:
        raise Unsupported("its operands do not fit together")
    elif len(targets) == 1:
        values = [code.pack(bits, [(frame.read(s, f"b{part}"), n * part) for n, s in enumerate(sources)])]
    else:
        whole = frame.read(sources[0], type_)
        values = [code.field(whole, n * part, part) for n in range(len(targets))]
    for target, value in zip(targets, values, strict=True):
        frame.write(target, value)


def _convert_address(frame: CallFrame, instruction: Instruction) -> None:
    allow(instruction, "to", "u32", "u64", *_SPACES)
    destination, source = operands(instruction, 2)
    frame.write(destination, frame.read(source, "u64"))


def _is_space(frame: CallFrame, instruction: Instruction) -> None:
    code = frame.code
    allow(instruction, *_SPACES)
    destination, source = operands(instruction, 2)
    address = frame.read(source, "u64")
    window = code.binary("lshr", address, addresses.WINDOW_SHIFT)

    def within(value: Atom, low: int, high: int) -> Var:
        return code.compare("ult", code.binary("sub", value, low), high - low)

    match [_SPACES[modifier] for modifier in instruction.modifiers]:
        case ["global"]:
            answer = within(address, 1 << addresses.SLOT_SHIFT, addresses.CONSTANT_FLAG)
        case ["const"]:
            answer = within(address, addresses.CONSTANT_FLAG, 2 * addresses.CONSTANT_FLAG)
        case ["param"]:
            answer = within(address, addresses.window_start(0), 1 << addresses.WINDOW_SHIFT)
        case [space]:
            parity = code.compare("eq", code.binary("and", window, 1), int(space == "shared"))
            answer = code.binary("and", parity, within(window, 1, addresses.WINDOW_COUNT))
        case _:
            raise Unsupported("it needs one state space")
    frame.write(destination, answer)


def _fence(frame: CallFrame, instruction: Instruction) -> None:
    allow(instruction, "gl", "sc", *_SCOPES, *_ORDERS)
    # A block runs on one host thread, so within it only the compiler could reorder.
    scope = 'syncscope("singlethread") ' if "cta" in instruction.modifiers else ""
    frame.code.emit("fence", [], [], scope + "seq_cst")


def _hint(frame: CallFrame, instruction: Instruction) -> None:
    """On a GPU these instructions affect only timing."""


def _policy(frame: CallFrame, instruction: Instruction) -> None:
    for destination in instruction.operands[:1]:
        frame.write(destination, Const(64, 0))


DECODERS: dict[str, Callable[[CallFrame, Instruction], None]] = {
    "mov": _move,
    "cvta": _convert_address,
    "isspacep": _is_space,
    "ld": _load,
    "ldu": _load,
    "st": _store,
    "atom": _atomic,
    "red": _atomic,
    "cp": _copy_async,
    "alloca": _allocate,
    "stacksave": _save_or_restore,
    "stackrestore": _save_or_restore,
    "membar": _fence,
    "fence": _fence,
    **dict.fromkeys(("prefetch", "prefetchu", "applypriority", "discard"), _hint),
    **dict.fromkeys(("griddepcontrol", "nanosleep", "pmevent"), _hint),
    "createpolicy": _policy,
}
