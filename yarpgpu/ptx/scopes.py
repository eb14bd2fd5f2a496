"""Resolves the names in one PTX function. Inline assembly reuses names in nested scopes all the time."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from yarpgpu.ptx.syntax import Function, Group, Instruction, Register, Selected, Symbol

_COMPONENTS = {name: index for names in ("xyzw", "rgba") for index, name in enumerate(names)}


@dataclass
class _Scope:
    suffix: str
    start: int = 0
    end: int = 0
    names: dict[str, Register | Symbol | Group] = field(default_factory=dict)
    ranges: dict[str, tuple[str, int, int]] = field(default_factory=dict)
    labels: set[str] = field(default_factory=set)

    def declare_register(self, name: str, type_: str, width: int) -> Register | Group:
        """A vector register is a group of plain ones."""
        declared: Register | Group = Register(name + self.suffix, type_)
        if width != 1:
            parts = (Register(f"{name}.{index}{self.suffix}", type_) for index in range(min(width, 8)))
            declared = Group("{", tuple(parts))
        self.names[name] = declared
        return declared


class Scopes:
    """The open scopes, innermost last."""

    def __init__(self) -> None:
        self._open = [_Scope("")]
        self._closed: list[_Scope] = []

    def enter(self, statement: int) -> None:
        self._open.append(_Scope(f"@{len(self._open) + len(self._closed)}", statement))

    def leave(self, statement: int) -> None:
        self._closed.append(self._open.pop())
        self._closed[-1].end = statement

    def declare_register(self, name: str, type_: str, width: int = 1) -> Register | Group:
        return self._open[-1].declare_register(name, type_, width)

    def declare_registers(self, prefix: str, type_: str, width: int, count: int) -> None:
        """`%r<8>` declares %r0 to %r7."""
        self._open[-1].ranges[prefix] = (type_, width, count)

    def declare_symbol(self, name: str) -> str:
        scope = self._open[-1]
        scope.names[name] = Symbol(name + scope.suffix)
        return name + scope.suffix

    def has_label(self, name: str) -> bool:
        return name in self._open[-1].labels

    def declare_label(self, name: str) -> str:
        self._open[-1].labels.add(name)
        return name + self._open[-1].suffix

    def look_up(self, word: str) -> Register | Symbol | Group | Selected:
        name, _, selector = word.partition(".")
        found = self._find(name)
        if not selector:
            return found
        if isinstance(found, Register):
            return Selected(found, selector)
        if isinstance(found, Group) and _COMPONENTS.get(selector, 8) < len(found.items):
            component = found.items[_COMPONENTS[selector]]
            if isinstance(component, Register):
                return component
        return Symbol(word)

    def _find(self, name: str) -> Register | Symbol | Group:
        # A register's number has fewer than 20 digits.
        splits = range(max(len(name.rstrip("0123456789")), len(name) - 19), len(name))
        for scope in reversed(self._open):
            if name in scope.names:
                return scope.names[name]
            for split in splits:
                type_, width, count = scope.ranges.get(name[:split], ("", 0, 0))
                if count and int(name[split:]) < count:
                    return scope.declare_register(name, type_, width)
        return Symbol(name)

    def resolve_labels(self, function: Function) -> None:
        """Point branches at the labels of nested scopes. This waits, as a branch may precede its label."""
        body = function.body or []
        for scope in self._closed:
            for index in range(scope.start, scope.end) if scope.labels else ():
                branch = body[index]
                if not (
                    isinstance(branch, Instruction) and branch.opcode in ("bra", "brx") and branch.operands
                ):
                    continue
                target = branch.operands[-1]
                if isinstance(target, Symbol) and target.name in scope.labels:
                    scoped = Symbol(target.name + scope.suffix)
                    body[index] = replace(branch, operands=(*branch.operands[:-1], scoped))
            for name in scope.labels:
                if targets := function.branch_targets.get(name + scope.suffix):
                    renamed = (label + scope.suffix * (label in scope.labels) for label in targets)
                    function.branch_targets[name + scope.suffix] = tuple(renamed)
