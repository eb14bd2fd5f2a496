"""The result of loading a program."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from yarpgpu.contract import Code, KernelInfo, VariableInfo
from yarpgpu.program.sources.source import Source


@dataclass(frozen=True)
class Executable:
    """A program, resolved for one target."""

    name: str
    """What messages call the program: its path as given, or its shipped name."""
    origin: str
    """Where `code` came from, in a few fixed words."""
    code: Code
    kernels: tuple[KernelInfo, ...]
    variables: tuple[VariableInfo, ...] = ()
    declarations: Mapping[str, str] = field(default_factory=dict)
    """The source's declarations: `yarpgpu_input[] = "rgb"` gives {"input": "rgb"}."""
    source: Source | None = field(default=None, repr=False)
    """The source of `code`, if it is known. Templates are instantiated from it."""
    ptx: str = field(default="", repr=False)
    """The PTX that `code` is or comes from, or "". It may be of a version too new for the CUDA driver."""
    ptx_is_exact: bool = True
    """False if `ptx` is for another GPU than `code`, and may have taken an #if differently.

    Such PTX can be read, but must not run in place of `code`.
    """

    @property
    def is_cuda(self) -> bool:
        return self.code.language in ("ptx", "cubin")
