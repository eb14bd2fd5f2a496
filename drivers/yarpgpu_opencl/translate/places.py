"""Pass: give each variable an address, and each access a C pointer.

An address in global memory is the device's own. One in shared or local memory is an offset into the one array
that stands for each, and becomes generic by adding a window that no device uses. An access with one known
owner goes through that owner's pointer, so that the device's compiler sees which array it touches.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import product

from yarpgpu.driver import name_of
from yarpgpu.ptx.accesses import Access, Root
from yarpgpu.ptx.blocks import Blocks
from yarpgpu.ptx.graphs import reachable
from yarpgpu.ptx.operands import elements, names_in, results, sources, spaces
from yarpgpu.ptx.syntax import (
    TYPE_BITS,
    Address,
    Function,
    Instruction,
    Module,
    Register,
    Symbol,
    Variable,
    lay_out,
)
from yarpgpu_opencl.translate.instructions.table import Untranslatable
from yarpgpu_opencl.translate.variables import function_address, holds_addresses, place_variables

WINDOWS = {"shared": "SHARED_WINDOW", "local": "LOCAL_WINDOW"}
_HELD_IN = {"const": "global", "param": "local"}
_MEMORY, _OUTSIDE = Register("a block's memory", "b64"), Register("another launch", "b64")


class Places:
    def __init__(
        self, module: Module, flat: Function, pointers: Collection[int], accesses: Sequence[Access]
    ) -> None:
        self._module, self._flat, self._pointers = module, flat, pointers
        self.starts = dict(zip((p.name for p in flat.parameters), lay_out(flat.parameters), strict=True))
        self._variables = module.variables | {p.name: p for p in flat.parameters} | flat.variables
        self._placed = place_variables(module)
        self._accesses = {access.position: access for access in accesses}
        named = {
            name.name: self._variables[name.name]
            for each in flat.instructions
            if self.parameter_offset(each) is None
            for name in names_in(each.operands)
            if isinstance(name, Symbol) and name.name in self._variables
        }
        self._offsets: dict[str, int] = {}
        shared = [each for each in named.values() if each.space == "shared"]
        self.static_shared_bytes = self._lay_out([each for each in shared if each.count])
        self._offsets |= {each.name: self.static_shared_bytes for each in shared if not each.count}
        self.has_shared, self.has_dynamic_shared = bool(shared), any(not each.count for each in shared)
        self.stack_bytes = self._lay_out([v for v in named.values() if v.space in ("local", "param")])
        self.copied = [(each, self._offsets[each.name]) for each in flat.parameters if each.name in named]
        """The parameters whose addresses are taken, each with the place of its copy on the stack."""
        self.module_spaces = sorted({self._placed[name].space for name in named if name in self._placed})
        size = max((p.offset + p.size for p in self._placed.values() if p.space == "const"), default=0)
        self.constants = ("(ulong)const_variables", size) if "const" in self.module_spaces else ("0", 0)
        """The start and the size of constant memory."""
        roots = {root for at in accesses if at.writes and "global" in self.spaces(at) for root in at.roots}
        self.written = sorted(at for at in pointers if at in roots or None in roots)
        self._foreign = self._follow_foreign_words() if any(None in at.roots for at in accesses) else {}

    def revisits(self, blocks: Blocks) -> bool:
        """See `Translation.revisits`."""
        writes = Counter(register for each in self._flat.instructions for register in results(each))
        bases = defaultdict(set)
        for access in self._accesses.values():
            address = self._instruction(access).operands[access.operand]
            base = address.base if isinstance(address, Address) else None
            for root in access.roots:
                bases[root].add(base if isinstance(base, Register) and writes[base] == 1 else access.position)
        written = {root for access in self._accesses.values() if access.writes for root in access.roots}
        is_dynamic_aliased = self.has_dynamic_shared  # All `extern __shared__` arrays are one.
        if None in bases or is_dynamic_aliased or any(len(bases[root]) > 1 for root in written):
            return True
        return self._returns_to_a_store(blocks)

    def _returns_to_a_store(self, blocks: Blocks) -> bool:
        """Each written array has one base here, so only a loop or the same offset leads back to a byte."""
        users: dict[tuple[Root, int], list[int]] = defaultdict(list)
        stores = defaultdict(list)
        for access in self._accesses.values():
            instruction = self._instruction(access)
            if isinstance(address := instruction.operands[access.operand], Address):
                type_, count = elements(instruction)
                offsets = range(address.offset, address.offset + count * TYPE_BITS[type_] // 8)
                for byte in product(access.roots, offsets):
                    users[byte].append(access.position)
                    if access.writes:
                        stores[blocks.block_of[access.position]].append((access.position, byte))
        for block, stored in stores.items():
            later = reachable(blocks.successors[block], blocks.successors.__getitem__)
            if any(
                blocks.block_of[other] in later or (blocks.block_of[other] == block and other > position)
                for position, byte in stored
                for other in users[byte]
            ):
                return True
        return False

    def _lay_out(self, variables: list[Variable]) -> int:
        aligned = tuple(replace(each, alignment=max(each.alignment, 4)) for each in variables)
        offsets = lay_out(aligned)
        self._offsets |= {each.name: offset for each, offset in zip(aligned, offsets, strict=True)}
        return -(-(offsets[-1] + aligned[-1].size) // 16) * 16 if aligned else 0

    def parameter_offset(self, instruction: Instruction) -> int | None:
        """For a load from a fixed place among the kernel's parameters, that place."""
        match instruction.opcode, instruction.operands:
            case "ld", (_, Address(Symbol(name), offset)) if name in self.starts:
                return self.starts[name] + offset
        return None

    def parameter(self, offset: int) -> str:
        """The parameters' bytes from here to the end of their word of 8."""
        start = offset - offset % 8
        word = f"(ulong)array{start}" if start in self._pointers else f"parameters.words[{start // 8}]"
        return f"{word} >> {offset % 8 * 8}"

    def address_of(self, symbol: Symbol) -> str:
        """A variable's address in its own space."""
        if symbol.name in self._offsets:
            return f"{self._offsets[symbol.name] + symbol.offset}l"
        if symbol.name in self._module.functions:
            return f"{function_address(self._module, symbol.name)}ul"
        if placed := self._placed.get(symbol.name):
            if holds_addresses(self._module, self._variables[symbol.name]):
                raise Untranslatable(f"{name_of(symbol.name)}, a variable that holds pointers")
            return f"((ulong){placed.space}_variables + {placed.offset + symbol.offset}l)"
        raise Untranslatable(symbol.name)

    def spaces(self, access: Access) -> list[str]:
        """Those of "shared", "local" and "global" that the access may lie in."""
        if named := self._named_space(self._instruction(access), access.operand):
            return [named]
        found = {*map(self._space_of, access.roots)}
        present = {"shared": self.has_shared, "local": self.stack_bytes, "global": True}
        return [space for space in present if present[space] and (space in found or None in access.roots)]

    def pointers(
        self, position: int, instruction: Instruction, operand: int, base: str
    ) -> list[tuple[str, str]]:
        """Each space that an address may lie in, with a pointer to its bytes. `base` is its register's C."""
        address, access = instruction.operands[operand], self._accesses.get(position)
        if not isinstance(address, Address):
            raise Untranslatable
        if access and None in access.roots and address.base in self._foreign:
            raise Untranslatable("a pointer that is neither an argument nor a field of one")
        named, found = self._named_space(instruction, operand), []
        for space in self.spaces(access) if access else [named]:
            if space == "global":
                owner = self._owner(access.roots if access else ())
                start = f"{owner} + (long)({base} - (ulong){owner})" if owner else f"(__global uchar*){base}"
            else:
                start = f"{space}_memory + (long)({base}{f' - {WINDOWS[space]}' * (not named)})"
            found.append((space, f"({start} + {address.offset})"))
        return found

    def _owner(self, roots: Collection[Root]) -> str:
        owners = {
            f"array{root}"
            if isinstance(root, int)
            else f"{self._placed[root].space}_variables"
            if root
            else ""
            for root in roots
            if self._space_of(root) == "global"
        }
        return owners.pop() if len(owners) == 1 else ""

    def _instruction(self, access: Access) -> Instruction:
        instruction = (self._flat.body or [])[access.position]
        assert isinstance(instruction, Instruction)
        return instruction

    def _space_of(self, root: Root) -> str:
        space = self._variables[root].space if isinstance(root, str) else "global"
        return _HELD_IN.get(space, space)

    def _named_space(self, instruction: Instruction, operand: int) -> str:
        address = instruction.operands[operand]
        if isinstance(address, Address) and isinstance(address.base, Symbol):
            return self._space_of(address.base.name)
        return next((_HELD_IN.get(space, space) for space in spaces(instruction)), "")

    def _follow_foreign_words(self) -> Collection[Register]:
        """The registers that may hold an address from before this launch. OpenCL may move buffers between."""
        users: dict[Register, list[Register]] = defaultdict(list)
        for position, each in enumerate(self._flat.body or ()):
            if not isinstance(each, Instruction):
                continue
            given = [name for name in names_in(sources(each)) if isinstance(name, Register)]
            made = results(each)
            if each.opcode in ("ld", "ldu", "st", "atom") and TYPE_BITS[elements(each)[0]] == 64:
                access, offset = self._accesses.get(position), self.parameter_offset(each)
                if each.opcode == "st":
                    if access and self.spaces(access) == ["global"]:
                        continue
                    given, made = [name for name in given if name in names_in(each.operands[1:])], [_MEMORY]
                elif offset is not None:
                    given = [] if offset in self._pointers else [_OUTSIDE]
                else:
                    given = [_OUTSIDE if access and "global" in self.spaces(access) else _MEMORY]
            elif each.opcode in ("ld", "ldu", "atom", "mul", "shl"):
                continue
            for register in given:
                users[register] += [result for result in made if result.type != "pred"]
        return reachable([_OUTSIDE], users.__getitem__)
