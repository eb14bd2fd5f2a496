"""What is fuzzed. A target takes any bytes, and may raise its typed error and nothing else.

run.py drives these with atheris, and test_targets.py with hypothesis.
"""

import json
import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import llvmlite.binding
from fuzz import samples

from yarpgpu import ConfigError, ProgramError, Property
from yarpgpu.contract import Target as Device
from yarpgpu.program import binary
from yarpgpu.program.containers.cubin import Cubin
from yarpgpu.program.containers.dwarf import typed_interface
from yarpgpu.program.files import ProgramFile
from yarpgpu.program.request import LoadRequest
from yarpgpu.program.signatures import cxx
from yarpgpu.program.signatures.describe import describe
from yarpgpu.ptx.parser import parse
from yarpgpu_cpu.binary import Variant
from yarpgpu_cpu.compiler import make_plan
from yarpgpu_cpu.emit.kernel import emit

CPU, GPU = Device(("ptx",), "cpu"), Device(("cubin", "ptx"), "sm_90")
_TOKEN = re.compile(rb'"[^"\n]*"|[\w$%]+|\s+|.', re.DOTALL)
_EXTREMES = [str(n).encode() for n in (0, 1, -1, 3, 64, 2**15, 2**31, 2**32, 2**63, 2**64 - 1, 10**400)]
_EXTREMES += [
    b"",
    b"1.5",
    b"null",
    b"true",
    b'""',
    b"[]",
    b"{}",
    b"()",
    b"_",
    b"b128",
    b"pred",
    b"v8",
    b"texref",
]


class Target(NamedTuple):
    run: Callable[[bytes], object]
    error: type[Exception]
    seeds: Callable[[], list[bytes]]
    is_text: bool = True

    def accepts(self, data):
        try:
            self.run(data)
        except self.error:
            return False
        return True


def change_tokens(data, random):
    """Put one token, or one line, in the place of another. Most changes of bytes only break the syntax."""
    parts = (data.splitlines(keepends=True) if random.random() < 0.3 else _TOKEN.findall(data)) or [b""]
    solid = [place for place, part in enumerate(parts) if part.strip()] or [0]
    place = random.choice(solid)
    alike = [parts[at] for at in solid if parts[at][:1].isalpha() == parts[place][:1].isalpha()]
    other = random.choice(_EXTREMES if random.random() < 0.4 else alike)
    parts[place] = random.choice([other, other, parts[place] + other])
    return b"".join(parts)


def _text(data):
    return data.decode("utf-8", "surrogateescape")


def _round_trip(config):
    try:
        again = Property(config.toString())
    except ConfigError as error:
        raise AssertionError(f"{config!r} does not read back") from error
    assert again == config
    dict(config)


def string(data):
    _round_trip(Property(_text(data)))


def command(data):
    config = Property()
    config.fromCommand(_text(data).split("\n"), skipFirst=False)
    _round_trip(config)


def ini(data):
    """Form feeds part it into the files 0, 1, 2..., which may include each other."""
    if b"include" in data and re.search(rb"/|\.\.|\\", data):
        return  # It would read the files of this machine.
    config = Property()
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, N="1 2", L="(a b)", clear=True):
        for number, content in enumerate(data.split(b"\f")[:8]):
            Path(folder, str(number)).write_bytes(content)
        config.fromConfigFile(Path(folder, "0"))
    _round_trip(config)


def module(data):
    """What `load` does with PTX for the cpu driver."""
    describe(_text(data), "fuzzed")
    samples.translate_all(parse(_text(data), "fuzzed"))


def kernel(data):
    """What passes `load` must become valid LLVM IR at its first launch."""
    parsed = parse(_text(data), "fuzzed")
    samples.translate_all(parsed)
    for function in parsed.kernels:
        variant = Variant(function.name, (64, 1, 1), (0,), True, True, fast=len(data) % 4 > 0)
        text, _ = emit(make_plan(parsed, variant), converts_half=True)
        with llvmlite.binding.parse_assembly(text) as parsed_ir:
            parsed_ir.verify()


def _load(kind, data, device):
    read = binary.Binary.read(ProgramFile("fuzzed", samples.HERE / "fuzzed.cubin", kind, data))
    read.interface()
    for each in read.cubins:
        each.interface().layouts()
        each.behaviour()
    binary.resolve(read, LoadRequest("fuzzed", device, {}, True, ()))


def cubin(data):
    _load("cubin", data, GPU)


def fatbin(data):
    _load("fatbin", data, GPU)


def nv_info(data):
    cubin(samples.overwritten(samples.cubin(), ".nv.info._Z5callsIiEvPT_", data))


def portable(data):
    _load("cubin", samples.portable_with(data), CPU)


def dwarf(data):
    """The abbreviations, and then the entries."""
    built = samples.cubin(detail="debug")
    split = len(samples.section(built, ".debug_abbrev"))
    built = samples.overwritten(
        samples.overwritten(built, ".debug_abbrev", data), ".debug_info", data[split:]
    )
    json.dumps(typed_interface(Cubin(built, "fuzzed")).to_json())


def symbol(data):
    name = "_Z" + _text(data)
    cxx.signature_of(name)
    cxx.with_mangled_types(name, [cxx.Parameter(0, 8)])
    cxx.name_of(name)


def _recorded(kind):
    folder = samples.HERE.parent / "config"
    cases = [
        case for name in ("cases", "quirks") for case in json.loads((folder / f"{name}.json").read_text())
    ]
    inputs = (case["input"] for case in cases if case["kind"] == kind)
    return [("\n".join(text) if isinstance(text, list) else text).encode() for text in inputs]


def _fatbins():
    pack = samples.member
    return [
        samples.fatbin_of(pack(samples.cubin(), way), pack(samples.PTX, way))
        for way in ("none", "lz4", "zstd")
    ]


_INCLUDING = b'v $N ${L}\n[include k g "1"]\n[include 1]\n[g]\nw $v\nx "$w"\fa $v 1\n[h]\nb 2'
_SYMBOLS = [b"5callsIiEvPT_", b"N2ns1kIN1a1bIfLi4EEEJPKS3_A3_iEEEvDpT0_M1cFviE", b"1kIL_Z1fPiEEv6float4"]

TARGETS = {
    "string": Target(string, ConfigError, lambda: _recorded("string")),
    "command": Target(command, ConfigError, lambda: _recorded("command")),
    "ini": Target(ini, ConfigError, lambda: [_INCLUDING, *_recorded("config")]),
    "ptx": Target(module, ProgramError, lambda: [samples.PTX]),
    "kernel": Target(kernel, ProgramError, lambda: [samples.PTX]),
    "symbol": Target(symbol, ProgramError, lambda: _SYMBOLS),
    "portable": Target(portable, ProgramError, lambda: [samples.section(samples.RELEASED, ".yarpgpu")[16:]]),
    "fatbin": Target(fatbin, ProgramError, _fatbins, is_text=False),
    "cubin": Target(
        cubin,
        ProgramError,
        lambda: [samples.RELEASED, samples.cubin(), samples.cubin("sm_75", "lines")],
        False,
    ),
    "nv_info": Target(
        nv_info, ProgramError, lambda: [samples.section(samples.cubin(), ".nv.info._Z5callsIiEvPT_")], False
    ),
    "dwarf": Target(
        dwarf,
        ProgramError,
        lambda: [
            b"".join(
                samples.section(samples.cubin(detail="debug"), f".debug_{n}") for n in ("abbrev", "info")
            )
        ],
        is_text=False,
    ),
}
