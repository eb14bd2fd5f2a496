"""Input past each limit, and well-formed input of any size. The tests and benchmarks/limits.py share these.

Each case takes an empty folder, prepares it, and returns the call that reads the input.
"""

import functools
import os
import re
import struct

from fuzz import samples

import yarpgpu
from yarpgpu import Property
from yarpgpu.base import limits
from yarpgpu.contract import Target
from yarpgpu.program.containers.cubin import Cubin
from yarpgpu.program.load import Recipe
from yarpgpu.program.sources.source import gather
from yarpgpu.program.sources.text import assemble
from yarpgpu.ptx.parser import parse

CPU, GPU = Target(("ptx",), "cpu"), Target(("cubin", "ptx"), "sm_90")
HEAD = ".version 7.8\n.target sm_75\n.address_size 64\n"
_REGISTERS = ".reg .b32 r<4>; .reg .b64 d; .reg .pred p;\n"


def lines(template, count):
    """`count` lines, in which `#` counts up and `@` is the next number."""
    parts = re.split("#(?!include)", template)
    return "".join(str(n).join(parts).replace("@", str(n + 1)) + "\n" for n in range(count))


def kernel(body, before=""):
    return f"{HEAD}{before}\n.entry k() {{\n{_REGISTERS}{body}\n}}\n"


def _write(folder, files):
    """A number stands for that many zeros, which take no room. Returns the first file's path."""
    for name, content in files.items():
        if isinstance(content, int):
            with (folder / name).open("wb") as file:
                file.truncate(content)
        else:
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / next(iter(files))


def _string(text):
    return lambda: Property(text)


def _device(text):
    return lambda: yarpgpu.open(f"(device cpu) (threads 1) {text}").close()


def _command(arguments):
    return lambda: Property().fromCommand(["name", *arguments])


def _config_file(path):
    return lambda: Property().fromConfigFile(path)


def _ini(folder, text, **others):
    return _config_file(_write(folder, {"main": text, **others}))


def _program(path):
    return lambda: Recipe(GPU).load(path)


def _file(folder, name, content):
    return _program(_write(folder, {name: content}))


def _ptx(text):
    return lambda: Recipe(CPU).compile(text)


def _on_cpu(text):
    return lambda: samples.translate_all(parse(text, "k.ptx"))


def _source(folder, text, **headers):
    path = _write(folder, {"k.cu": text, **headers})
    return lambda: gather(text, path, {}, True, ())


def _pasted(folder, text, **headers):
    path = _write(folder, {"k.cl": text, **headers})
    return lambda: assemble("k.cl", "opencl", text, path, {}, True, (), None)


def _pipe(folder):
    os.mkfifo(folder / "pipe")
    return folder / "pipe"


def _linked_headers(folder):
    for name in "ab":
        (folder / name).symlink_to(".")
    text = '#include "a/h"\n#include "b/h"\n'
    return _source(folder, text, h=text)


def _fatbin(folder, *members):
    return _file(folder, "k.fatbin", samples.fatbin_of(*members))


def _with_sections(count):
    """A cubin with more sections, each of a type that is not known, and as large as the file."""
    data = samples.RELEASED + bytes(limits.MIB)
    (offset,), (number,) = struct.unpack_from("<Q", data, 40), struct.unpack_from("<H", data, 60)
    extra = struct.pack("<IIQQQQIIQQ", 1, 0x7000FFFF, 0, 0, 0, len(data), 0, 0, 1, 0)
    table = data[offset : offset + 64 * number] + extra * count
    return (
        data[:40]
        + struct.pack("<Q", len(data))
        + data[48:60]
        + struct.pack("<H", number + count)
        + data[62:]
        + table
    )


def _doubling_name(levels):
    """Each parameter is a pointer to a member of the one before, whose type is that one too."""
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    parts = (f"S{digits[n - 1] if n else ''}_" for n in range(levels))
    return "_Z1k1a" + "".join(f"PM{part}{part}" for part in parts)


def _passing(size, calls=1):
    parameter = f".param .align 8 .b8 x[{size}]"
    return kernel(f"{parameter};" + "call f, (x);" * calls, f".func f({parameter}) {{ ret; }}")


def recursive(registers, calls, others="", rest=""):
    """A function `f` that keeps `registers` live across the text `calls`. `rest` follows in the kernel."""
    rows = (range(n, n + 4) for n in range(0, registers, 4))
    uses = "".join("st.global.v4.b32 [16], {{v{}, v{}, v{}, v{}}};\n".format(*row) for row in rows)
    function = f".func f() {{ {_REGISTERS} .reg .b32 v<{registers}>; {calls} {uses} ret; }}"
    return _on_cpu(kernel(f"call f; {rest}", f".func f(); {others} {function}"))


def _ladder(count):
    """Loops that each use a register and lead back into the one before. The calls are in the last."""
    rungs = (f"L{n + 1}: st.global.b32 [8], v{n}; @!p bra L{n + 2}; bra L{n};\n" for n in range(count))
    return f"L0: {''.join(rungs)} L{count + 1}: {'call f;' * (100_000 // count + 1)} @p bra L{count}; ret;"


_LARGE = ".param .align 8 .b8 x[32768]"
_TAKES_LARGE = f".func g({_LARGE}) {{ ret; }}"
_OPERATIONS = "500,000 operations"
_PIPE = "nothing writes to"
_BIG = limits.CONFIG_SIZE + 1

REFUSED = {
    "config: string too long": ("limit of 16 MiB", lambda _: _string("(k 1)" * (_BIG // 5 + 1))),
    "config: command too long": ("limit of 16 MiB", lambda _: _command(["--k", *["x" * 1023] * (16 << 10)])),
    "config: file of 1 TiB": ("limit of 16 MiB", lambda f: _ini(f, 1 << 40)),
    "config: endless file": ("limit of 16 MiB", lambda _: _config_file("/dev/zero")),
    "config: endless include": ("line 1.*limit of 16 MiB", lambda f: _ini(f, '[include "/dev/zero"]')),
    "config: pipe with no writer": (_PIPE, lambda f: _config_file(_pipe(f))),
    "config: too long with its includes": (
        "limit of 16 MiB",
        lambda f: _ini(f, "[include a]\n[include b]", **dict.fromkeys("ab", "#" * (9 << 20))),
    ),
    "config: deep string": ("100 deep", lambda _: _string("(k " + "(" * (15 << 20))),
    "config: deep .ini": ("100 deep", lambda f: _ini(f, "k " + "(" * (15 << 20))),
    "config: deep option": ("100 deep", lambda _: _command(["--" + "a::" * 100_000 + "b"])),
    "config: deep includes": (
        "32 deep",
        lambda f: _ini(f, "[include i0]", **{f"i{n}": f"[include i{n + 1}]" for n in range(40)}),
    ),
    "config: includes that double": (
        "past 1000 files",
        lambda f: _ini(
            f, "[include i0]", **{f"i{n}": f"[include i{n + 1}]\n" * 2 * (n < 30) for n in range(31)}
        ),
    ),
    "config: one file included often": (
        "repeat more than 128 KiB",
        lambda f: _ini(f, "[include a]\n" * 900, a=lines("key# # 0.5 left", 500)),
    ),
    "config: variables that double": (
        "over 65536|100,000 words",
        lambda f: _ini(f, "v0 1\n" + lines("v@ $v# $v#", 60)),
    ),
    "config: a long list used often": (
        "100,000 words",
        lambda f: _ini(f, "v" + " 1" * 9000 + "\n" + lines("k# $v", 9000)),
    ),
    "config: a long string used often": (
        "limit of 16 MiB",
        lambda f: _ini(f, "v " + "x" * 60_000 + "\n" + lines('k# "$v."', 9000)),
    ),
    "program: file of 1 TiB": ("limit of 256 MiB", lambda f: _file(f, "k.cubin", 1 << 40)),
    "program: endless file": ("limit of 64 MiB", lambda _: _program("/dev/zero")),
    "program: pipe with no writer": (_PIPE, lambda f: _program(_pipe(f))),
    "program: large file of another kind": ("limit of 64 MiB", lambda f: _file(f, "k.bin", 200 << 20)),
    "PTX: file too long": ("limit of 64 MiB", lambda f: _file(f, "k.ptx", limits.TEXT_SIZE + 1)),
    "PTX: text too long": ("limit of 64 MiB", lambda _: _ptx(" " * (limits.TEXT_SIZE + 1))),
    "PTX: deep scopes": ("limit is 100", lambda _: _ptx(kernel("{" * (60 << 20)))),
    "PTX: deep operand": ("limit is 100", lambda _: _ptx(kernel("mov.b32 r0, " + "{" * 100_000))),
    "PTX: deep constant": ("limit is 100", lambda _: _ptx(kernel("mov.b32 r0, " + "-(" * 100_000))),
    "PTX: huge number": ("a number", lambda _: _ptx(kernel("mov.f32 r0, 0x" + "F" * 100_000 + ";"))),
    "PTX: huge array": ("256 GiB", lambda _: _ptx(kernel("", ".global .b8 a" + "[4000000]" * 9999 + ";"))),
    "PTX: huge short rows": (
        "leave out",
        lambda _: _ptx(kernel("", ".global .b8 a[9][999999999] = {{1}, {2}};")),
    ),
    "PTX: huge argument on the CPU": (_OPERATIONS, lambda _: _on_cpu(_passing(1 << 36))),
    "PTX: a large argument passed often on the CPU": (
        _OPERATIONS,
        lambda _: _on_cpu(_passing(1 << 15, 100)),
    ),
    "PTX: a table of branches used often on the CPU": (
        _OPERATIONS,
        lambda _: _on_cpu(kernel(f"L: T: .branchtargets {'L, ' * 999}L;" + "brx.idx r0, T;" * 600)),
    ),
    "PTX: many calls through a pointer on the CPU": (
        _OPERATIONS,
        lambda _: _on_cpu(
            kernel(
                "P: .callprototype _ ();" + lines("mov.u64 d, f#; call d, (), P;", 800),
                lines(".func f#() { ret; }", 800),
            )
        ),
    ),
    "PTX: a large frame inlined often on the CPU": (
        _OPERATIONS,
        lambda _: _on_cpu(kernel("call f;" * 200, ".func f() { .param .align 8 .b8 x[32768]; ret; }")),
    ),
    "PTX: registers saved often on the CPU": (_OPERATIONS, lambda _: recursive(1000, "call f;" * 1000)),
    "PTX: registers saved often on the CPU, through many blocks": (
        _OPERATIONS,
        lambda _: recursive(600, _ladder(600)),
    ),
    "PTX: registers saved often on the CPU, in mutual recursion": (
        _OPERATIONS,
        lambda _: recursive(1000, "call g;" * 200, ".func g() { call f; }"),
    ),
    "PTX: registers saved often on the CPU, through a pointer": (
        _OPERATIONS,
        lambda _: recursive(
            400,
            lines("mov.u64 d, g#;", 30) + "P: .callprototype _ ();" + "call d, (), P;" * 30,
            lines(".func g#() { call f; }", 30),
        ),
    ),
    "PTX: an argument saved often on the CPU": (
        _OPERATIONS,
        lambda _: recursive(0, f"{_LARGE};" + "call f;" * 1000 + "call g, (x);", _TAKES_LARGE),
    ),
    "PTX: registers saved often on the CPU, in a kernel near the limit": (
        _OPERATIONS,
        lambda _: recursive(100, "call f;" * 100, _TAKES_LARGE, f"{_LARGE};" + "call g, (x);" * 37),
    ),
    "PTX: huge parameters on the CPU": (
        "parameters take more",
        lambda _: _on_cpu(HEAD + ".entry k(.param .b8 a[9999999999]) {}"),
    ),
    "source: headers too long": ("limit of 64 MiB", lambda f: _source(f, '#include "h"', h=1 << 40)),
    "source: headers that double through links": ("1,000 times", _linked_headers),
    "source: pasted headers that double": (
        "1,000 times",
        lambda f: _pasted(f, '#include "h0"', **{f"h{n}": f'#include "h{n + 1}"\n' * 2 for n in range(40)}),
    ),
    "source: one header pasted often": (
        "50,000 lines",
        lambda f: _pasted(f, '#include "h"\n' * 900, h=lines("int v#;", 5000)),
    ),
    "source: deep pasted headers": (
        "100 deep",
        lambda f: _pasted(f, '#include "h0"', **{f"h{n}": f'#include "h{n + 1}"' for n in range(200)}),
    ),
    "fatbin: zstd that unpacks to 8 GiB": (
        "more than 256 MiB",
        lambda f: _fatbin(f, *[samples.member(b"\x7fELF" + bytes(32 << 20), "zstd")] * 256),
    ),
    "fatbin: LZ4 that claims 1 TiB": (
        "more than 256 MiB",
        lambda f: _fatbin(f, samples.member(samples.RELEASED, "lz4", 1 << 40)),
    ),
    "fatbin: PTX too long": (
        "limit of 64 MiB",
        lambda f: _fatbin(f, samples.member(b" ", "zstd", limits.TEXT_SIZE + 1)),
    ),
    "fatbin: 64 MiB of blanks": (
        "does not start with .version",
        lambda f: _fatbin(f, samples.member(b" " * limits.TEXT_SIZE, "zstd")),
    ),
    "fatbin: too many members": ("1000 members", lambda f: _fatbin(f, samples.member(b"") * 200_000)),
    "cubin: 60,000 copies of itself": (
        "sections overlap",
        lambda f: _file(f, "k.cubin", _with_sections(60_000)),
    ),
    "cubin: deep JSON": (
        "cannot be read",
        lambda f: _file(f, "k.cubin", samples.portable_with(b"[" * (10 << 20))),
    ),
}
"""What the error says, and the case."""

TAMED = {
    "a name that doubles": lambda _: _ptx(f"{HEAD}.entry {_doubling_name(36)}() {{}}"),
    "a name that doubles within a name": lambda _: _ptx(
        f"{HEAD}.entry _Z1kIL{_doubling_name(36)}EEvv() {{}}"
    ),
    "calls that double": lambda _: _ptx(
        kernel(
            "mov.u32 r0, %tid.x; call f0, (r0);",
            lines(
                ".func f#(.reg .b32 x) { .reg .b32 t; mov.u32 t, %tid.x; add.u32 x, x, x; call f@, (x); "
                "add.u32 x, x, t; call f@, (x); }",
                30,
            ),
        )
    ),
}
"""Small and valid, but with work that doubles at each step unless something stops it."""


@functools.cache
def _cubin_of(kernels):
    return samples.compiled(lines('extern "C" __global__ void k#(int* x, int n) { x[n] = #; }', kernels))


def _cubin(count):
    data = _cubin_of(count)
    return lambda: Cubin(data, "k.cubin").interface()


def _both(text):
    return lambda: (_ptx(text)(), _on_cpu(text)())


GROWING = {
    "string: settings": (1000, lambda _, n: _string(lines('(key# # 0.5 "a b" (1 2))', n))),
    "string: one long word": (100_000, lambda _, n: _string(f'(k {"x" * n} "{"y" * n}")')),
    "string: settings of a device": (1000, lambda _, n: _device(lines("(key# #)", n))),
    "command: options": (1000, lambda _, n: _command(lines("--key# #", n).split())),
    "command: options of one group": (1000, lambda _, n: _command(lines("--cam::lens::key# #", n).split())),
    ".ini: settings": (1000, lambda f, n: _ini(f, lines("key# # 0.5 // why", n))),
    ".ini: groups of one kind": (1000, lambda f, n: _ini(f, lines("[camera c#]\nw 640", n) * 2)),
    ".ini: a group opened again": (1000, lambda f, n: _ini(f, lines("[g]\nkey# 1", n))),
    ".ini: variables of a group": (1000, lambda f, n: _ini(f, "[g]\nv0 1\n" + lines("v@ $v#", n))),
    ".ini: includes": (
        50,
        lambda f, n: _ini(f, lines("[include g# i#]", n), **{f"i{k}": lines("key# 1", 10) for k in range(n)}),
    ),
    "PTX: instructions": (2000, lambda _, n: _both(kernel(lines("mad.lo.s32 r0, r1, #, r0;", n)))),
    "PTX: branches": (1000, lambda _, n: _both(kernel(lines("L#: add.s32 r0, r0, 1; {bra L#;}", n)))),
    "PTX: kernels and variables": (
        300,
        lambda _, n: _both(
            HEAD + lines(".global .b32 v#; .entry _Z1kILi#EEvv() { st.global.b32 [v#], 1; }", n)
        ),
    ),
    "PTX: functions": (
        300,
        lambda _, n: _both(kernel(lines("call f#; mov.u64 d, f#;", n), lines(".func f#() { ret; }", n))),
    ),
    "PTX: a table": (10_000, lambda _, n: _both(kernel("", f".global .b8 t[] = {{{lines('#,', n)}0}};"))),
    "PTX: bytes of an argument": (4000, lambda _, n: _both(_passing(n))),
    "PTX: comments": (10_000, lambda _, n: _both(lines("// # /* a */", n) + kernel(""))),
    "source: headers": (
        100,
        lambda f, n: _source(
            f, lines('#include "h#"', n), **{f"h{k}": lines("int v#;", 50) for k in range(n)}
        ),
    ),
    "source: pasted lines": (1000, lambda f, n: _pasted(f, lines('int v# = 1; /* a */ // "b"', n))),
    "cubin: kernels": (30, lambda _, n: _cubin(n)),
    "fatbin: members": (10, lambda f, n: _fatbin(f, samples.member(samples.RELEASED, "zstd") * n)),
}
"""A size that is usual or above it, and the case for any size."""
