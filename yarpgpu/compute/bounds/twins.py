"""A kernel's twin on the device: made once, kept on disk, and loaded beside the user's module."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from threading import get_ident
from typing import TYPE_CHECKING

from yarpgpu.base import cache
from yarpgpu.base.dropping import Droppable
from yarpgpu.compute.session.module import LoadedModule
from yarpgpu.compute.session.overruns import Legend
from yarpgpu.contract import Code, CType, KernelInfo, Parameter, Span, Target
from yarpgpu.errors import ProgramError
from yarpgpu.program.executable import Executable
from yarpgpu.program.sources.architecture import newest_ptx
from yarpgpu.ptx.twin import host as twins
from yarpgpu.ptx.twin.host import STOPPED, Twin

if TYPE_CHECKING:
    from yarpgpu.ptx import syntax

_ANY = CType("void*", "pointer", 8, pointee=CType("void", "void"))


class LoadedTwin(Droppable):
    """Needs the session's lock. Raises ProgramError or DeviceError if the kernel can have no twin."""

    def __init__(
        self, original: LoadedModule, info: KernelInfo, pointers: Sequence[int], threads: int
    ) -> None:
        session = self._session = original.session
        driver, executable, self._original = session.driver, original.executable, original
        self.twin = twin = _twin_of(executable, info, session.capabilities.target, pointers, threads)
        code = Code("ptx", twin.ptx.encode(), f"the twin of {info.name}")
        self._module = module = LoadedModule(session, Executable(code.name, "twin", code, ()))

        def find(symbol: str, owner: LoadedModule = module) -> Span:
            return session.with_room(partial(driver.variable, owner.handle, symbol))

        self.variables = [find(symbol, original) for symbol in twin.variables]
        self._mirrors = [(find(symbol), find(symbol, original)) for symbol in twin.constants]
        if any(own.nbytes != theirs.nbytes for own, theirs in self._mirrors):
            raise ProgramError("its constants have other sizes in the machine code")
        self._stopped = find(STOPPED)
        end = info.parameters[-1].offset + info.parameters[-1].size if info.parameters else 0
        self.padding = bytes(-end % 8)
        """The bytes between the kernel's parameters and the twin's own."""
        limits = Parameter(end + -end % 8, 8 + 8 * len(twin.limits))
        serial = Parameter(limits.offset + limits.size, 8)
        spans = (Parameter(serial.offset + 8 + 8 * n, 8, type=_ANY) for n in range(1 + len(twin.variables)))
        longer = replace(info, parameters=(*info.parameters, limits, serial, *spans))
        self.handle = session.with_room(partial(driver.kernel, module.handle, longer))
        self.most_threads = session.with_room(partial(driver.max_block_threads, self.handle))
        name = executable.code.name if executable.code.language == "ptx" else f"{executable.name} (PTX)"
        self._bounds = session.bounds
        self.number = session.bounds.enrol(Legend(info, name, twin.tests, twin.owners))
        self.on_drop = partial(session.bounds.retired.append, self.number)
        self._faults, self._assignments = session.bounds.faults, 0

    def begin(self) -> int:
        """Call this before each launch. Returns the launch's serial number."""
        bounds, assignments = self._bounds, self._original.assignments
        if self._faults != bounds.faults:
            self._session.driver.clear(self._stopped)
            self._faults = bounds.faults
        if self._assignments != assignments:
            for own, theirs in self._mirrors:
                self._session.driver.copy(own, theirs)
            self._assignments = assignments
        bounds.unsettled = True
        bounds.serial = bounds.latest[get_ident()] = serial = bounds.serial + 1
        return serial


def _twin_of(
    executable: Executable, info: KernelInfo, target: Target, pointers: Sequence[int], threads: int
) -> Twin:
    if not (executable.ptx and executable.ptx_is_exact and "ptx" in target.languages):
        raise ProgramError("its program has no PTX for this device")
    if info.is_cooperative:
        raise ProgramError("a thread that the twin ends would leave the grid's barrier in mid-count")
    ours = cache.code_key(Path(twins.__file__).parents[1])
    key = cache.key(ours, "twin", executable.ptx, repr((info.symbol, target.cuda_version, pointers, threads)))
    if stored := cache.read(key):
        return Twin.load(stored)
    from yarpgpu.ptx.twin.writer import make_twin  # A warm start needs none of this.

    module = _parsed(executable.ptx, executable.name)
    if info.symbol not in module.functions:
        raise ProgramError("its PTX has no kernel of that symbol")
    version = newest_ptx(target.cuda_version) if target.cuda_version else module.version
    twin = make_twin(module, module.functions[info.symbol], pointers, version, threads)
    cache.write(key, twin.dump())
    return twin


@lru_cache(1)
def _parsed(ptx: str, name: str) -> syntax.Module:
    """Cached, since a program's kernels often need their twins one after another."""
    from yarpgpu.ptx.parser import parse

    return parse(ptx, f"{name} (PTX)")
