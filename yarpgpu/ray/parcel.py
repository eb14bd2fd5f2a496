"""Packs a program with all the files that loading it may read, for a machine that has none of them.

An X.cubin takes along any X.cu or X.ptx beside it. Headers named by an absolute path are looked for on the
worker.
"""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from yarpgpu.compute import Program
from yarpgpu.compute.interface import IGPUDevice
from yarpgpu.errors import ProgramError
from yarpgpu.program.containers import elf, fatbin
from yarpgpu.program.files import paths_beside, read_program, shipped_names
from yarpgpu.program.load import StrPath, as_folders
from yarpgpu.program.sources.header import is_ptx
from yarpgpu.program.sources.inputs import Inputs
from yarpgpu.program.sources.source import decode, gather, include_folders

# A GPU's assembler may fuse a multiply that names no rounding mode with an add. The CPU never does.
_FUSABLE = re.compile(rb"mul(\.ftz)?(\.sat)?\.b?f(16|32|64)")
_GLSL = (".frag", ".comp")  # Only a shader's own text can forbid fusing.
_PREFIX = "yarpgpu-parcel-"


def with_senders_paths(text: str) -> str:
    """Remove the temporary folders of unpacked parcels from a message."""
    start = Path(tempfile.gettempdir()).resolve() / _PREFIX
    return re.sub(re.escape(str(start)) + r"\w+", "", text)


class Parcel(NamedTuple):
    """Packing compiles nothing, so the sender needs no compiler and no device like the workers'."""

    program: str
    """A key of `files`, or a shipped program's name."""
    files: dict[str, bytes]
    """By absolute path, so that includes with `..` still meet."""
    include_dirs: tuple[str, ...] = ()
    is_source: bool = False

    @classmethod
    def pack(cls, program: StrPath, include_dirs: Iterable[StrPath] = ()) -> Parcel:
        if isinstance(program, str) and program in shipped_names():
            return cls(program, {})  # Each worker has it, in the language of its own device.
        path = Path(program).expanduser()
        if not os.access(path, os.R_OK) or not path.is_file():
            read_program(program)  # Raises the usual error for such a path.
        home, *folders = include_folders(path, as_folders(include_dirs))
        path = home / path.name
        data = path.read_bytes()
        is_binary = data.startswith((elf.MAGIC, fatbin.MAGIC))
        files = {path: data}
        waiting = paths_beside(path) if is_binary else [path]
        while waiting:
            source, inputs = waiting.pop(), Inputs()
            files[source] = source.read_bytes()
            gather(decode(files[source]), source, {}, True, folders, inputs)
            waiting += [
                found for found in inputs.stamps if found.is_file() and found not in (*files, *waiting)
            ]
        is_source = not is_binary and not is_ptx(decode(data))
        return cls(
            str(path), {str(name): data for name, data in files.items()}, tuple(map(str, folders)), is_source
        )

    def may_fuse(self) -> bool:
        """Whether the program is compiled already, and its floats may differ between a GPU and a CPU."""
        if self.is_source or not self.files:
            return False
        data = self.files[self.program]
        return b".entry" not in data or bool(_FUSABLE.search(data))

    def load(
        self,
        gpu: IGPUDevice,
        *,
        defines: Mapping[str, Any] | None = None,
        fmad: bool = True,
        options: str = "",
    ) -> Program:
        """`fmad` is for source only: a compiled program runs as it was built, and so needs no compiler."""
        if not self.files:
            return gpu.load(self.program, defines=defines)
        with tempfile.TemporaryDirectory(prefix=_PREFIX) as root:
            root = os.path.realpath(root)
            for folder in (*self.include_dirs, *map(os.path.dirname, self.files)):
                Path(root + folder).mkdir(parents=True, exist_ok=True)
            for name, data in self.files.items():
                Path(root + name).write_bytes(data)
            folders = [root + folder for folder in self.include_dirs]
            try:
                return gpu.load(
                    root + self.program,
                    defines=defines,
                    fmad=fmad or not self.is_source or self.program.endswith(_GLSL),
                    include_dirs=folders,
                    options=options,
                )
            except ProgramError as error:
                raise ProgramError(with_senders_paths(str(error))) from None
