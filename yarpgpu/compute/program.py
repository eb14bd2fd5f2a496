"""A loaded program: its kernels, its variables, and what is fixed for `execute`."""

from __future__ import annotations

import copy
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from yarpgpu.compute.array import Shape, parse_dtype, parse_shape
from yarpgpu.compute.fragment import ENTRY, Fragment
from yarpgpu.compute.geometry import parse_dim3
from yarpgpu.compute.kernel import Kernel, Module, Size, signature_of
from yarpgpu.compute.plan import Binding, Plan
from yarpgpu.compute.session import Session
from yarpgpu.compute.settings import Settings
from yarpgpu.compute.transfers import Transfers
from yarpgpu.compute.values import pack_variable
from yarpgpu.driver import KernelInfo, Span
from yarpgpu.errors import ArgumentError, ProgramError
from yarpgpu.program.model import Executable, VariableInfo

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_Named = TypeVar("_Named", KernelInfo, VariableInfo)


class Program:
    """Code on a device, from its `load` or `compile`. Iterating gives the names of its kernels."""

    def __init__(self, session: Session, executable: Executable, settings: Callable[[], Settings]) -> None:
        self._session = session
        self._executable = executable
        self._settings = settings
        self._module = Module.load(session, executable.code)
        self._kernels: dict[str, Kernel] = {}
        self._binding = Binding()
        self._parent: Program | None = None
        self._start_afresh()

    @property
    def name(self) -> str:
        """The path as given, or the shipped program's name."""
        return self._executable.name

    @property
    def origin(self) -> str:
        """Where the code that runs came from: the file's machine code, its PTX, a source beside it..."""
        return self._executable.origin

    @property
    def input_type(self) -> str:
        """The pixel type that `execute` expects, under the device's present settings."""
        return self._fragment.input_format(0, self._settings()).pixel_type()

    @property
    def input_count(self) -> int:
        """How many images `execute` takes: 1 or 2."""
        return len(self._fragment.inputs)

    def __getitem__(self, name: str) -> Kernel:
        """A kernel, by its name as the source writes it or by its symbol."""
        kernel = self._kernels.get(name) if isinstance(name, str) else None
        if kernel is None:
            info = self._find(name, self._executable.kernels, "kernel", signature_of)
            with self._session.lock:
                kernel = self._kernels.get(info.symbol) or Kernel(self._module, info)
                self._kernels[name] = self._kernels[info.symbol] = kernel
        return kernel

    def __iter__(self) -> Iterator[str]:
        return (info.name for info in self._executable.kernels)

    def __contains__(self, name: object) -> bool:
        return bool(_matches(name, self._executable.kernels))

    def bind(
        self,
        *,
        args: Sequence[Any] | None = None,
        out_shape: Shape | None = None,
        out_dtype: DTypeLike | None = None,
        threads: Size | None = None,
        block: Size | None = None,
    ) -> Program:
        """Return this program with some choices of `execute` fixed. The two share code and variables."""
        place = f"{self.name}, bind"
        fixed: dict[str, Any] = {}
        if args is not None:
            fixed["args"] = _as_tuple(args)
            self._check_values(fixed["args"])
        if out_shape is not None:
            fixed["out_shape"] = parse_shape(out_shape, place)
            if 0 in fixed["out_shape"] or not fixed["out_shape"]:
                raise ArgumentError(f"{place}: out_shape {out_shape!r} is empty; give each axis 1 or more")
        if out_dtype is not None:
            fixed["out_dtype"] = parse_dtype(out_dtype, place)
        for keyword, size in (("threads", threads), ("block", block)):
            if size is not None:
                fixed[keyword] = parse_dim3(size, keyword, place, least=1)
        bound = copy.copy(self)
        bound._binding, bound._parent = self._binding._replace(**fixed), self
        bound._start_afresh()
        return bound

    def __repr__(self) -> str:
        return f"<Program {self.name} on {self._session.name}>"

    def _start_afresh(self) -> None:
        self._plans: dict[object, Plan] = {}
        self._series: list[Any] = []
        self._series_used = False

    @functools.cached_property
    def _fragment(self) -> Fragment:
        return Fragment(self[ENTRY], self.name, self._executable.declarations)

    def _extras(self, args: Any) -> Sequence[Any]:
        """The extra values for one `execute`, which also ends the series of `setargument` calls."""
        owner = self
        while not owner._series and owner._parent is not None:
            owner = owner._parent
        owner._series_used = True
        if args is not None:
            self._check_unbound("args=")
            return _as_tuple(args)
        if self._binding.args is not None:
            return self._binding.args
        return owner._series or self._fragment.default_args

    def _append_argument(self, value: Any) -> None:
        self._check_unbound("setargument")
        series = [value] if self._series_used else [*self._series, value]
        self._check_values(series)
        self._series, self._series_used = series, False

    def _set_variable(self, name: str, value: Any, length: int | None) -> None:
        variable = self._find(name, self._executable.variables, "variable", lambda known: known.name)
        data = pack_variable(value, variable, length, f"{self.name}, variable {variable.name}")
        span = self._session.driver.variable(self._module.handle, variable.symbol)
        with Transfers(self._session) as transfers:
            transfers.upload(Span(span.buffer, span.offset, len(data)), np.frombuffer(data, np.uint8))

    def _check_values(self, values: Sequence[Any]) -> None:
        """Refuse a wrong value where it is given, and not at some later `execute`."""
        converters = self._fragment.extra_converters
        if len(values) > len(converters):
            raise ArgumentError(
                f"{self.name} is {self._fragment.kernel.signature}, and got {len(values)} extra values; "
                f"give only the {len(converters)} before w and h"
            )
        for convert, value in zip(converters, values, strict=False):
            convert(value)

    def _check_unbound(self, way: str) -> None:
        if self._binding.args is not None:
            raise ArgumentError(
                f"{self.name}: bind has fixed its args, so {way} cannot set them; bind it again"
            )

    def _find(self, name: Any, known: Sequence[_Named], kind: str, show: Callable[[_Named], str]) -> _Named:
        found = _matches(name, known)
        if len(found) == 1:
            return found[0]
        if found:
            choices = "; ".join(f"{item.symbol!r} for {show(item)}" for item in found)
            raise ProgramError(f"{self.name} has several {kind}s named {name!r}; use {choices}")
        there_are = f"its {kind}s are: {'; '.join(map(show, known))}" if known else f"it has no {kind}s"
        error = ProgramError if kind == "kernel" else ArgumentError
        raise error(f"{self.name} has no {kind} {name!r}; {there_are}")


def _matches(name: object, known: Sequence[_Named]) -> list[_Named]:
    """By symbol, or else by full name, or else by a name that leaves out namespaces."""
    if not isinstance(name, str):
        return []
    wanted = _squeezed(name)
    return (
        [item for item in known if item.symbol == name]
        or [item for item in known if _squeezed(item.name) == wanted]
        or [item for item in known if _squeezed(item.name).endswith(f"::{wanted}")]
    )


def _squeezed(name: str) -> str:
    return re.sub(r"\s+", "", name)


def _as_tuple(args: Any) -> tuple[Any, ...]:
    """`args=(128)` lacks its comma, and plainly means one value."""
    return tuple(args) if isinstance(args, tuple | list) else (args,)
