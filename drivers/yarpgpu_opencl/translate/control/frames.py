"""Pass: turn the calls that cannot be inlined into jumps, with a stack of frames in a local array.

OpenCL has neither recursion nor pointers to functions. So each such function joins the kernel's body once,
and its address is a number. A frame holds the place to return to, the parameters, the results, the local
arrays, and the registers that must outlast a call.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from yarpgpu.ptx.blocks import Blocks
from yarpgpu.ptx.flatten import flatten
from yarpgpu.ptx.graphs import reachable
from yarpgpu.ptx.operands import CallOperands, like, names_in, results, sources, substitute
from yarpgpu.ptx.syntax import (
    TYPE_BITS,
    Address,
    Function,
    Instruction,
    Label,
    Module,
    Operand,
    Register,
    Symbol,
    Variable,
    lay_out,
)
from yarpgpu_opencl.translate.variables import function_address

STACK_BYTES = 4096
OVERFLOW = "overflow"
"""The modifier of the `trap` for a full stack."""
_STACK = Variable("the stack", "local", "b8", STACK_BYTES, 16, 0, is_array=True)
_RETURN = Variable("the place to return to", "local", "b32", 1, 4, 0)
_FRAME, _END = Register("the frame", "b64"), Register("the stack's end", "b64")


def with_frames(module: Module, flat: Function) -> Function:
    """Calls remain for functions that are defined elsewhere, or that take registers."""
    linker = _Linker(module)
    if not any(map(linker.callees, flat.instructions)):
        return flat
    return linker.link(flat)


class _Frame:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.kept = {} if function.is_kernel else _kept_across_calls(function)
        registers = dict.fromkeys(register for each in self.kept.values() for register in each)
        arrays = [each for each in function.variables.values() if each.space == "local"]
        own = (_RETURN, *function.parameters, *function.results, *arrays, *map(_room_for, registers))
        own = () if function.is_kernel else own
        self.offsets = {each.name: at for each, at in zip(own, lay_out(own), strict=True)}
        self.size = -(-(lay_out(own)[-1] + own[-1].size) // 16) * 16 if own else 0
        self.returns: list[str] = []


class _Linker:
    def __init__(self, module: Module) -> None:
        self.module, self.numbers = module, count()
        self.frames: dict[str, _Frame] = {}
        self.variables = {_STACK.name: _STACK}

    def callees(self, at: Instruction) -> list[Function]:
        """For a call through a pointer, all functions with as many parameters whose addresses are taken."""
        if at.opcode != "call":
            return []
        call, module = CallOperands.of(at), self.module
        names = {call.name}
        if not call.name:
            operands = [
                o
                for f in module.functions.values()
                for i in f.instructions
                for o in i.operands
                if i.opcode != "call"
            ]
            operands += [value for variable in module.variables.values() for value in variable.initialiser]
            names = {name.name for name in names_in(operands)}
        return [
            each
            for name, each in module.functions.items()
            if name in names
            and not (each.body is None or each.is_kernel)
            and (len(each.parameters), len(each.results)) == (len(call.arguments), len(call.results))
            and all(v.space == "param" and v.count for v in (*each.parameters, *each.results))
        ]

    def frame(self, function: Function) -> _Frame:
        if function.name not in self.frames:
            self.frames[function.name] = _Frame(flatten(self.module, function))
        return self.frames[function.name]

    def link(self, kernel: Function) -> Function:
        first, frames = kernel.instructions[0], self.frames
        frames[kernel.name] = _Frame(kernel)
        body: list[Instruction | Label] = [
            like(first, "mov.u64", _FRAME, Symbol(_STACK.name)),
            like(first, "add.u64", _END, _FRAME, STACK_BYTES),
        ]
        targets, done = {}, 0
        while done < len(frames):
            frame = list(frames.values())[done]
            body += self.statements(frame)
            tag, done = f"@{frame.function.name}", done + 1
            for name, labels in frame.function.branch_targets.items():
                targets[name + tag] = tuple(label + tag for label in labels)
        targets |= {f"returns@{name}": tuple(frame.returns) for name, frame in frames.items()}
        return replace(kernel, body=body, variables=self.variables, branch_targets=targets)

    def statements(self, frame: _Frame) -> Iterator[Instruction | Label]:
        function, tag = frame.function, f"@{frame.function.name}"
        own = {name: v for name, v in function.variables.items() if name not in frame.offsets}
        self.variables |= {name + tag: replace(v, name=name + tag) for name, v in own.items()}
        local = {
            *own,
            *function.branch_targets,
            *(e.name for e in function.body or () if isinstance(e, Label)),
        }
        steps: list[Instruction] = []

        def rename(name: Register | Symbol) -> Register | Symbol:
            if isinstance(name, Register):
                return Register(name.name + tag, name.type)
            if name.name in frame.offsets:
                steps.append(
                    like(
                        last,
                        "add.u64",
                        place := self.new("b64"),
                        _FRAME,
                        frame.offsets[name.name] + name.offset,
                    )
                )
                return place
            return Symbol(name.name + tag * (name.name in local), name.offset)

        yield Label(f"start{tag}")
        last = like(Instruction("", (), (), None, function.line), "ret")
        for position, each in enumerate([*(function.body or ()), last]):
            if isinstance(each, Label):
                yield Label(each.name + tag)
                continue
            last = each
            at = substitute(each, rename)
            yield from steps
            steps.clear()
            if self.callees(at):
                yield from self.call(frame, position, at)
            elif at.opcode == "ret" and not function.is_kernel:
                yield like(at, "ld.local.b32", place := self.new("b32"), Address(_FRAME, 0))
                yield like(at, "brx.idx", place, Symbol(f"returns{tag}"), guard=at.guard)
            else:
                yield at

    def call(self, caller: _Frame, position: int, at: Instruction) -> Iterator[Instruction | Label]:
        call, after = CallOperands.of(at), f"after@{next(self.numbers)}"
        kept = [
            (
                Register(f"{each.name}@{caller.function.name}", each.type),
                Address(_FRAME, caller.offsets[each.name]),
            )
            for each in caller.kept.get(position, ())
        ]
        yield from (like(at, f"st.local.{_room_for(r).type}", place, r) for r, place in kept)
        yield like(at, "add.u64", _FRAME, _FRAME, caller.size)
        for callee in map(self.frame, self.callees(at)):
            function, other, back = (
                callee.function,
                f"other@{next(self.numbers)}",
                f"back@{next(self.numbers)}",
            )
            if not call.name:
                number = function_address(self.module, function.name)
                yield like(at, "setp.ne.u64", differs := self.new("pred"), call.target, number)
                yield like(at, "bra", Symbol(other), guard=differs)
            yield like(at, "add.u64", end := self.new("b64"), _FRAME, callee.size)
            yield like(at, "setp.gt.u64", is_full := self.new("pred"), end, _END)
            yield like(at, f"trap.{OVERFLOW}", guard=is_full)
            yield like(at, "st.local.b32", Address(_FRAME, 0), len(callee.returns))
            callee.returns.append(back)
            for formal, actual in zip(function.parameters, call.arguments, strict=True):
                yield from self.copy(at, formal, actual, callee, is_result=False)
            yield from (like(at, "bra", Symbol(f"start@{function.name}")), Label(back))
            for formal, actual in zip(function.results, call.results, strict=True):
                yield from self.copy(at, formal, actual, callee, is_result=True)
            yield from (like(at, "bra", Symbol(after)), Label(other))
        yield from (like(at, "trap"), Label(after), like(at, "sub.u64", _FRAME, _FRAME, caller.size))
        yield from (like(at, f"ld.local.{_room_for(r).type}", r, place) for r, place in kept)

    def copy(
        self, at: Instruction, formal: Variable, actual: Operand, callee: _Frame, *, is_result: bool
    ) -> Iterator[Instruction]:
        start = callee.offsets[formal.name]
        if not isinstance(actual, Symbol):
            pair = (actual, Address(_FRAME, start))
            yield like(
                at, f"{'ld' if is_result else 'st'}.local.{formal.type}", *pair[:: 1 if is_result else -1]
            )
            return
        size = min(formal.size, self.variables[actual.name].size)
        step = min(formal.alignment, self.variables[actual.name].alignment, 8, size & -size)
        for offset in range(0, size, step):
            places = Address(actual, offset), Address(_FRAME, start + offset)
            yield like(
                at, f"ld.local.b{8 * step}", part := self.new(f"b{max(8 * step, 16)}"), places[is_result]
            )
            yield like(at, f"st.local.b{8 * step}", places[not is_result], part)

    def new(self, type_: str) -> Register:
        return Register(f"frame@{next(self.numbers)}", type_)


def _room_for(register: Register) -> Variable:
    bits = max(TYPE_BITS[register.type], 16)
    return Variable(register.name, "local", f"b{bits}", 1, bits // 8, 0)


def _kept_across_calls(function: Function) -> dict[int, list[Register]]:
    """For each call's position, the registers that may be read after it before they are written again."""
    body, blocks = function.body or [], Blocks(function)
    before: list[list[int]] = [[position - 1] for position in range(len(body))]
    for block, positions in enumerate(blocks.ranges):
        before[positions[0]] = [blocks.ranges[each][-1] for each in blocks.predecessors[block]]
    instructions = {at: each for at, each in enumerate(body) if isinstance(each, Instruction)}
    readers: dict[Register, list[int]] = {}
    for at, each in instructions.items():
        for name in names_in((each.guard, *sources(each))):
            if isinstance(name, Register):
                readers.setdefault(name, []).append(at)
    written = {at: () if each.guard else results(each) for at, each in instructions.items()}
    kept: dict[int, list[Register]] = {at: [] for at, each in instructions.items() if each.opcode == "call"}
    for register, places in readers.items():

        def earlier(at: int, register: Register = register) -> list[int]:
            return [] if register in written.get(at, ()) else before[at]

        for at in reachable((each for place in places for each in before[place]), earlier):
            if at in kept and register not in written[at]:
                kept[at].append(register)
    return kept
