"""A whole computation as one small class."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import traceback
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from yarpgpu.base.messages import describe
from yarpgpu.compute import Program
from yarpgpu.compute.interface import IGPUDevice
from yarpgpu.contract.languages import LanguageError
from yarpgpu.contract.text import bare
from yarpgpu.dev import polydriver
from yarpgpu.errors import ArgumentError, ProgramError

_Result = TypeVar("_Result", covariant=True)

_lock = threading.RLock()
_shared_devices: dict[str, IGPUDevice] = {}


class _Origin(NamedTuple):
    """A class that names a program, and the folder that its paths start from."""

    owner: type[Compute[Any]]
    folder: Path


class Compute(ABC, Generic[_Result]):
    """A computation as a class: set `program` or `source`, take the parameters in the constructor, write
    `compute`.

    There is no base constructor to call, so a subclass may be a dataclass. A subclass that names no program
    shares its parent's. The program is loaded once for each device, so later edits need `program.reload()`.
    """

    program: ClassVar[str | os.PathLike[str] | tuple[str | os.PathLike[str], ...]]
    """A shipped program's name, or a path from the folder of the file that defines the class.

    A tuple gives the program in several languages, and a device takes the first that it can run. CUDA comes
    after a language that the device compiles by itself.
    """
    source: ClassVar[str | tuple[str, ...]]
    """Source text or a tuple of texts. Includes are looked for in the working folder, then in the class's."""
    fmad: ClassVar[bool] = True
    """As for `IGPUDevice.load`."""

    _origin: ClassVar[_Origin | None] = None

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        named = {"program", "source"} & vars(cls).keys()
        if len(named) > 1:
            raise ProgramError(f"{cls.__name__} sets both `program` and `source`; keep one")
        if named:
            cls._origin = _Origin(cls, _folder_of(cls))

    def defines(self) -> Mapping[str, Any]:
        """Macros for the program. They may depend on the parameters; each set of them is loaded once."""
        return {}

    @abstractmethod
    def compute(self, gpu: IGPUDevice, program: Program) -> _Result:
        """Do the work with the loaded program, and return the result. `run` calls this."""

    def run(self, device: IGPUDevice | str | None = None) -> _Result:
        """Call `compute` on an open device, or on the one that a name or config string gives. The default is
        auto.

        A device opened here is shared by all computations, and stays open until exit. Raises the errors of
        `open` and `load`, and blocks as long as `compute` does.
        """
        with _lock:
            gpu = self._device("auto" if device is None else device)
            program = self._program_on(gpu)
        return self.compute(gpu, program)

    def _device(self, device: object) -> IGPUDevice:
        if isinstance(device, IGPUDevice):
            return device
        if not isinstance(device, str):
            raise ArgumentError(
                f"{type(self).__name__}.run: got {describe(device)} for the device; pass what `yarpgpu.open` "
                'returns, or a name such as "cpu". Parameters go to the constructor'
            )
        if device not in _shared_devices or _shared_devices[device].closed:
            _shared_devices[device] = polydriver.open(device)
        return _shared_devices[device]

    def _program_on(self, gpu: IGPUDevice) -> Program:
        name, origin = type(self).__name__, self._origin
        if origin is None:
            raise ProgramError(f"{name} names no program; in the class, set `program` or `source`")
        if not callable(self.defines):
            raise ProgramError(f"{name}.defines is {describe(self.defines)}; write a method that returns it")
        defines = self.defines()
        # Kept on the device. A program refers to its device, so even a weak table here would keep both alive.
        loaded: dict[object, Program] = vars(gpu).setdefault("_programs_of_computations", {})
        key = origin, self.fmad, repr(defines)  # 1, 1.0 and True are equal, and are different macros.
        if key not in loaded:
            loaded[key] = _load(gpu, origin, defines=defines, fmad=self.fmad)
        return loaded[key]


def _load(gpu: IGPUDevice, origin: _Origin, **options: Any) -> Program:
    given = origin.owner.source if "source" in vars(origin.owner) else origin.owner.program
    variants = given if isinstance(given, tuple) and given else (given,)

    def is_devices_own(variant: Any) -> bool:
        text, languages = str(variant), gpu.capabilities.compiles
        return any(each.names_file(text) or each.marks(bare(text)) for each in languages)

    *preferred, last = sorted(variants, key=lambda variant: not is_devices_own(variant))
    for variant in preferred:
        with contextlib.suppress(LanguageError):
            return _load_variant(gpu, origin, variant, options)
    return _load_variant(gpu, origin, last, options)


def _load_variant(gpu: IGPUDevice, origin: _Origin, name: Any, options: Mapping[str, Any]) -> Program:
    owner, folder = origin
    if "source" in vars(owner):
        return gpu.compile(name, include_dirs=[folder], **options)
    if not isinstance(name, str | os.PathLike) or "__global__" in str(name) or "\n" in str(name):
        raise ProgramError(
            f"{owner.__name__}.program is {describe(name)}; set it to a path or a shipped program's name, "
            "or set `source` to text"
        )
    is_bare = isinstance(name, str) and name == Path(name).stem
    return gpu.load(name if is_bare else folder / Path(name).expanduser(), **options)


def _folder_of(cls: type) -> Path:
    """The folder of the file that is now defining a class. In a notebook, the working folder."""
    # `inspect.getfile` needs the module in `sys.modules`, where a file loaded by its path may never be.
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__") == cls.__module__ and frame.f_globals.get("__file__"):
            return Path(frame.f_globals["__file__"]).resolve().parent
    return Path.cwd()
