"""`printf` in a kernel, against the C library's `snprintf`."""

import ctypes
import itertools
import math
import struct

import pytest

import yarpgpu
from yarpgpu_cpu.runtime.printf import render

FLAGS = ["", "-", "+", " ", "#", "0", "+0", "-0", "#0", "+ "]
SIZES = ["", "1", "12", ".0", ".", ".3", "12.5", ".17"]
FLOATS = [
    0.0,
    -0.0,
    1.0,
    0.5,
    1.5,
    2.5,
    -123.456,
    1e-5,
    999999.5,
    1e22,
    5e-324,
    1.99999,
    math.inf,
    -math.inf,
    math.nan,
]
CASES = [
    (
        ["d", "i", "u", "o", "x", "X", "hd", "hhd", "hu", "hhx"],
        ctypes.c_int,
        [0, 1, -1, 200, 70000, -(2**31)],
    ),
    (["ld", "lld", "llu", "llx", "zu", "lo"], ctypes.c_longlong, [0, -1, 2**40 + 5, -(2**63)]),
    (["f", "F", "e", "E", "g", "G", "a", "A", "lf"], ctypes.c_double, FLOATS),
    (["c"], ctypes.c_int, [65, 256 + 66]),
]


def snprintf(template, *arguments):
    buffer = ctypes.create_string_buffer(1000)
    ctypes.CDLL(None).snprintf(buffer, ctypes.c_size_t(1000), template.encode(), *arguments)
    return buffer.value.decode()


@pytest.fixture(scope="module")
def cpu():
    with yarpgpu.open("(device cpu)") as device:
        yield device


@pytest.mark.parametrize(("kinds", "ctype", "values"), CASES, ids=[kinds[0] for kinds, *_ in CASES])
@pytest.mark.linux
def test_conversions(kinds, ctype, values):
    wrong = []
    for flags, size, kind, value in itertools.product(FLAGS, SIZES, kinds, values):
        template, data = f"%{flags}{size}{kind}", struct.pack(ctype._type_, value)
        text, _ = render(template.encode(), lambda at, size, data=data: data[at : at + size], bytes)
        if text.decode() != (expected := snprintf(template, ctype(value))):
            wrong.append((template, value, text, expected))
    assert wrong == []


@pytest.mark.parametrize(
    ("template", "data", "expected"),
    [
        (b"%hhd|%#06x|%lu", struct.pack("iiq", 200, 255, -1), b"-56|0x00ff|18446744073709551615"),
        (b"%*d|%.*f", struct.pack("iiid", -3, 7, -1, 0.5), b"7  |0.500000"),
        (b"%c%lc", struct.pack("ii", 0, 65), b"\0A"),
        (b"%n %Lf %1$d %m", b"", b"%n %Lf %1$d %m"),
        (b"%99999999999d", struct.pack("i", 1), b"1".rjust(65536)),
    ],
    ids=["lengths", "stars", "characters", "unknown", "huge"],
)
def test_known_texts(template, data, expected):
    assert render(template, lambda at, size: data[at : at + size], bytes)[0] == expected


@pytest.mark.linux
def test_mixed_arguments_from_a_kernel(cpu, compile_on, capsys):
    template = "%d %5.2f %c|%-*s|%.*s|%lld %7s %hhu 100%% %e"
    source = f"""
    #include <stdio.h>
    __global__ void say(int n, int* count) {{
        __shared__ char shared[3];
        char local[4] = {{'a', (char)('a' + n), 'z', 'z'}};
        shared[0] = 's', shared[1] = '0' + n, shared[2] = 0;
        *count = printf("{template}", -n, 0.5f * n, 'x', 4, shared, 4, local, 1ll << 40, "größe", 300, 1e-9);
    }}"""
    count = cpu.zeros(1, "int32")
    compile_on(cpu, source)["say"](3, count, grid=1, block=1)
    double, wide = ctypes.c_double, ctypes.c_longlong
    arguments = -3, double(1.5), 120, 4, b"s3", 4, b"adzz", wide(1 << 40), "größe".encode(), 300, double(1e-9)
    assert capsys.readouterr().out == snprintf(template, *arguments)
    assert count.numpy()[0] == len(arguments)


def test_each_thread_prints_whole_lines(cpu, compile_on, capsys):
    source = r"""
    #include <stdio.h>
    __global__ void say() {
        if (threadIdx.x % 3) printf("block %d, thread %d\n", blockIdx.x, threadIdx.x);
    }"""
    compile_on(cpu, source)["say"](grid=20, block=40)
    expected = [
        f"block {block}, thread {thread}" for block in range(20) for thread in range(40) if thread % 3
    ]
    assert sorted(capsys.readouterr().out.splitlines()) == sorted(expected)


@pytest.mark.linux
def test_null_pointers_and_unknown_conversions(cpu, compile_on, capsys):
    source = r"""
    #include <stdio.h>
    __global__ void say(const char* null, int* count) {
        printf("%s %p %p %y %", null, null, null + 255);
        *count = printf(null);
    }"""
    count = cpu.zeros(1, "int32")
    compile_on(cpu, source)["say"](None, count, grid=1, block=1)
    assert capsys.readouterr().out == "(null) (nil) 0xff %y %"
    assert count.numpy()[0] == -1


def test_a_format_that_wants_more_than_it_was_given_is_a_fault(cpu, compile_on):
    source = '#include <stdio.h>\n__global__ void say(int n) { printf("%d %s", n); }'
    with pytest.raises(yarpgpu.KernelFault, match="printf"):
        compile_on(cpu, source)["say"](1, grid=1, block=1)
