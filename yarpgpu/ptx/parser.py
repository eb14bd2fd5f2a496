"""Parses a PTX module. It knows the grammar only: whether an instruction exists is for a driver to say."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import replace

from yarpgpu.base.limits import NESTING, PTX_IMPLIED_ZEROS, PTX_VARIABLE_SIZE, TEXT_SIZE, size_text, too_large
from yarpgpu.ptx.operands import like, names_in, ungroup
from yarpgpu.ptx.scopes import Scopes
from yarpgpu.ptx.syntax import (
    TYPE_BITS,
    Address,
    ByteOf,
    Function,
    Group,
    Instruction,
    Integer,
    Label,
    Module,
    Negated,
    Not,
    Operand,
    Register,
    SourceLine,
    Symbol,
    Variable,
)
from yarpgpu.ptx.tokens import END, Tokens, is_name

_SPACES = {".reg", ".param", ".local", ".shared", ".const", ".global", ".tex"}
_LINKAGES = {".visible", ".extern", ".weak", ".common"}
_OPAQUE_TYPES = {"texref", "samplerref", "surfref"}
_WHOLE_TYPES = {kind + bits for kind in "bsu" for bits in ("16", "32", "64")}
_LARGEST_ALIGNMENT = 1 << 31
_BYTE_MASKS = [0xFF << shift for shift in range(0, 64, 8)]
_CLOSERS = {"{": "}", "(": ")", "[": "]"}


def parse(text: str, name: str) -> Module:
    """Parse PTX, or raise a ProgramError that gives `name` and a line."""
    if len(text) > TEXT_SIZE:
        raise too_large(name, TEXT_SIZE)
    tokens = Tokens(text.rstrip("\0"), name)
    try:
        return _Parser(tokens, Module(name)).parse()
    except RecursionError:  # The caller's own stack may be deep.
        raise tokens.error("brackets nest too deeply") from None


class _Parser:
    def __init__(self, tokens: Tokens, module: Module) -> None:
        self.tokens = tokens
        self.module = module
        self.scopes = Scopes()
        self.source: SourceLine | None = None
        self.outermost: dict[tuple[str, ...], SourceLine] = {}
        self.implied_zeros = 0
        self.sums: list[tuple[Register, Register, int]] = []

    def parse(self) -> Module:
        tokens, module = self.tokens, self.module
        tokens.expect(".version")
        version = re.fullmatch(r"(\d{1,3})\.(\d{1,3})", tokens.peek())
        if not version:
            raise tokens.unexpected("a version such as 8.5")
        tokens.take()
        module.version = int(version[1]), int(version[2])
        while tokens.peek() != END:
            self.module_statement()
        return module

    def module_statement(self) -> None:
        tokens, module = self.tokens, self.module
        line, is_extern = tokens.line, False
        while tokens.peek() in _LINKAGES:
            is_extern |= tokens.take() == ".extern"
        if tokens.peek() in (".entry", ".func"):
            self.function()
        elif tokens.peek() in _SPACES:
            for variable in self.variables(is_extern):
                module.variables[variable.name] = variable
        elif tokens.accept(".target"):
            module.target = tokens.name()
            while tokens.accept(","):
                module.is_debug |= tokens.name() == "debug"
        elif tokens.accept(".address_size"):
            if tokens.integer() != 64:
                raise tokens.error("only 64-bit PTX is supported. Compile with -m64.", line)
        elif tokens.accept(".file"):
            index = tokens.integer()
            module.files[index] = re.sub(r"\\([\\\"])", r"\1", tokens.take()[1:-1])
            tokens.skip_line(line)
        elif tokens.accept(".section"):
            tokens.skip_past("}")
        elif tokens.accept(".pragma"):
            tokens.skip_past(";")
        elif tokens.accept(".alias"):
            alias = tokens.name()
            tokens.expect(",")
            if tokens.peek() not in module.functions:
                raise tokens.unexpected("a function")
            module.functions[alias] = replace(module.functions[tokens.take()], name=alias)
            tokens.expect(";")
        else:
            raise tokens.unexpected("a directive")

    def function(self) -> None:
        tokens = self.tokens
        line, is_kernel = tokens.line, tokens.take() == ".entry"
        self.scopes, self.source = Scopes(), None
        results = self.parameters()
        function = Function(tokens.name(), is_kernel, line, self.parameters(), results)
        while tokens.peek().startswith("."):
            directive, values = tokens.take()[1:], []
            if directive == "pragma":
                tokens.skip_past(";")
            while tokens.peek()[:1].isdigit():
                values.append(tokens.integer())
                tokens.accept(",")
            function.directives[directive] = tuple(values)
        if tokens.accept(";"):
            self.module.functions.setdefault(function.name, function)
            return
        if (earlier := self.module.functions.get(function.name)) and earlier.body is not None:
            raise tokens.error(f"{function.name} is defined twice", line)
        tokens.expect("{")
        function.body = []
        self.block(function, function.body)
        self.scopes.resolve_labels(function)
        self.module.functions[function.name] = function

    def parameters(self) -> tuple[Variable, ...]:
        found: list[Variable] = []
        if self.tokens.accept("("):
            while not self.tokens.accept(")"):
                if found:
                    self.tokens.expect(",")
                declared = self.declarator(self.declaration_head(is_extern=False))
                if declared.space == "reg":  # A vector is passed as its elements.
                    parts = self.scopes.declare_register(declared.name, declared.type, declared.count)
                    found += (
                        replace(declared, name=r.name, count=1, is_array=False) for r in names_in([parts])
                    )
                else:
                    found.append(declared)
        return tuple(found)

    def declaration_head(self, is_extern: bool) -> Variable:
        """Everything before a variable's name."""
        tokens = self.tokens
        if tokens.peek() not in _SPACES:
            raise tokens.unexpected("a state space")
        line, space = tokens.line, tokens.take()[1:]
        type_, count, alignment, describes_pointee = "", 1, 0, False
        while tokens.peek().startswith("."):
            word = tokens.take()[1:]
            if word == "align":
                value = tokens.integer()
                if not 0 < value <= _LARGEST_ALIGNMENT or value & value - 1:
                    raise tokens.error(f"{value} is no alignment: that is a power of two", line)
                alignment = alignment if describes_pointee else value
            elif word == "attribute":
                tokens.skip_past(")")
            elif word in ("v2", "v4", "v8"):
                count = int(word[1])
            elif word in TYPE_BITS or word in _OPAQUE_TYPES:
                type_ = word
            elif word == "ptr" or describes_pointee:
                describes_pointee = True
            else:
                raise tokens.error(f"unknown type .{word}")
        if not type_:
            raise tokens.unexpected("a type")
        natural = max(1, count * TYPE_BITS.get(type_, 64) // 8)
        return Variable("", space, type_, count, max(alignment, natural), line, count > 1, is_extern)

    def declarator(self, head: Variable) -> Variable:
        tokens = self.tokens
        variable, shape, extent = replace(head, name=tokens.name()), [], head.size or 1
        while tokens.accept("["):
            length = 0 if tokens.peek() == "]" else tokens.integer()
            if length < 0:
                raise tokens.error(f"{variable.name} has a negative size")
            tokens.expect("]")
            shape.append(length)
            extent *= length or 1
            if extent > PTX_VARIABLE_SIZE or len(shape) > NESTING:
                raise tokens.error(
                    f"{variable.name} has more than {size_text(PTX_VARIABLE_SIZE)} or {NESTING} dimensions"
                )
            variable = replace(variable, count=variable.count * length, is_array=True)
        if tokens.accept("="):
            values = tuple(self.flatten(self.operand(), [*shape[1:], head.count]))
            row = max(1, math.prod(shape[1:]) * head.count)
            count = variable.count or len(values) + -len(values) % row
            variable = replace(variable, initialiser=values, count=count)
            if len(values) > variable.count:
                raise tokens.error(f"{variable.name} has more initial values than elements")
        return variable

    def flatten(self, operand: Operand, item_shape: list[int]) -> list[Operand]:
        """The values of an initialiser. A row given in part is filled with zeros, if another follows."""
        if not isinstance(operand, Group):
            return [operand]
        values: list[Operand] = []
        row, inner_shape = max(1, math.prod(item_shape)), item_shape[1:]
        for item in operand.items:
            if isinstance(item, Group):
                self.implied_zeros += (missing := -len(values) % row)
                if self.implied_zeros > PTX_IMPLIED_ZEROS:
                    raise self.tokens.error(
                        f"the rows of initialisers leave out more than {PTX_IMPLIED_ZEROS:,} values. "
                        "Write them out, or fill the array in a kernel."
                    )
                values += [Integer(0)] * missing
            values += self.flatten(item, inner_shape)
        return values

    def variables(self, is_extern: bool) -> Iterator[Variable]:
        tokens = self.tokens
        head = self.declaration_head(is_extern)
        while True:
            variable = self.declarator(head)
            if variable.space != "reg":
                yield variable
            elif tokens.accept("<"):
                self.scopes.declare_registers(variable.name, variable.type, variable.count, tokens.integer())
                tokens.expect(">")
            else:
                self.scopes.declare_register(variable.name, variable.type, variable.count)
            if not tokens.accept(","):
                break
        tokens.expect(";")

    def block(self, function: Function, body: list[Instruction | Label]) -> None:
        tokens = self.tokens
        while not tokens.accept("}"):
            if tokens.peek_next() == ":":
                self.label(function, body)
            elif tokens.accept("{"):
                tokens.descend()
                self.scopes.enter(len(body))
                self.block(function, body)
                self.scopes.leave(len(body))
                tokens.ascend()
            elif tokens.peek() == ".loc":
                self.location()
            elif tokens.accept(".pragma"):
                tokens.skip_past(";")
            elif tokens.peek() in _SPACES or tokens.peek() in _LINKAGES:
                for variable in self.variables(is_extern=tokens.accept(".extern")):
                    name = self.scopes.declare_symbol(variable.name)
                    function.variables[name] = replace(variable, name=name)
            elif not tokens.accept(";"):
                body += self.instruction()

    def label(self, function: Function, body: list[Instruction | Label]) -> None:
        tokens = self.tokens
        if self.scopes.has_label(tokens.peek()):
            raise tokens.error(f"{tokens.peek()} is defined twice")
        name = tokens.name()
        tokens.expect(":")
        if tokens.accept(".callprototype") or tokens.accept(".calltargets"):
            tokens.skip_past(";")
        elif tokens.accept(".branchtargets"):
            targets = [tokens.name()]
            while tokens.accept(","):
                targets.append(tokens.name())
            tokens.expect(";")
            function.branch_targets[self.scopes.declare_label(name)] = tuple(targets)
        else:
            body.append(Label(self.scopes.declare_label(name)))

    def location(self) -> None:
        tokens = self.tokens
        tokens.take()
        place = [str(tokens.integer()) for _ in range(3)]
        self.source = SourceLine(int(place[0]), int(place[1]))
        while tokens.accept(","):
            if tokens.name() == "inlined_at":
                caller = [str(tokens.integer()) for _ in range(3)]
                self.source = self.outermost.get(tuple(caller), SourceLine(int(caller[0]), int(caller[1])))
            else:
                self.symbol()
        self.outermost[tuple(place)] = self.source

    def instruction(self) -> list[Instruction]:
        """A source operand such as `%r1 + 4` becomes an `add` before its instruction."""
        tokens = self.tokens
        line = tokens.line
        guard: Register | Not | None = None
        if tokens.accept("@"):
            negated, predicate = tokens.accept("!"), self.term()
            if not (isinstance(predicate, Register) and predicate.type == "pred"):
                raise tokens.error("an instruction's guard must be a declared predicate", line)
            guard = Not(predicate) if negated else predicate
        opcode, *modifiers = tokens.name().split(".")
        while tokens.peek().startswith(".") and is_name(tokens.peek()[1:]):
            modifiers.append(tokens.take()[1:])
        self.sums = []
        instruction = Instruction(opcode, tuple(modifiers), self.operands(";"), guard, line, self.source)
        return [*(like(instruction, f"add.s{sum_[0].type[1:]}", *sum_) for sum_ in self.sums), instruction]

    def operands(self, closer: str) -> tuple[Operand, ...]:
        found: list[Operand] = []
        while not self.tokens.accept(closer):
            if found and not self.tokens.accept(","):
                raise self.tokens.unexpected(f"',' or {closer!r}")
            operand = self.operand()
            if found and closer == ";" and isinstance(operand, Register) and operand.type in _WHOLE_TYPES:
                operand = self.displaced(operand)
            found.append(operand)
        return tuple(ungroup(found) if closer == ")" else found)

    def displaced(self, register: Register) -> Register:
        if offset := self.displacement():
            self.sums.append(
                (Register(f"sum.{len(self.sums)}.{register.type}", register.type), register, offset)
            )
        return self.sums[-1][0] if offset else register

    def operand(self) -> Operand:
        first = self.term()
        return Group("|", (first, self.term())) if self.tokens.accept("|") else first

    def term(self) -> Operand:
        self.tokens.descend()
        term = self.bare_term()
        self.tokens.ascend()
        return term

    def bare_term(self) -> Operand:
        tokens = self.tokens
        token = tokens.peek()
        if token == "generic" and tokens.peek_next() == "(":
            tokens.take()
            tokens.take()
            name = self.symbol().name
            tokens.expect(")")
            return Symbol(name, self.displacement())
        if is_name(token) and token != "WARP_SZ":
            named = self.scopes.look_up(tokens.take())
            return Symbol(named.name, self.displacement()) if isinstance(named, Symbol) else named
        if token == "[":
            return self.address()
        if token == "{" or (token == "(" and (is_name(tokens.peek_next()) or tokens.peek_next() == ")")):
            return Group(token, self.operands(_CLOSERS[tokens.take()]))
        if tokens.accept("!"):
            return Not(self.term())
        if token == "-" and is_name(tokens.peek_next()) and tokens.peek_next() != "WARP_SZ":
            tokens.take()
            return Negated(self.term())
        value = tokens.constant()
        if isinstance(value, Integer) and tokens.accept("("):
            symbol = self.term()
            tokens.expect(")")
            if not isinstance(symbol, Symbol):
                raise tokens.error("a byte mask applies only to an address")
            if value.value not in _BYTE_MASKS:
                raise tokens.error(f"{value.value:#x} is not a mask of one byte, such as 0xFF00")
            return ByteOf(symbol, _BYTE_MASKS.index(value.value))
        return value

    def symbol(self) -> Symbol:
        return Symbol(self.tokens.name(), self.displacement())

    def displacement(self) -> int:
        return self.tokens.integer() if self.tokens.peek() in ("+", "-") else 0

    def address(self) -> Operand:
        tokens = self.tokens
        tokens.expect("[")
        base = self.scopes.look_up(tokens.take()) if is_name(tokens.peek()) else Integer(tokens.integer())
        if tokens.accept(","):
            return Group("[", (base, *self.operands("]")))
        if not isinstance(base, Register | Symbol | Integer):
            raise tokens.error("an address starts with a register, a name or a number")
        offset = self.displacement()
        tokens.expect("]")
        return Address(base, offset)
