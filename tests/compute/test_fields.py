"""A struct's fields are checked by type and order."""

import ctypes
import json

import numpy as np
import pytest
from loading import compile_program

import yarpgpu
from yarpgpu import ArgumentError
from yarpgpu.contract import Target
from yarpgpu.program import build as build_cubin
from yarpgpu.program import compilers
from yarpgpu.program.containers import portable
from yarpgpu.program.containers.cubin import Cubin

P = "struct P { float gain; int n; };"
BY_VALUE = 'extern "C" __global__ void by_value(P p, float* out) { *out = p.gain * p.n; }'
SOURCE = f"""#include <cuComplex.h>
{P} {BY_VALUE}
struct Size {{ int w, h; }};
struct Idle {{ float gain; int n; }};
struct Pixel {{ unsigned char r, g, b, a; }};
struct Pair {{ double re, im; }};
struct Base {{ short id; }};
enum Mode {{ slow, fast }};
struct All : Base {{
    char tag; bool on; float3 at; P parts[2]; union {{ int whole; float real; }};
    unsigned low : 3, high : 7; Mode mode;
}};
struct View {{ const float* in; P* table; float* out; }};
__constant__ P settings[2];
__device__ cuComplex turn;
__global__ void in_array(const P* p, float* out) {{ *out = p[1].gain * p[1].n; }}
__global__ void in_variable(float* out) {{ *out = settings[1].gain * settings[1].n + turn.y; }}
__global__ void sized(Size s, float* out) {{ *out = s.w - s.h; }}
__global__ void idle(Idle* p, float* out) {{ *out = *(float*)p; }}
__global__ void green(const Pixel* p, float* out) {{ *out = p->g; }}
__global__ void all(All a, float* out) {{ *out = a.id + a.at.z + a.parts[1].n + a.real + a.high + a.mode; }}
__global__ void view(View v) {{ *v.out = *v.in * v.table->n; }}
__global__ void numbers(cuComplex a, cuDoubleComplex b, Pair c, float* out) {{ *out = a.y + b.y + c.im; }}
"""
RIGHT = np.dtype([("gain", "f4"), ("n", "i4")])
SWAPPED = np.dtype([("n", "i4"), ("gain", "f4")])
NAMES_GAIN = r"the field gain of \w+ is float at byte 0, and is given as int32 \(n, "
ALL = {"id": "i2", "tag": "S1", "on": "?", "at": "3f4", "parts": (RIGHT, 2)}
ALL |= {"real": "f4", "bits": "u4", "mode": "u4"}


class CP(ctypes.Structure):
    _fields_ = [("gain", ctypes.c_float), ("n", ctypes.c_int)]


@pytest.fixture(scope="module")
def device(device_config):
    if not next(compilers.available(), None):
        pytest.skip("no CUDA compiler is installed")
    with yarpgpu.open(device_config) as device:
        yield device


@pytest.fixture(scope="module")
def program(device):
    return device.compile(SOURCE)


def result(kernel, *values):
    out = np.zeros(1, np.float32)
    kernel(*values, out, grid=1, block=1)
    return out[0]


def record(fields, *values):
    return np.array(values, np.dtype(fields, align=True))[()]


def test_by_value(program):
    for value in (record(RIGHT, 1.5, 2), record(">f4, >i4", 1.5, 2), CP(1.5, 2), np.void(bytes(CP(1.5, 2)))):
        assert result(program["by_value"], value) == 3
    for value, message in [
        (record(SWAPPED, 2, 1.5), NAMES_GAIN),
        (record("f4, u4", 1.5, 2), "field n of P is int at byte 4, and is given as uint32"),
        (record("f4, i2", 1.5, 2), "field n of P"),
        (np.float64(3), "field gain of P .* given as float64"),
        (
            np.zeros((), {"names": ["gain"], "formats": ["f4"], "itemsize": 8})[()],
            "field n of P .* not given",
        ),
    ]:
        with pytest.raises(ArgumentError, match=message):
            result(program["by_value"], value)


def test_fields_of_one_type_are_told_apart_by_their_names(program):
    assert result(program["sized"], record([("width", "i4"), ("height", "i4")], 5, 2)) == 3
    with pytest.raises(ArgumentError, match=r"field w of Size .* given as h, which belongs at byte 4"):
        result(program["sized"], record([("h", "i4"), ("w", "i4")], 2, 5))


def test_arrays_of_records(device, program):
    for send in (np.asarray, device.array):
        assert result(program["in_array"], send(np.array([(0, 0), (1.5, 2)], RIGHT))) == 3
        for name in ("in_array", "idle"):
            with pytest.raises(ArgumentError, match=NAMES_GAIN):
                result(program[name], send(np.zeros(2, SWAPPED)))
    assert result(program["green"], np.array([0x0300], np.uint32)) == 3
    with pytest.raises(ArgumentError, match="field r of Pixel"):
        result(program["green"], np.zeros(1, np.float32))


def test_variables(device, program):
    device.setargument(program, "settings", (CP * 2)(CP(0, 0), CP(1.5, 2)))
    device.setargument(program, "turn", 1 + 4j)
    assert result(program["in_variable"]) == 7
    assert program.variable("settings", RIGHT).tolist() == [(0, 0), (1.5, 2)]
    with pytest.raises(ArgumentError, match=NAMES_GAIN):
        device.setargument(program, "settings", np.zeros(2, SWAPPED))
    with pytest.raises(ArgumentError, match="field n of P"):
        device.setargument(program, "settings", np.zeros(4, np.float32))
    with pytest.raises(ArgumentError, match=NAMES_GAIN):
        program.variable("settings", SWAPPED)


def test_bases_arrays_unions_and_bit_fields(program):
    values = 1, b"x", True, (0, 0, 2), [(0, 0), (0, 4)], 8, 16 << 3, 1
    assert result(program["all"], record(list(ALL.items()), *values)) == 32
    for name, wrong, field in [
        ("id", "f2", "id"),
        ("at", "3i4", "at"),
        ("parts", (SWAPPED, 2), r"parts\[0\]\.gain"),
        ("real", "2i2", "whole"),
        ("bits", "f4", "low"),
    ]:
        dtype = np.dtype(list((ALL | {name: wrong}).items()), align=True)
        with pytest.raises(ArgumentError, match=f"the field {field} of All"):
            result(program["all"], np.zeros((), dtype)[()])


def test_the_same_in_ctypes(program):
    class Base(ctypes.Structure):
        _fields_ = [("id", ctypes.c_short)]

    class Number(ctypes.Union):
        _fields_ = [("whole", ctypes.c_int), ("real", ctypes.c_float)]

    def make(low, high):
        fields = [
            ("tag", ctypes.c_char),
            ("on", ctypes.c_bool),
            ("at", ctypes.c_float * 3),
            ("parts", CP * 2),
        ]
        fields += [("u", Number), ("low", ctypes.c_uint, low), ("high", ctypes.c_uint, high)]
        cls = type("All", (Base,), {"_fields_": [*fields, ("mode", ctypes.c_int)]})
        return cls(id=1, at=(0, 0, 2), parts=(CP(), CP(0, 4)), u=Number(real=8), high=5, mode=1)

    assert result(program["all"], make(3, 7)) == 21
    with pytest.raises(ArgumentError, match="field low of All is unsigned int : 3"):
        result(program["all"], make(7, 3))


def test_complex_numbers(program):
    assert result(program["numbers"], 1j, np.complex64(2j), 3 + 4j) == 7
    with pytest.raises(ArgumentError, match="field n of P"):
        result(program["by_value"], np.complex64(1j))


@pytest.mark.thorough
def test_thrusts_complex_numbers(device):
    if not next(compilers.available("nvrtc"), None):
        pytest.skip("Thrust is NVIDIA's")
    kernel = "__global__ void k(thrust::complex<float> z, float* out) { *out = z.imag(); }"
    assert result(device.compile(f"#include <thrust/complex.h>\n{kernel}")["k"], 1 + 2j) == 2


def test_a_pointer_field_has_the_rules_of_a_pointer(device, program):
    dtype = np.dtype([("in", np.uintp), ("table", np.uintp), ("out", np.uintp)])
    out = device.zeros(1, np.float32)
    fields = {
        "in": device.array([3], np.float32),
        "table": device.array(np.array([(0, 2)], RIGHT)),
        "out": out,
    }
    program["view"](device.struct(dtype, **fields), grid=1, block=1)
    assert out.numpy()[0] == 6
    for name, array, message in [
        ("in", np.zeros(1), "field in: got an array of float64"),
        ("table", np.zeros(1, SWAPPED), f"field table: {NAMES_GAIN}"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            program["view"](device.struct(dtype, **fields | {name: device.array(array)}), grid=1, block=1)


@pytest.mark.parametrize("is_older", [False, True])
def test_a_portable_cubin(device, tmp_path, is_older):
    if is_older and not next(compilers.available("nvrtc"), None):
        pytest.skip("older cubins came from NVIDIA's compilers")
    (source := tmp_path / "k.cu").write_text(P + BY_VALUE)
    path = build_cubin(source, embed_source=is_older)
    if is_older:
        section = portable.extract(Cubin(path.read_bytes(), "k"))
        stored = json.dumps(section.interface.to_json()).replace('"fields"', '"unknown"')
        older = section._replace(interface=section.interface.from_json(json.loads(stored)), machine_ptx=None)
        job = compilers.CompilerJob(Cubin(path.read_bytes(), "k").architecture)
        path.write_bytes(
            portable.embed(next(compilers.available("nvrtc")).compile(section.source, job).cubin, older)
        )
    kernel = device.load(path)["by_value"]
    assert result(kernel, record(RIGHT, 1.5, 2)) == 3
    with pytest.raises(ArgumentError, match=NAMES_GAIN):
        result(kernel, record(SWAPPED, 2, 1.5))


def test_bare_ptx_tells_reals_from_whole_numbers(device):
    source = 'extern "C" __global__ void k(float gain, int n, float* out) { *out = gain * n; }'
    kernel = device.compile(compile_program(source, Target(("ptx",), "cpu")).ptx)["k"]
    assert result(kernel, np.int32(3), np.int32(2)) == 6
    with pytest.raises(ArgumentError, match=r"argument 2 .* for a whole number; pass np\.int32"):
        result(kernel, 3, np.float32(2))
