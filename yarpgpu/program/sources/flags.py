"""Reads `options=`, the flags that users know from nvcc and NVRTC.

nvcc hands its arguments to a shell, some flags run other programs, and a portable cubin from anywhere may
hold flags. So a compiler gets only those in the table below, spelled anew.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from yarpgpu.errors import ProgramError


class _Flag(NamedTuple):
    short: str
    value: str = ""
    """A regular expression, or "" where it takes none."""
    compilers: tuple[str, ...] = ("NVRTC", "nvcc", "Clang")
    """The compilers that get the flag."""


PTXAS = "--ptxas-options"
_BOOL = "true|false"
_FLAGS = {
    "--use_fast_math": _Flag("-use_fast_math"),
    "--ftz": _Flag("-ftz", _BOOL),
    "--prec-div": _Flag("-prec-div", _BOOL),
    "--prec-sqrt": _Flag("-prec-sqrt", _BOOL),
    "--fmad": _Flag("-fmad", _BOOL),
    "--std": _Flag("-std", r"c\+\+(?:11|14|17|20|23)"),
    "--define-macro": _Flag("-D", ".+"),
    "--include-path": _Flag("-I", ".+"),
    "--maxrregcount": _Flag("-maxrregcount", r"[0-9]{1,3}"),
    # It is only a promise, and NVRTC would go on believing it for all that the process compiles later.
    "--restrict": _Flag("-restrict", compilers=("nvcc",)),
    "--extra-device-vectorization": _Flag("-extra-device-vectorization"),
    PTXAS: _Flag("-Xptxas", r"-O[0-3]|-v|-dlcm=c[ags]|-dscm=(?:wb|cg|cs|wt)"),
    "--device-as-default-execution-space": _Flag("-default-device", compilers=("NVRTC",)),
    "--expt-relaxed-constexpr": _Flag("-expt-relaxed-constexpr", compilers=("nvcc",)),
    "--extended-lambda": _Flag("-extended-lambda", compilers=("nvcc",)),
    "--expt-extended-lambda": _Flag("-expt-extended-lambda", compilers=("nvcc",)),
    # These change nothing here: -O is for host code, and warnings are not shown.
    "--optimize": _Flag("-O", "[0-3]", ()),
    "--generate-line-info": _Flag("-lineinfo", compilers=()),
    "--disable-warnings": _Flag("-w", compilers=()),
}
_LONG_NAMES = {flag.short: name for name, flag in _FLAGS.items()}
_ARCHITECTURE_FLAGS = ("-arch", "--gpu-architecture", "-code", "--gpu-code", "-gencode", "--generate-code")


class CompilerOptions(NamedTuple):
    flags: tuple[str, ...]
    """As `--name=value`, each once, and without the three kinds below."""
    defines: list[str]
    include_dirs: list[str]
    fmad: bool


def parse(options: str | Iterable[str] | None) -> CompilerOptions:
    """Raises a ProgramError that names a flag which is not in the table. A str is split into words."""
    flags: dict[str, str] = {}
    defines, folders, fmad = [], [], True
    for name, value in _read(options):
        if name == "--define-macro":
            defines.append(value)
        elif name == "--include-path":
            folders.append(value)
        elif name == "--fmad":
            fmad = value == "true"
        elif _FLAGS[name].compilers:
            key = f"{name}={value.partition('=')[0].rstrip('0123')}" if name == PTXAS else name
            flags[key] = f"{name}={value}" if value else name
    return CompilerOptions(tuple(flags.values()), defines, folders, fmad)


def for_compiler(flags: Iterable[str], compiler: str) -> list[str]:
    return [flag for flag in flags if compiler in _FLAGS[flag.partition("=")[0]].compilers]


def _read(options: str | Iterable[str] | None) -> Iterator[tuple[str, str]]:
    words = iter(_words(options))
    for word in words:
        is_joined = word[:2] in ("-D", "-I", "-O")
        given, value = (word[:2], word[2:].removeprefix("=")) if is_joined else word.partition("=")[::2]
        name = _LONG_NAMES.get(given, given)
        flag = _FLAGS.get(name)
        if flag is None:
            raise _refusal(given)
        if flag.value and not value:
            value = next(words, "")
        for part in value.split(",") if name == PTXAS else [value]:
            if not re.fullmatch(flag.value, part):
                takes = f"a value of the form {flag.value}" if flag.value else "no value"
                raise ProgramError(f"{given} in options has the value {part!r:.60}. It takes {takes}.")
            yield name, part


def _words(options: str | Iterable[str] | None) -> list[str]:
    try:
        words = shlex.split(options) if isinstance(options, str) else list(options or ())
        # A path may hold spaces, and no other flag does: "-Xptxas -O1" is two words.
        is_whole = re.compile(r"-[DI]|--define-macro|--include-path|[^-]").match
        return [part for word in words for part in ([word] if is_whole(word) else word.split())]
    except (TypeError, ValueError):
        raise ProgramError(f"options is {options!r:.80}. Give a list, such as ['--use_fast_math'].") from None


def _refusal(name: str) -> ProgramError:
    if name in _ARCHITECTURE_FLAGS:
        advice = "Leave it out: source is compiled for the open device, and `build` takes arch."
    else:
        advice = f"Leave it out. The flags that it takes are {', '.join(_FLAGS)}."
    return ProgramError(f"options holds {name!r:.60}, which yarpgpu does not pass to a compiler. {advice}")
