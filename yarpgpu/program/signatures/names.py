"""Reads the names by which users ask for kernels and variables."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from yarpgpu.contract import KernelInfo, VariableInfo

Named = TypeVar("Named", KernelInfo, VariableInfo)

# Nothing here can end a declaration, or start a body, a string, a comment or a directive.
_TOKEN = re.compile(r"[A-Za-z_]\w*|\d\w*(?:\.\w*)?|::|[<>()\[\],*&+-]", re.ASCII)
_CLOSERS = {"<": ">", "(": ")", "[": "]"}
_NOT_NAMES = {"_Pragma", "__pragma", "asm", "__asm", "__asm__"}
_LONGEST = 2000


class KernelName(NamedTuple):
    """`ns::name<arguments>(parameters)`, in tokens with spaces between."""

    function: str
    parameters: str | None
    """The parameter list, with its parentheses."""

    @classmethod
    def parse(cls, text: str) -> KernelName | None:
        """None if the text is not such a name. Only a parsed name may be pasted into source."""
        tokens = _TOKEN.findall(text)
        if len(text) > _LONGEST or "".join(tokens) != squeezed(text) or _NOT_NAMES.intersection(tokens):
            return None
        parts = _group(tokens[1:] if tokens[:1] == ["void"] else tokens)
        outline = "".join("n" if part.isidentifier() else part[0] for part in parts)
        if not re.fullmatch(r":?n(:n)*<?\(?", outline):
            return None
        parameters = parts.pop() if outline.endswith("(") else None
        return cls(" ".join(parts), parameters)

    @property
    def needs_compiler(self) -> bool:
        """Whether the name may mean a kernel that is spelled differently, or is not instantiated yet."""
        return self.parameters is not None or self.function.endswith(">")

    @property
    def address(self) -> str:
        """A C++ expression. The cast picks an overload, or deduces template arguments."""
        if self.parameters is None:
            return f"(void*)({self.function})"
        return f"(void*)static_cast<void (*){self.parameters}>({self.function})"


def matches(name: object, known: Sequence[Named]) -> list[Named]:
    """Find by symbol, or else by full name, or else by a name that leaves out namespaces."""
    if not isinstance(name, str):
        return []
    wanted = squeezed(name)
    return (
        [item for item in known if item.symbol == name]
        or [item for item in known if squeezed(item.name) == wanted.removeprefix("::")]
        or [item for item in known if squeezed(item.name).endswith(f"::{wanted}")]
    )


def matching_kernels(text: object, kernels: Sequence[KernelInfo]) -> list[KernelInfo]:
    """Like `matches`, and also by a signature that spells its types as the source or the symbol does."""
    found = matches(text, kernels)
    name = KernelName.parse(text) if isinstance(text, str) and not found else None
    if name is None or name.parameters is None:
        return found
    wanted = squeezed(name.parameters).replace("(void)", "()")
    return [kernel for kernel in matches(name.function, kernels) if wanted in _parameter_lists(kernel)]


def squeezed(name: str) -> str:
    return re.sub(r"\s+", "", name)


def parameter_list(kernel: KernelInfo) -> str:
    """As in "(float*, int)"."""
    return f"({', '.join(p.type.spelling if p.type else '?' for p in kernel.parameters)})"


def _parameter_lists(kernel: KernelInfo) -> list[str]:
    from yarpgpu.program.signatures import cxx

    unnamed = [p.type.spelling if p.type else "?" for p in kernel.parameters]
    named = [type_ + (p.name or "") for type_, p in zip(unnamed, kernel.parameters, strict=True)]
    mangled = cxx.signature_of(kernel.symbol).partition(kernel.name)[2]
    return [squeezed(text) for text in (f"({','.join(unnamed)})", f"({','.join(named)})", mangled)]


def _group(tokens: list[str]) -> list[str]:
    """Join each outermost pair of brackets with all that is in it. Empty where they do not pair up."""
    parts: list[str] = []
    expected: list[str] = []
    for token in tokens:
        parts.append(f"{parts.pop()} {token}" if expected else token)
        if token in _CLOSERS:
            expected.append(_CLOSERS[token])
        elif token in _CLOSERS.values() and (not expected or expected.pop() != token):
            return []
    return [] if expected else parts
