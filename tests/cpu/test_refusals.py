"""What the cpu driver cannot run, it refuses when the kernel is called, by name and line."""

import numpy as np
import pytest

import yarpgpu

TEMPLATE = """.version 7.8
.target sm_80
.address_size 64
.extern .func cudaLaunchDeviceV2(); .extern .func elsewhere(); .extern .global .b32 foreign;
.visible .entry _Z4finev() {{ ret; }}
.visible .entry _ZN5space7refusedEv() {{
    .reg .b32 r<9>; .reg .b64 d; .reg .f32 f<4>;
    {}
}}"""


@pytest.fixture(scope="module")
def cpu():
    with yarpgpu.open("(device cpu)") as device:
        yield device


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("tex.cube.v4.f32.f32 {f0, f1, f2, f3}, [d, {f0, f1, f2, f3}];", "no modifier .cube"),
        ("txq.width.b32 r0, [d];", "texture instructions need a GPU"),
        ("wmma.load.a.sync.aligned.row.m8n8k32.s4 {r0}, [d];", "m8n8k32"),
        ("ldmatrix.sync.aligned.m8n8.x2.b16 {r0}, [d];", "does not fit its shape"),
        ("wgmma.fence.sync.aligned;", "tensor core instructions need a GPU"),
        ("mov.u32 r0, %envreg7;", "not a special register"),
        ("call.uni cudaLaunchDeviceV2, ();", "device-side launches"),
        ("barrier.cluster.arrive;", "clusters"),
        ("mov.u32 r0, %clusterid.x;", "clusters"),
        ("bar.sync 0, 64;", "part of a block"),
        ("call elsewhere;", "elsewhere is defined in another file"),
        ("ld.global.u32 r0, [foreign];", "foreign is defined in another file"),
        ("frobnicate.u32 r0, r1;", "frobnicate"),
        ("add.sideways.u32 r0, r1, r2;", "sideways"),
        ("ld.global.twice.u32 r0, [d];", "twice"),
        ("add.u32 r0, r1;", "operands"),
        ("add.u32 r0, r1, r99;", "r99 is not declared"),
        ("or.b32 r0, r1, !r2;", "a form that it does not take"),
        ("bra NOWHERE;", "not a label"),
        ("call;", "names no function"),
    ],
)
def test_ptx(cpu, statement, reason):
    program = cpu.compile(TEMPLATE.format(statement))
    refused = program["space::refused"]
    with pytest.raises(yarpgpu.ProgramError) as caught:
        refused(grid=1, block=1)
    spelling = statement.split()[0].rstrip(";")
    assert f":8: the cpu driver cannot run `{spelling}` in space::refused: " in str(caught.value)
    assert reason in str(caught.value)


def test_the_rest_of_the_file_runs(cpu, compile_on):
    source = """__global__ void fine(int* out) { out[0] = 7; }
    __global__ void odd(int* out) {
        asm volatile("bar.sync 0, 64;");
    }"""
    program, out = compile_on(cpu, source), np.zeros(1, np.int32)
    with pytest.raises(yarpgpu.ProgramError, match=r":3\): the cpu driver cannot run `bar.sync` in odd: "):
        program["odd"](out, grid=1, block=1)
    program["fine"](out, grid=1, block=1)
    assert out[0] == 7
