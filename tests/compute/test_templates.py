import numpy as np
import pytest
from numpy.testing import assert_array_equal

from yarpgpu import ArgumentError, ProgramError
from yarpgpu.program import build as build_cubin
from yarpgpu.program import compilers

FILL = (
    "template <class T, int N = 1> __global__ void fill(T* out, T value) { out[threadIdx.x] = N * value; }\n"
)

ZOO = (
    FILL
    + """
typedef float real;
template <class T> struct Box { T x; };
enum class Mode { slow, fast };
namespace geo { template <class T> __global__ void first(const Box<T>* in, T* out) { *out = in->x; } }
namespace { template <Mode M, bool B, int N> __global__ void pick(int* out) { *out = int(M) + B + N; } }
template <class T> __device__ T helper(T x) { return x; }
template <class T> __global__ void member(T* out) { out->x = 1; }
__global__ void scale(float* x, int n) { *x *= n; }
__global__ void scale(const double* in, double* x) { *x *= *in; }
"""
)

COUNTING = """
__constant__ float gain = 1;
namespace { __device__ int calls; }
__device__ int next() { static int n; return ++n; }
__global__ void plain(float* out) { out[0] = gain; out[1] = ++calls; out[2] = next(); }
template <class T> __global__ void generic(T* out) { out[0] = gain; out[1] = ++calls; out[2] = next(); }
"""


def result(kernel, dtype, *values, size=1):
    out = np.zeros(size, dtype)
    kernel(out, *values, grid=1, block=1)
    return out.tolist()


def test_a_file_of_templates_alone_gives_typed_instances(build, monkeypatch):
    program = build(FILL)
    assert list(program) == [] and "fill<float>" not in program
    fill = program["fill<float>"]
    assert fill.signature == "void fill<float, 1>(float* out, float value)"
    assert result(program["fill<unsigned char, 3>"], np.uint8, 5) == [15]
    assert result(fill, np.float32, 1.5) == [1.5]
    assert program["fill< float >"] is fill and "fill<float>" in program
    with pytest.raises(ArgumentError, match="float64"):
        result(fill, np.float64, 1.5)

    monkeypatch.setattr(compilers.Compiler, "compile", lambda *_: pytest.fail("not from the cache"))
    assert result(build(FILL)["fill<float>"], np.float32, 2) == [2]


def test_namespaces_typedefs_and_values(build):
    program, out = build(ZOO), np.zeros(1, np.float32)
    program["geo::first<real>"](np.array([(4,)], [("x", "f4")]), out, threads=1)
    assert out[0] == 4
    assert result(program["pick<Mode::fast, true, -7>"], np.int32) == [-5]
    assert result(program["fill(short*, short)"], np.int16, 3) == [3]
    assert program["member<Box<int>>"].name == "member<Box<int>>"


def test_a_variadic_instance_is_found_by_its_own_signature(build):
    program = build("template <class... T> __global__ void count(int* out, T... x) { *out = sizeof...(x); }")
    signature = program["count<int, float>"].signature
    assert result(program[signature], np.int32, 1, 2.5) == [2]


def test_overloads_by_their_signatures(build):
    program = build(ZOO)
    for text in ("scale(float*, int)", "void scale(float *x, int n)", "scale(real*, const int count)"):
        values = np.ones(1, np.float32)
        program[text](values, 3, threads=1)
        assert values[0] == 3
    for text in ("scale(const double*, double*)", "::scale(double const*, double*)"):
        assert program[text].signature == "void scale(const double* in, double* x)"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fill", r"give its arguments, as in 'fill<float>'"),
        ("fill<flaot>", "flaot"),
        ("scale(int*)", "no kernel"),
        ("helper<int>", "not a __global__ function"),
        ("fill<float>; __global__ void evil() {}", "not a kernel's name"),
        (7, "not a kernel's name"),
    ],
)
@pytest.mark.ci_runs("^(?!cpu-scale)")
def test_a_bad_name_lists_the_kernels(build, text, message):
    program = build(ZOO)
    with pytest.raises(ProgramError, match=message) as caught:
        program[text]
    assert "void scale(float* x, int n)" in str(caught.value)
    assert list(program) == ["scale(float*, int)", "scale(const double*, double*)"]


def test_an_error_in_an_instance_gives_the_templates_line(build):
    with pytest.raises(ProgramError, match=r"(?s)does not compile.*<source>\(9\)"):
        build(ZOO)["member<int>"]


def test_instances_share_the_programs_variables(gpu, build):
    program = build(COUNTING)
    plain = program["plain"]
    gpu.setargument(program, "gain", 5)
    assert result(plain, np.float32, size=3) == [5, 1, 1]
    whole = program["generic<int>"]
    assert result(whole, np.int32, size=3) == [5, 2, 2]
    gpu.setargument(program, "gain", 6)
    assert result(program["generic<double>"], np.float64, size=3) == [6, 3, 3]
    assert result(plain, np.float32, size=3) == [6, 4, 4]
    assert result(whole, np.int32, size=3) == [6, 5, 5]
    assert program.variable("calls") == 5 and program.reloads == 0


def test_addresses_within_the_program_are_not_copied(gpu, build):
    program = build("""__device__ int a = 1, b = 2; __device__ int* current = &a;
        __global__ void swap() { current = &b; }
        template <class T> __global__ void get(T* out) { *out = *current; }""")
    get = program["get<int>"]
    gpu.setargument(program, "a", 9)
    assert result(get, np.int32) == [9]
    program["swap"](threads=1)
    with pytest.raises(ProgramError, match="current holds addresses"):
        program["get<float>"]
    assert result(get, np.int32) == [2]


READ = "template <class T> __global__ void get(int** kept, T* out) { *out = **kept; }"
SHAPES = """struct Shape { __device__ virtual int area() { return 1; } };
    struct Square : Shape { __device__ int area() override { return 4; } };"""
HELPERS = """#include <assert.h>
    #include <stdio.h>
    __device__ int x[4] = {1, 2, 3, 4};
    __device__ int* first = x;
    __device__ int* later;
    __device__ __noinline__ void put(int** to, int* what) { *to = what; }
    __device__ __noinline__ int* same(int* p) { return p; }
    __device__ int twice(int n) { return 2 * n; }"""


def keeping(body):
    return f"{HELPERS}{SHAPES}\n{READ}\n__global__ void keep(int** kept, int i) {{ {body} }}"


@pytest.mark.parametrize(
    ("body", "what", "in_array"),
    [
        ("*kept = &x[i];", "x", True),
        ("put(kept, same(x));", "x", True),
        ("*kept = first;", "x", True),
        ("atomicExch((unsigned long long*)kept, (unsigned long long)x);", "x", True),
        ("*kept = (int*)twice;", "twice", True),
        ("*kept = (int*)new Square;", "a virtual table", True),
        ("later = x + i;", "x", False),
    ],
)
@pytest.mark.ci_runs("later|Square|twice")
def test_no_stored_address_goes_stale(gpu, build, body, what, in_array):
    program, kept = build(keeping(body)), gpu.zeros(1, np.uintp)
    keep = program["keep"]
    program["get<int>"]
    keep(kept, 0, grid=[1], block=1)
    with pytest.raises(ProgramError, match=f"stored the address of {what}, .*before that kernel runs"):
        program["get<float>"]
    if in_array:
        with pytest.raises(ProgramError, match=f"cannot be reloaded.*address of {what}"):
            program.reload()
    else:
        program.reload()


def test_addresses_that_end_with_the_launch_hinder_nothing(gpu, build):
    body = """assert(i < 9); if (i > 7) printf("%s %p", "at", x);
        Shape* shape = i ? new Square : new Shape; int* mine[2]; put(mine + i, x);
        int* p = x; while (*p < 3) p++;
        *(long long*)kept = (p - x) + *same(mine[i]) + shape->area() + *first + (int)sinf(i); delete shape;"""
    program, out = build(keeping(body)), np.zeros(1, np.int64)
    program["keep"](out, 0, grid=1, block=1)
    assert out[0] == 5 and program["get<int>"].name == "get<int>"
    program.reload()


def test_a_portable_cubin_instantiates_from_its_source(gpu, compile_on, tmp_path):
    source = tmp_path / "k.cu"
    source.write_text(COUNTING.replace("= 1;", "= GAIN;"))
    architecture = gpu.capabilities.target.architecture
    options = {"defines": {"GAIN": 3}, "arch": architecture if architecture.startswith("sm_") else "sm_75"}
    cubin = build_cubin(source, **options)
    bare = build_cubin(source, tmp_path / "bare.cubin", embed_source=False, **options)
    source.write_text(FILL)
    only_templates = build_cubin(source, tmp_path / "fill.cubin", **options)
    source.unlink()

    program = gpu.load(cubin)
    assert result(program["plain"], np.float32, size=3) == [3, 1, 1]
    assert result(program["generic<int>"], np.int32, size=3) == [3, 2, 2]
    assert program.origin == "embedded source"
    assert result(gpu.load(only_templates)["fill<int>"], np.int32, 4) == [4]
    assert gpu.load(bare)["plain(float*)"].name == "plain"
    with pytest.raises(ProgramError, match=r"load the \.cu file.*void plain"):
        gpu.load(bare)["generic<int>"]


@pytest.mark.thorough
def test_a_file_with_host_code_and_includes(gpu, tmp_path):
    if not compilers.find_nvcc():
        pytest.skip("nvcc is not installed")
    (tmp_path / "counting.cuh").write_text(COUNTING)
    (tmp_path / "app.cu").write_text("""#include <cstdio>
        #include "counting.cuh"
        int main() { float* x; cudaMalloc(&x, 12); plain<<<1, 1>>>(x); std::puts("done"); }""")
    program = gpu.load(tmp_path / "app.cu")
    assert result(program["plain"], np.float32, size=3) == [1, 1, 1]
    assert program["generic<int>"].signature == "void generic<int>(int* out)"
    assert result(program["generic<int>"], np.int32, size=3) == [1, 2, 2]
    with pytest.raises(ProgramError, match=r"no kernel 'generic<itn>' \(.*itn.*void plain"):
        program["generic<itn>"]


def test_variables_are_read_with_their_types_and_shapes(gpu, build):
    program = build("""
        typedef short Row[3];
        struct Ball { float x; int n; };
        __device__ unsigned count;
        __constant__ double one[1] = {2};
        namespace maths { __device__ Row rows[2]; __constant__ float grid[2][4][3]; }
        __device__ float2 points[3];
        __device__ const int fixed[2] = {8, 9};
        __device__ Ball balls[2];
        __global__ void k(int i) {
            atomicAdd(&count, 1); maths::rows[1][2] = one[0] + maths::grid[i][i][i];
            points[2].y = fixed[i]; balls[1].n = 6;
        }""")
    grid = np.arange(24, dtype=np.float32).reshape(2, 4, 3)
    gpu.setargument(program, "grid", grid)
    program["k"](1, grid=1, block=32)
    count = program.variable("count")
    assert type(count) is np.uint32 and count == 32
    for name, expected in {
        "one": np.array([2.0]),
        "grid": grid,
        "maths::rows": np.array([[0, 0, 0], [0, 0, 18]], np.int16),
        "points": np.array([[0, 0], [0, 0], [0, 9]], np.float32),
        "fixed": np.array([8, 9], np.int32),
    }.items():
        assert_array_equal(program.variable(name), expected, strict=True)
    assert program.variable("balls", [("x", "f4"), ("n", "i4")])["n"].tolist() == [0, 6]
    for arguments, message in [
        (("balls",), "16 bytes of Ball; pass the dtype"),
        (("balls", "V3"), "not a multiple of"),
        (("count", np.float32), "holds uint32, not float32"),
        (("cuont",), "no variable 'cuont'.*count"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            program.variable(*arguments)


def test_bound_calls_and_graphs_share_variables_with_later_instances(gpu, build):
    program, out = build(COUNTING), gpu.zeros(3, np.float32)
    bound = program["plain"].bind(out, grid=1, block=1)
    with gpu.record() as graph:
        program["generic<float>"](out, grid=1, block=1)
    graph.replay()
    bound()
    assert result(program["generic<int>"], np.int32, size=3) == [1, 3, 3]
    gpu.setargument(program, "gain", 2)
    graph.replay()
    assert out.numpy().tolist() == [2, 4, 4]
    bound()
    assert out.numpy().tolist() == [2, 5, 5]
