"""Reads and sets the variables of a loaded module, and takes their values to the module that replaces it."""

from __future__ import annotations

import contextlib
import math
import re
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from yarpgpu.base.hostmemory import Array
from yarpgpu.compute.memory.records import Record
from yarpgpu.compute.memory.transfers import Transfers
from yarpgpu.compute.memory.values import element_dtype, pack_variable, parse_dtype
from yarpgpu.compute.session.module import LoadedModule
from yarpgpu.contract import Span, VariableInfo
from yarpgpu.errors import ArgumentError, DeviceError, ProgramError
from yarpgpu.program.signatures import cxx
from yarpgpu.program.signatures.names import matches

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_PTX_VARIABLE = r"(?m)^(?:\.visible |\.weak )?\.(?:global|const) [^=;\n]* ([\w$]+)(?:\[\d+\])?( = [^;]*)?;"
_NAME_AMONG_NUMBERS = r"(?<!\w)[A-Za-z_$]"
_FUNCTION_STATIC = "_ZZ"


class Assignment(NamedTuple):
    """One `setargument(prog, name, value)`, kept for the reloads to come."""

    variable: VariableInfo
    value: Array
    length: int | None
    nbytes: int


class Variables:
    """All methods need the session's lock."""

    def __init__(self, module: LoadedModule) -> None:
        self._module = module
        self._session = module.session
        self._executable = executable = module.executable
        self._assignments: list[Assignment] = []
        self._statics: list[str] = []
        self._addresses: dict[str, bytes] = {}
        """The first contents of the variables that start out with addresses within the module."""
        if executable.source and executable.source.may_have_templates():
            self._survey()

    def read(self, name: str, dtype: DTypeLike | None) -> Any:
        variable = self.find(name)
        place = self._place(variable)
        known = element_dtype(variable.type)
        element = known if dtype is None else parse_dtype(dtype, place)
        if element is None:
            kind = variable.type.spelling if variable.type else "an unknown type"
            raise ArgumentError(f"{place} is {variable.size} bytes of {kind}; pass the dtype to read them as")
        if known is not None and element != known:
            raise ArgumentError(f"{place} holds {known}, not {element}; leave out the dtype")
        if not element.itemsize or variable.size % element.itemsize:
            raise ArgumentError(
                f"{place}: its {variable.size} bytes are not a multiple of {element}; pass a dtype that "
                "fits (one with align=True pads as C does)"
            )
        if known is None and variable.type:
            Record(variable.type).check(element, place)
        values = self._download(self._span(variable.symbol)).view(element)
        if self._session.bounds.unsettled:
            self._session.bounds.settle()
        shape = variable.shape
        if shape is not None and known is not None and variable.type and variable.type.kind == "vector":
            shape = (*shape, variable.type.count)
        return values.reshape(shape)[()] if shape is not None and math.prod(shape) == values.size else values

    def repeat_assignments(self, old: Variables) -> list[str]:
        """Set what the user had set before a reload. Returns a message for each that no longer fits."""
        variables = {variable.name: variable for variable in self._executable.variables}
        problems = []
        for assignment in old._assignments:
            variable = variables.get(assignment.variable.name)
            if variable is not None:
                try:
                    self._check_same_kind(assignment.variable, variable)
                    self.assign(variable, assignment.value, assignment.length)
                    continue
                except ArgumentError as error:
                    problems.append(f"the value set before the reload no longer fits. {error}")
            # The next edit may well bring the variable back as it was.
            self._assignments.append(assignment)
        return problems

    def take_over(self, old: Variables, written: frozenset[str]) -> None:
        """Copy the values from another build of the source. Its kernels may have changed `written`."""
        written |= {assignment.variable.symbol for assignment in old._assignments}
        for symbol, initial in old._addresses.items():
            if self._session.capabilities.recovers and symbol not in written:
                continue  # A restart loads the module elsewhere, which changes the addresses in it.
            if old._download(old._span(symbol)).tobytes() != initial:
                raise ProgramError(
                    f"{self._executable.name} cannot take another instance now: {cxx.name_of(symbol)} holds "
                    "addresses within the program, and has changed. Look up the instance before changing it."
                )
        ours = self._changeable()
        for name, span in old._changeable().items():
            if name not in ours:
                continue
            if ours[name].nbytes != span.nbytes:
                raise ProgramError(
                    f"{self._executable.name}: {name} has {span.nbytes} bytes as it was built, and "
                    f"{ours[name].nbytes} as compiled here for an instance. Load the .cu file."
                )
            self._session.driver.copy(ours[name], span)
        self._assignments = old._assignments
        self._module.assignments += 1

    def _survey(self) -> None:
        writable = {v.symbol for v in self._executable.variables if not (v.type and v.type.const)}
        for symbol, initial in re.findall(_PTX_VARIABLE, self._executable.ptx):
            if symbol in writable or symbol.startswith(_FUNCTION_STATIC):
                # Machine code may lack a static that its PTX has, where nothing uses it.
                with contextlib.suppress(DeviceError, ProgramError):
                    span = self._span(symbol)
                    if re.search(_NAME_AMONG_NUMBERS, initial):
                        self._addresses[symbol] = self._download(span).tobytes()
                    elif symbol not in writable:
                        self._statics.append(symbol)

    def _changeable(self) -> dict[str, Span]:
        """The variables whose values can change, by names that are the same from any compiler."""
        symbols = {v.name: v.symbol for v in self._executable.variables if not (v.type and v.type.const)}
        symbols |= {cxx.plain_symbols(symbol): symbol for symbol in self._statics}
        return {name: self._span(symbol) for name, symbol in symbols.items() if symbol not in self._addresses}

    def assign(self, variable: VariableInfo, value: Any, length: int | None) -> None:
        data = pack_variable(value, variable, length, self._place(variable))
        span = self._span(variable.symbol)
        with Transfers(self._session) as transfers:
            transfers.upload(Span(span.buffer, span.offset, len(data)), np.frombuffer(data, np.uint8))
        self._module.assignments += 1
        still_visible = (
            earlier
            for earlier in self._assignments
            if earlier.variable.name != variable.name or (length is not None and earlier.nbytes > len(data))
        )
        self._assignments = [*still_visible, Assignment(variable, np.array(value), length, len(data))]

    def _check_same_kind(self, old: VariableInfo, new: VariableInfo) -> None:
        """Refuse to set a struct's old bytes once its type has changed: they would mean something else."""
        was, now = ((v.type.spelling, v.type.size) if v.type else None for v in (old, new))
        if element_dtype(new.type) is None and was != now:
            raise ArgumentError(f"{self._place(new)} has another type now; set it again")

    def find(self, name: str) -> VariableInfo:
        program, known = self._executable.name, self._executable.variables
        found = matches(name, known)
        if len(found) == 1:
            return found[0]
        if found:
            choices = "; ".join(f"{variable.symbol!r} for {variable.name}" for variable in found)
            raise ProgramError(f"{program} has several variables named {name!r}; use {choices}")
        names = "; ".join(variable.name for variable in known)
        there_are = f"its variables are: {names}" if known else "it has no variables"
        raise ArgumentError(f"{program} has no variable {name!r}; {there_are}")

    def _place(self, variable: VariableInfo) -> str:
        return f"{self._executable.name}, variable {variable.name}"

    def _span(self, symbol: str) -> Span:
        session = self._session
        return session.with_room(lambda: session.driver.variable(self._module.handle, symbol))

    def _download(self, span: Span) -> Array:
        data = np.empty(span.nbytes, np.uint8)
        if span.nbytes:
            self._session.driver.download(data, span)
        return data
