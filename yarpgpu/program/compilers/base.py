"""What the CUDA compilers have in common."""

from __future__ import annotations

import functools
import os
import re
import subprocess
import sysconfig
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from yarpgpu.base import cache
from yarpgpu.errors import ProgramError
from yarpgpu.program.compilers.workspace import workspace
from yarpgpu.program.sources.architecture import Architecture, Release, dotted
from yarpgpu.program.sources.flags import PTXAS, for_compiler
from yarpgpu.program.sources.source import Source, link_folder

SHIPPED = "shipped"
"""The name, in a compiler's working folder, of the headers that come with yarpgpu."""
SHIPPED_HEADERS = Path(__file__).parents[2] / "include"
_CODE_FOLDERS = [Path(__file__).parents[2] / name for name in ("program", "ptx", "contract")]
# On ARM, NVIDIA's compilers would make `char` unsigned, and a kernel would give other results than on a PC.
_SIGNED_CHAR = ["-Xcudafe=--signed_chars"] * (sysconfig.get_platform() == "linux-aarch64")
_DETAIL_OPTIONS = {
    "none": [],
    "lines": ["--generate-line-info"],
    "debug": ["--device-debug"],
    "unlinked debug": ["--device-debug", "--relocatable-device-code=true"],
}


class CompileError(ProgramError):
    """The compiler refused the code. The message is its log."""


class CompilerJob(NamedTuple):
    architecture: Architecture
    detail: Literal["none", "lines", "debug", "unlinked debug"] = "none"

    def options(self) -> list[str]:
        """As NVIDIA's compilers spell it."""
        return [f"--gpu-architecture={self.architecture}", *_DETAIL_OPTIONS[self.detail], *_SIGNED_CHAR]


class CompilerOutput(NamedTuple):
    ptx: str
    cubin: bytes
    definitions: Mapping[str, Any] | None = None
    """The debugging entries by symbol, from a compiler that gives them without a debug build."""


class Compiler(ABC):
    name: str
    release: Release
    identity: str
    """Changes whenever the same source might compile to other code."""
    has_library = False
    """Whether it has the standard library, but only a part of CUDA's runtime."""

    @functools.cached_property
    def label(self) -> str:
        return f"{self.name} {dotted(self.release)}"

    def key(self, *job: str) -> str:
        """Names the result of a job in the cache."""
        return cache.key(cache.code_key(*_CODE_FOLDERS), _headers_key(), self.identity, *job)

    @abstractmethod
    def architectures(self) -> list[int]:
        """The GPUs that this compiler knows, in rising order."""

    def may_have(self, header: str) -> bool:
        """False if this surely is none of the compiler's own headers."""
        return True

    def compile(self, source: Source, job: CompilerJob) -> CompilerOutput:
        # With ptxas's own -O there can be no debug build.
        flags = [flag for flag in source.flags if "debug" not in job.detail or not flag.startswith(PTXAS)]
        flags = for_compiler(flags, self.name) + ([] if source.fmad else ["--fmad=false"])
        try:
            with workspace() as folder:
                shipped = link_folder(folder, SHIPPED, SHIPPED_HEADERS)
                output = self._compile(folder, [*source.stage(folder), shipped], job, flags)
        except OSError as error:
            raise ProgramError(f"cannot run {self.name} on {source.file_name}: {error}") from None
        return output._replace(ptx=_with_short_file_names(output.ptx))

    @abstractmethod
    def _compile(
        self, folder: Path, include_folders: list[str], job: CompilerJob, flags: list[str]
    ) -> CompilerOutput:
        """Compile what `Source.stage` wrote into `folder`. The last include folder is that of our headers."""


def run(command: Sequence[str | Path], folder: Path | None = None) -> str:
    """Return what a compiler prints, or raise that as a CompileError."""
    done = subprocess.run(
        command,
        cwd=folder,
        env={**os.environ, "TMPDIR": "."} if folder else None,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        raise CompileError(done.stdout.strip() or f"{command[0]} ended with status {done.returncode}")
    return done.stdout


@functools.cache
def _headers_key() -> str:
    return cache.key(*(path.read_bytes() for path in sorted(SHIPPED_HEADERS.rglob("*.*h"))))


def _with_short_file_names(ptx: str) -> str:
    """Compilers make the names in `.file` absolute, and may add a time. A build must hold neither."""
    return re.sub(r'(?m)^([ \t]*\.file\s+\d+\s+")(?:.*[/\\])?(.*").*$', r"\1\2", ptx)
