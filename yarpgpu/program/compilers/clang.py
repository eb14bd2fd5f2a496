"""Clang, from the `ziglang` wheel, with the headers in include/clang. It makes PTX, and no machine code.

The front end runs once, to LLVM's IR with full debug information. That gives the types. The back end then
makes PTX of the same IR. Both run as `-cc1`, which looks for no toolkit and no system header.
"""

from __future__ import annotations

import functools
import importlib.util
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from yarpgpu.base import cache
from yarpgpu.program.compilers.base import (
    SHIPPED_HEADERS,
    Compiler,
    CompilerJob,
    CompilerOutput,
    run,
)
from yarpgpu.program.compilers.llvm_ptx import finished
from yarpgpu.program.sources.source import MAIN_FILE, find_header, link_folder

_PROGRAM = "zig.exe" if sys.platform == "win32" else "zig"
_DEVICE = "-triple nvptx64-nvidia-cuda -target-feature +ptx80 -O3 -w -ffp-contract=fast-honor-pragmas"
# Like nvcc, it keeps endless loops and calls of malloc, and lets a missing `return` and type punning pass.
# An unset variable may be an argument, as it often is to a shuffle.
# Host code is read as for one kind of machine, so that PTX does not depend on where it was made.
_FRONT_END = """-x cuda -fcuda-is-device -aux-triple x86_64-unknown-linux-musl -aux-target-cpu x86-64
    -disable-llvm-passes -debug-info-kind=standalone -dwarf-version=2 -discard-value-names
    -std=gnu++17 -fgnuc-version=4.2.1 -fdeclspec -fcxx-exceptions -fexceptions -fno-threadsafe-statics
    -fcuda-allow-variadic-functions -fkeep-static-consts -fno-spell-checking -ferror-limit 0
    -Wno-c++11-narrowing -Wno-register -Wno-return-mismatch -Wno-reserved-user-defined-literal
    -no-enable-noundef-analysis
    -fno-finite-loops -fno-strict-return -relaxed-aliasing -fno-builtin-malloc -fno-builtin-free
    -fno-strict-float-cast-overflow -nostdsysteminc -nobuiltininc -D_GNU_SOURCE"""
_BACK_END = """-x ir -S -funroll-loops -fno-verbose-asm -fno-dwarf-directory-asm
    -mllvm -enable-memcpyopt-without-libcalls"""
_LIBRARIES = """libcxx/include libcxxabi/include include libc/include/x86_64-linux-musl
    libc/include/generic-musl libc/include/x86-linux-any libc/include/any-linux-any"""
# The wheel's libc++ has no configuration header.
_LIBCXX = """ABI_VERSION=1 ABI_NAMESPACE=__1 HAS_THREADS HAS_MONOTONIC_CLOCK HAS_TERMINAL HAS_MUSL_LIBC
    HAS_VENDOR_AVAILABILITY_ANNOTATIONS=0 HAS_FILESYSTEM HAS_RANDOM_DEVICE HAS_LOCALIZATION HAS_UNICODE
    HAS_WIDE_CHARACTERS PSTL_BACKEND_SERIAL DISABLE_VISIBILITY_ANNOTATIONS
    HARDENING_MODE=_LIBCPP_HARDENING_MODE_NONE ASSERTION_SEMANTIC_DEFAULT=_LIBCPP_ASSERTION_SEMANTIC_IGNORE"""
_RUNTIME_PARTS = """builtin_types channel_descriptor cuda cuda_profiler_api cuda_runtime_api
    cuda_surface_types cuda_texture_types device_atomic_functions device_functions device_launch_parameters
    device_types driver_functions driver_types host_defines math_functions surface_functions surface_types
    texture_fetch_functions texture_types vector_functions vector_types"""
_ALIASES = {f"{name}.h": "cuda_runtime.h" for name in _RUNTIME_PARTS.split()} | {
    **{f"cub/{n}/{n}_{kind}.cuh": "cub/cub.cuh" for n in ("warp", "block") for kind in ("reduce", "scan")},
    "cuda_fp16.hpp": "cuda_fp16.h",
    "cuda_pipeline_primitives.h": "cuda_pipeline.h",
}
_FAST_MATH = {"--ftz": "true", "--prec-div": "false", "--prec-sqrt": "false"}
_SPELLINGS = {
    "--ftz=true": "-fdenormal-fp-math-f32=preserve-sign,preserve-sign -D__Y_FLUSH",
    "--prec-div=false": "-mllvm -nvptx-prec-divf32=1",
    "--prec-sqrt=false": "-mllvm -nvptx-prec-sqrtf32=0",
    "--use_fast_math=": "-D__Y_FAST_MATH",
    "--fmad=false": "-ffp-contract=off",
}


@functools.cache
def find_clang() -> Clang | None:
    package = importlib.util.find_spec("ziglang")
    try:
        return Clang(Path(package.origin).with_name(_PROGRAM)) if package and package.origin else None
    except OSError:
        return None


class Clang(Compiler):
    name = "Clang"
    release = 12, 0  # That of PTX 8.0.
    has_library = True

    def __init__(self, zig: Path) -> None:
        self._zig, status = zig, zig.stat()
        self.identity = repr((zig, status.st_size, status.st_mtime_ns))

    @functools.cached_property
    def label(self) -> str:
        version = re.search(r"\d+\.\d+", run([self._zig, "clang", "--version"]))
        return f"Clang {version[0]}" if version else self.name

    def architectures(self) -> list[int]:
        return [50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90]

    def may_have(self, header: str) -> bool:
        libraries = (self._zig.with_name("lib") / name for name in _LIBRARIES.split())
        folders = [SHIPPED_HEADERS, SHIPPED_HEADERS / "clang/cuda", *libraries]
        return header in _ALIASES or any(find_header(header, folders, None))

    def _write_prelude(self, options: Sequence[str | Path], folder: Path) -> None:
        """Precompiled, since it takes longer to read than most kernels do. It holds its headers' paths."""
        header = SHIPPED_HEADERS / "clang/prelude.h"
        key = self.key("prelude", repr((header, options)))
        if data := cache.read(key):
            (folder / "prelude").write_bytes(data)
        else:
            run(
                [
                    self._zig,
                    *options,
                    "-emit-pch",
                    "-fpch-instantiate-templates",
                    "-fno-pch-timestamp",
                    header,
                ],
                folder,
            )
            cache.write(key, (folder / "out").rename(folder / "prelude").read_bytes())

    def _compile(
        self, folder: Path, include_folders: list[str], job: CompilerJob, flags: list[str]
    ) -> CompilerOutput:
        from yarpgpu.program.compilers.llvm_ir import Module

        given = dict(flag.partition("=")[::2] for flag in flags)
        given = (_FAST_MATH if "--use_fast_math" in given else {}) | given
        spelled = " ".join(_SPELLINGS.get(f"{name}={value}", "") for name, value in given.items())
        both: list[str | Path] = [
            self._zig,
            "-cc1",
            *f"{_DEVICE} -target-cpu {job.architecture} {spelled}".split(),
            "-o",
            "out",
        ]
        front = [*_FRONT_END.split(), *(f"-D_LIBCPP_{setting}" for setting in _LIBCXX.split())]
        front += [f"-std={given['--std'].replace('c', 'gnu')}"] if "--std" in given else []
        self._write_prelude([*both[1:], *front], folder)
        front += ["-emit-llvm", "-include-pch", "prelude", "-fno-validate-pch"]
        front += [f"-I{name}" for name in include_folders]
        libraries = link_folder(folder, "zig", self._zig.with_name("lib"))
        for name, meant in _ALIASES.items():
            (folder / "aliases" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "aliases" / name).write_text(f"#include <{meant}>\n")
        system = [f"{include_folders[-1]}/clang/cuda", "aliases"]
        system += [f"{libraries}/{name}" for name in _LIBRARIES.split()]
        front += [f"-isystem{name}" for name in system]
        run([*both, *front, MAIN_FILE], folder)
        module = Module((folder / "out").read_text("utf-8", "replace"))
        (folder / "main.ll").write_text(module.for_back_end(), "utf-8")
        run([*both, *_BACK_END.split(), "main.ll"], folder)
        return CompilerOutput(
            finished((folder / "out").read_text("ascii", "replace")), b"", module.definitions
        )
