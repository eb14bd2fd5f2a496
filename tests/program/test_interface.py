"""What a program says of its kernels and variables, from source, PTX and machine code."""

from dataclasses import replace

import pytest
from loading import compile_program, load_program
from program.samples import CPU, H100, signature

from yarpgpu.contract.model import CType
from yarpgpu.program.containers.cubin import Cubin
from yarpgpu.program.signatures import cxx
from yarpgpu.program.signatures.describe import describe
from yarpgpu.program.signatures.interface import Interface

MODULE = """
#include <cuda_fp16.h>
#include <stdint.h>
extern "C" __device__ const char yarpgpu_input[] = "rgba";
struct Particle { float x; char tag; double mass; };
struct Opaque;
struct Large { int values[100]; };
enum Mode { fast, exact };
enum class Small : unsigned char { a, b };
typedef float real;
__constant__ float weights[3][2] = {1, 2};
__device__ unsigned counter;
namespace sim {
__device__ Particle pair[2];
template <class T, int N> __global__ void sum(T* out, const T* in) {
    __shared__ T tile[N];
    tile[threadIdx.x] = in[threadIdx.x];
    __syncthreads();
    *out = tile[N - 1] + pair[1].x;
}
template __global__ void sum<double, 64>(double*, const double*);
}
namespace {
__global__ void hidden(const uchar4* __restrict__ pixels, Large large) { counter = large.values[9]; }
}
__global__ void overloaded(int* whole) { *whole = 1; }
__global__ void overloaded(float* fraction) { *fraction = weights[2][1]; }
extern "C" __global__ void __launch_bounds__(128) all(
    char letter, const real* values, int4 box, Particle* particles, Particle one, Opaque* handle, void* raw,
    size_t n, bool flag, Mode mode, Small small, __half* halves, const uint16_t* const* rows, float3 point) {
    static __device__ int calls;
    particles[n].mass = calls++;
    printf("%d", letter);
}
"""


def by_name(interface):
    return {kernel.name: kernel for kernel in interface.kernels}


@pytest.mark.ci_runs("NVRTC")
def test_source_gives_names_and_types(each_compiler):
    loaded = compile_program(MODULE, CPU)
    kernels = by_name(loaded)
    assert signature(kernels["sim::sum<double, 64>"]) == [("double*", "out"), ("const double*", "in")]
    assert signature(kernels["hidden"]) == [("const uchar4*", "pixels"), ("Large", "large")]
    overloads = sorted(signature(kernel) for kernel in loaded.kernels if kernel.name == "overloaded")
    assert overloads == [[("float*", "fraction")], [("int*", "whole")]]

    types = {parameter.name: parameter.type for parameter in kernels["all"].parameters}
    assert types["letter"] == CType("char", "scalar", 1, "int8")
    assert types["values"].pointee == CType("const real", "scalar", 4, "float32", const=True)
    assert types["box"] == CType("int4", "vector", 16, "int32", 4)
    assert types["point"] == CType("float3", "vector", 12, "float32", 3)
    assert types["particles"].pointee == types["one"]
    assert replace(types["one"], fields=None) == CType("Particle", "record", 16)
    fields = [(field.name, field.offset, field.type.dtype) for field in types["one"].fields]
    assert fields == [("x", 0, "float32"), ("tag", 4, "int8"), ("mass", 8, "float64")]
    assert types["handle"].pointee == CType("Opaque", "record")
    assert types["raw"].pointee.kind == "void"
    assert [types[name].dtype for name in ("n", "flag", "mode", "small")] == [
        "uint64",
        "bool",
        "int32",
        "uint8",
    ]
    assert types["halves"].pointee.dtype == "float16"
    assert types["rows"].spelling == "const uint16_t* const*"

    variables = {v.name: (v.size, v.type.spelling) for v in loaded.variables}
    assert variables == {
        "weights": (24, "float"),
        "counter": (4, "unsigned int"),
        "sim::pair": (32, "Particle"),
    }
    assert loaded.declarations == {"input": "rgba"}


def test_parameters_are_aligned_as_in_c(compiler):
    places = [(p.offset, p.size) for p in by_name(compile_program(MODULE, H100))["all"].parameters[:5]]
    assert places == [(0, 1), (8, 8), (16, 16), (32, 8), (40, 16)]


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_machine_code_and_ptx_agree(compile_bare, architecture):
    ptx, cubin, _ = compile_bare(MODULE, architecture)
    from_ptx, from_cubin = describe(ptx, "k"), Cubin(cubin, "k").interface()
    assert from_ptx.layouts() == from_cubin.layouts()
    assert set(from_ptx.kernels) == set(from_cubin.informed_by(from_ptx).kernels)
    assert set(from_ptx.variables) == set(from_cubin.variables)
    assert from_ptx.declarations == from_cubin.declarations == {"input": "rgba"}
    assert by_name(from_cubin)["sim::sum<double, 64>"].static_shared_bytes == 512
    assert by_name(from_cubin)["all"].max_block_threads == 128


def test_parameters_past_four_kilobytes(compile_bare):
    text = "struct S { int a[2000]; }; __global__ void k(int* out, S s) { *out = s.a[*out]; }"
    (layout,) = Cubin(compile_bare(text).cubin, "k").interface().layouts().values()
    assert layout == [(0, 8), (8, 8000)]


def test_a_bare_cubin_has_only_the_types_in_mangled_names(write, compile_bare):
    path = write("bare.cubin", compile_bare(MODULE, "sm_90").cubin)
    kernels = by_name(load_program(path, H100))
    assert signature(kernels["sim::sum<double, 64>"]) == [("double*", None), ("const double*", None)]
    assert signature(kernels["hidden"]) == [("const uchar4*", None), (None, None)]
    assert {parameter.type for parameter in kernels["all"].parameters} == {None}
    assert kernels["all"].indexing is None


@pytest.mark.thorough
def test_constants_of_nvidias_headers_are_not_variables(only_nvrtc):
    text = "#include <cooperative_groups.h>\n__device__ int mine;\n__global__ void k() { mine++; }"
    assert [variable.name for variable in compile_program(text, CPU).variables] == ["mine"]


def test_an_interface_survives_storage(compiler):
    loaded = compile_program(MODULE, CPU)
    interface = Interface(loaded.kernels, loaded.variables, loaded.declarations)
    stored = interface.to_json()
    stored["kernels"][0]["from_a_later_version"] = 1
    assert Interface.from_json(stored) == interface


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_Z4scanILb1ELin3ELj8EEvPf", "scan<true, -3, 8>"),
        ("_ZN2v236_GLOBAL__N__a1246e5b_4_k_cu_183583ba4blurEPi", "v2::blur"),
        ("_Z3mapIZ4mainEUlfE_EvT_", "_Z3mapIZ4mainEUlfE_EvT_"),
        ("_Z", "_Z"),
    ],
)
def test_names(symbol, name):
    assert cxx.name_of(symbol) == name
