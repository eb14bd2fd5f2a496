"""nvcc, for files with host code and for machines without NVRTC.

nvcc pastes its arguments into shell commands, so it runs inside the staging folder, on fixed names only.
"""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from yarpgpu.program.compilers.base import CompileError, Compiler, CompilerJob, CompilerOutput, run
from yarpgpu.program.compilers.workspace import workspace
from yarpgpu.program.signatures import cxx
from yarpgpu.program.sources.architecture import Architecture
from yarpgpu.program.sources.flags import for_compiler
from yarpgpu.program.sources.source import MAIN_FILE

# The environment variables by which nvcc and its host compiler take options.
_SETTINGS = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CPATH", "CPLUS_INCLUDE_PATH")


def find_nvcc() -> Nvcc | None:
    """Look on PATH, under $CUDA_HOME or $CUDA_PATH, and in NVIDIA's wheel."""
    homes = [Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)]
    homes += [home for folder in sys.path if folder for home in Path(folder).glob("nvidia/cu[0-9]*")]
    search = [os.environ.get("PATH", os.defpath), *(str(home / "bin") for home in homes)]
    path = shutil.which("nvcc", path=os.pathsep.join(search))
    try:
        return Nvcc(Path(path).absolute()) if path else None
    except (OSError, CompileError):
        return None


class Nvcc(Compiler):
    name = "nvcc"

    def __init__(self, path: Path) -> None:
        self._path = path
        version = self._run(["--version"])
        release = re.search(r"release (\d+)\.(\d+)", version)
        if not release:
            raise CompileError(version)
        self.release = int(release[1]), int(release[2])
        self.identity = repr((path, version, [os.environ.get(name) for name in _SETTINGS]))

    def architectures(self) -> list[int]:
        return sorted(map(int, re.findall(r"sm_(\d+)\b", self._run(["--list-gpu-code"]))))

    def assemble(
        self, ptx: str, architecture: Architecture, fmad: bool = True, flags: Iterable[str] = ()
    ) -> bytes:
        """Turn PTX into a cubin."""
        options = [f"--gpu-architecture={architecture}", f"--fmad={str(fmad).lower()}"]
        options += for_compiler(flags, self.name)
        with workspace() as folder:
            return self._assemble(ptx, folder, options)

    def _compile(
        self, folder: Path, include_folders: list[str], job: CompilerJob, flags: list[str]
    ) -> CompilerOutput:
        options = job.options() + flags
        # Windows has no links with fixed names.
        if odd := next((name for name in include_folders if re.search(r"[^\w ./:()~+-]", name)), None):
            raise CompileError(f"nvcc cannot take the name of the folder {odd}. Rename it, or use NVRTC.")
        search = [f"-I{name}" for name in include_folders]
        # Where shared code calls a host function, nvcc only warns (20011) and makes garbage of the call. The
        # second flag lets it compile those that are constexpr, such as `std::min`.
        strict = ["--diag-error=20011", *{"--expt-relaxed-constexpr"}.difference(flags)]
        self._run(["--ptx", *strict, *options, *search, MAIN_FILE, "-o", "main.ptx"], folder)
        ptx = _with_plain_symbols((folder / "main.ptx").read_text("ascii", "replace"))
        return CompilerOutput(ptx, self._assemble(ptx, folder, options))

    def _assemble(self, ptx: str, folder: Path, options: list[str]) -> bytes:
        (folder / "main.ptx").write_text(ptx, "ascii", "replace")
        self._run(["--cubin", *options, "main.ptx", "-o", "main.cubin"], folder)
        return (folder / "main.cubin").read_bytes()

    def _run(self, arguments: list[str], folder: Path | None = None) -> str:
        return run([self._path, *arguments], folder)


def _with_plain_symbols(ptx: str) -> str:
    """Take the staging folder's hash out of names, also where line numbers spell them byte by byte."""

    def respell(match: re.Match[str]) -> str:
        name = "".join(chr(int(number)) for number in re.findall(r"\b\d+", match[0]))
        return "".join(f".b8 {ord(letter)}\n" for letter in cxx.plain_symbols(name))

    def respell_strings(section: re.Match[str]) -> str:
        return re.sub(r"(?:\.b8 [\d, ]+\n)+", respell, section[0])

    return cxx.plain_symbols(re.sub(r"\.section\s+\.debug_str\s*\{[^}]*", respell_strings, ptx))
