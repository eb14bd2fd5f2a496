"""One kernel of a loaded program, and its checked launch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from yarpgpu.compute.arguments import HostArgument, converter, declaration_of, place_of, place_on_device
from yarpgpu.compute.geometry import Geometry
from yarpgpu.compute.session import Session
from yarpgpu.compute.transfers import Transfers
from yarpgpu.driver import Code, Dim3, KernelInfo
from yarpgpu.errors import ArgumentError

Size: TypeAlias = int | Sequence[int]

_REMEMBERED_SHAPES = 64


class Module:
    """Code that a driver has loaded. Programs and kernels share it, and it is unloaded after the last."""

    def __init__(self, session: Session, handle: Any) -> None:
        self.session = session
        self.handle = handle

    @classmethod
    def load(cls, session: Session, code: Code) -> Module:
        with session.lock:
            session.check_open()
            return cls(session, session.load(code))

    def __del__(self) -> None:
        self.session.abandoned_modules.append(self.handle)


class Kernel:
    """A kernel, from `program["name"]`. Call it to launch it."""

    def __init__(self, module: Module, info: KernelInfo) -> None:
        session = module.session
        self._module = module
        self._session = session
        self._info = info
        self._geometry = Geometry(info, session.capabilities, info.name)
        self._converters = [
            converter(session, parameter, place_of(info.name, index, parameter))
            for index, parameter in enumerate(info.parameters)
        ]
        self._shapes: dict[object, tuple[Dim3, Dim3]] = {}
        with session.lock:
            session.check_open()
            self._handle = session.driver.kernel(module.handle, info)

    @property
    def name(self) -> str:
        """As the source writes it."""
        return self._info.name

    @property
    def signature(self) -> str:
        """The declaration, in C. A parameter of unknown type shows its size."""
        return signature_of(self._info)

    def __call__(
        self,
        *arguments: Any,
        threads: Size | None = None,
        grid: Size | None = None,
        block: Size | None = None,
        shared: int = 0,
    ) -> None:
        """Launch `threads` threads, rounded up to whole blocks, or `grid` blocks; each is (x, y, z).

        `shared` is bytes of dynamic shared memory. NumPy arrays are copied in, and back unless the pointer is
        const, and then the call blocks. Otherwise it may return at once. Raises ArgumentError, with nothing
        launched, for whatever does not suit the kernel.
        """
        session = self._session
        with session.lock:
            session.check_open()
            if len(arguments) != len(self._converters):
                raise ArgumentError(
                    f"{self.signature} got {len(arguments)} arguments; pass {len(self._converters)}"
                )
            checked: list[Any] = [
                convert(value) for convert, value in zip(self._converters, arguments, strict=False)
            ]
            blocks, size = self._shape(threads, grid, block)
            if type(shared) is not int or shared:
                shared = self._geometry.check_shared(shared)
            if 0 in blocks:
                return
            if HostArgument not in map(type, checked):
                session.driver.launch(self._handle, blocks, size, shared, checked)
                return
            with Transfers(session) as transfers:
                session.driver.launch(self._handle, blocks, size, shared, place_on_device(checked, transfers))

    def __repr__(self) -> str:
        return f"<Kernel {self.signature}>"

    def _shape(self, threads: Any, grid: Any, block: Any) -> tuple[Dim3, Dim3]:
        if not (_is_plain(threads) and _is_plain(grid) and _is_plain(block)):
            return self._geometry.for_call(threads, grid, block)
        key = threads, grid, block
        shape = self._shapes.get(key)
        if shape is None:
            if len(self._shapes) >= _REMEMBERED_SHAPES:
                self._shapes.clear()
            shape = self._shapes[key] = self._geometry.for_call(threads, grid, block)
        return shape


def signature_of(info: KernelInfo) -> str:
    return f"void {info.name}({', '.join(map(declaration_of, info.parameters))})"


def _is_plain(size: Any) -> bool:
    """Whether a size can be a key. 4.0 cannot: it equals 4, and must still be refused."""
    return size is None or type(size) is int or (type(size) is tuple and {*map(type, size)} == {int})
