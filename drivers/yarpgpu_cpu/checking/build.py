"""Compiles native/ to the LLVM IR that is shipped: `python -m yarpgpu_cpu.checking.build`, in `make progs`.

The IR is not optimised and has no attributes but those for inlining, so that older versions of LLVM read it.
"""

from __future__ import annotations

import re
import subprocess
import sys
from pathlib import Path

import zstandard

from yarpgpu.driver import cache
from yarpgpu_cpu.checking.layout import ARCHIVE

_SOURCES = Path(__file__).with_name("native")
_FLAGS = """-cc1 -triple x86_64-unknown-linux-musl -std=gnu23 -emit-llvm -O1 -relaxed-aliasing
    -disable-llvm-passes -discard-value-names -Wall -Wno-parentheses -Wno-missing-braces -o - watch.c"""


def heading() -> str:
    """The first line of the IR, which tells the source that it was made from."""
    return "; " + cache.key(*(path.read_text("utf-8") for path in sorted(_SOURCES.iterdir())))


def _plain(attributes: re.Match[str]) -> str:
    kept = (word for word in ("alwaysinline", "noinline") if word in attributes[2])
    return f"{attributes[1]} {{ nounwind {' '.join(kept)} }}"


def main() -> None:
    command = [sys.executable, "-m", "ziglang", *_FLAGS.split()]
    text = subprocess.run(command, cwd=_SOURCES, check=True, stdout=subprocess.PIPE, text=True).stdout
    text = re.sub(r"(?m)^(attributes #\d+ =) \{(.*)\}$", _plain, text)
    text = re.sub(r"(?m)^(?:target|source_filename|!|;).*\n|, !llvm\.loop !\d+| captures\(\w+\)", "", text)
    text = re.sub(r"(?m)^.*@llvm\.lifetime.*\n", "", text)
    text = re.sub(r" (?:dead_on_return|dead_on_unwind|writable|dso_local)\b(?:\(\d+\))?", "", text)
    ARCHIVE.write_bytes(zstandard.compress(f"{heading()}\n{text}".encode(), 19))


if __name__ == "__main__":
    main()
