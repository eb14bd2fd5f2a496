"""What a device runs of a cubin or fatbin, and in which order the fallbacks come."""

import numpy as np
import pytest
from loading import load_program
from program.samples import CPU, GRAY, H100, STORE_VALUE, UNSCALED_GRAY, gpu_target, signature, stores

from yarpgpu import ProgramError
from yarpgpu.program import build, compilers
from yarpgpu.program.containers import portable
from yarpgpu.program.containers.cubin import Cubin
from yarpgpu.program.files import read_program
from yarpgpu.program.sources.architecture import Architecture, cubin_misfit, ptx_misfit

EDITED = GRAY.replace("/ 3", "/ 4")
LETTER = '__global__ void k(char* x) { *x = "abcdefghij"[*x]; }'
POINTER = "__device__ int a, b, *p = &a; __global__ void k(int* x) { *x = *p + a * b; }"
CONSTANTS = "__constant__ int a, b; __global__ void k(int* x) { *x = a - b; }"


@pytest.mark.parametrize(
    ("built_for", "gpu", "as_cubin", "as_ptx"),
    [
        ("sm_75", "sm_75", True, True),
        ("sm_75", "sm_90", False, True),
        ("sm_80", "sm_89", True, True),
        ("sm_86", "sm_80", False, False),
        ("sm_80", "sm_87", False, True),
        ("sm_90a", "sm_90", True, True),
        ("sm_90a", "sm_100", False, False),
        ("sm_100a", "sm_103", False, False),
        ("sm_100f", "sm_103", True, True),
        ("sm_100f", "sm_120", False, False),
    ],
)
def test_which_code_fits_which_gpu(built_for, gpu, as_cubin, as_ptx):
    architecture, target = Architecture.parse(built_for), gpu_target(gpu)
    assert (cubin_misfit(architecture, None, target) is None) == as_cubin
    assert (ptx_misfit(architecture, target) is None) == as_ptx


@pytest.mark.parametrize("architecture", ["sm_75", "sm_86", "sm_90", "sm_90a"])
def test_a_cubin_tells_its_architecture_and_toolkit(compiler, compile_bare, architecture):
    cubin = Cubin(compile_bare(GRAY, architecture).cubin, "k")
    assert (str(cubin.architecture), cubin.release) == (architecture, compiler.release)


def test_a_cubin_of_the_old_abi():
    cubin = Cubin(read_program("copy").data, "copy")
    assert (cubin.data[8], str(cubin.architecture), cubin.release) == (7, "sm_90", (12, 6))
    assert "too new" in cubin.misfit(gpu_target("sm_90", (11, 8)))


@pytest.mark.parametrize(
    ("target", "origin"),
    [(H100, "machine code"), (CPU, "embedded PTX"), (gpu_target("sm_87", (12, 6)), "embedded PTX")],
)
def test_a_shipped_program_needs_no_compiler(remove_compilers, target, origin):
    remove_compilers()
    loaded = load_program("threshold", target, fmad=False)
    assert loaded.origin == origin
    assert signature(loaded.kernels[0])[0] == ("int", "level")


@pytest.mark.ci_runs("NVRTC")
def test_ptx_too_new_for_the_driver_is_compiled_to_a_cubin(write, each_compiler, monkeypatch):
    path = build(write("k.cu", GRAY))
    # A driver of the same major release, from before the compiler's PTX.
    older = gpu_target("sm_86", (each_compiler.release[0], -1))
    loaded = load_program(path, older)
    assert loaded.origin == {"NVRTC": "embedded source", "nvcc": "embedded PTX"}[each_compiler.name]
    assert Cubin(loaded.code.data, "k").architecture == Architecture(86)
    monkeypatch.setattr(compilers, f"find_{each_compiler.name.lower()}", lambda: None)
    with pytest.raises(ProgramError, match=r"too new for this driver.*`yarpgpu build k.cu --arch sm_86`"):
        load_program(path, older)


def test_source_that_asks_for_the_architecture_is_compiled_for_the_gpu(write, compiler, remove_compilers):
    path = build(write("k.cu", STORE_VALUE), defines={"VALUE": "__CUDA_ARCH__"})
    assert load_program(path, gpu_target("sm_86")).origin == "embedded source"
    remove_compilers()
    assert load_program(path, gpu_target("sm_86")).origin == "embedded PTX"


@pytest.mark.parametrize("embed_source", [True, False])
def test_machine_code_comes_with_its_own_side_of_an_if(write, compiler, remove_compilers, embed_source):
    path = build(write("k.cu", STORE_VALUE), defines={"VALUE": "__CUDA_ARCH__"}, embed_source=embed_source)
    remove_compilers()
    for target, origin in (H100, "machine code"), (gpu_target("sm_100"), "embedded PTX"):
        loaded = load_program(path, target)
        assert (loaded.origin, loaded.ptx_is_exact) == (origin, True) and ", 900;" in loaded.ptx


def test_an_older_portable_cubin_gets_that_side_from_its_source(write, compile_bare, remove_compilers):
    text = STORE_VALUE.replace("VALUE", "__CUDA_ARCH__")
    section = portable.extract(Cubin(build(write("k.cu", text)).read_bytes(), "k"))
    path = write(
        "k.cubin", portable.embed(compile_bare(text, "sm_90").cubin, section._replace(machine_ptx=None))
    )
    loaded = load_program(path, H100)
    assert loaded.ptx_is_exact and ", 900;" in loaded.ptx
    remove_compilers()
    assert not load_program(path, H100).ptx_is_exact
    assert load_program("bw", H100).ptx_is_exact


@pytest.mark.thorough
def test_a_fatbins_machine_code_is_paired_with_the_ptx_that_it_came_from(write, nvcc):
    codes = ["75,code=sm_75", "80,code=[sm_86,compute_80]", "90,code=compute_90"]
    source = write("other.cu", STORE_VALUE.replace("VALUE", "__CUDA_ARCH__"))
    nvcc("-fatbin", *(f"-gencode=arch=compute_{code}" for code in codes), source, "-o", "k.fatbin")
    loaded = load_program("k.fatbin", gpu_target("sm_86"))
    assert (loaded.origin, loaded.ptx_is_exact) == ("machine code", True) and ", 800;" in loaded.ptx
    assert not load_program("k.fatbin", gpu_target("sm_75")).ptx_is_exact


def test_new_defines_recompile_the_embedded_source_and_headers(write, compiler):
    header = write("include/value.h", "#define VALUE A + B")
    source = write("src/k.cu", '#include "../include/value.h"\n' + STORE_VALUE)
    path = build(source, "k.cubin", defines={"A": 100, "B": 1})
    bare = build(source, "bare.cubin", defines={"A": 100, "B": 1}, embed_source=False)
    header.unlink()
    source.unlink()
    assert load_program(path, H100, defines={"B": 1}).origin == "machine code"
    loaded = load_program(path, CPU, defines={"B": 2})
    assert loaded.origin == "embedded source" and stores(loaded, 102)
    with pytest.raises(ProgramError, match="without its source"):
        load_program(bare, CPU, defines={"B": 2})


@pytest.mark.parametrize(("mode", "flag"), [("none", 0), ("speed", 0x20), ("size", 0x80)])
def test_a_fatbin(write, nvcc, mode, flag):
    if compilers.find_nvcc().release < (12, 8):
        pytest.skip("this nvcc has no --compress-mode")
    codes = ["-gencode=arch=compute_80,code=[sm_80,sm_86,compute_80]", "-Xfatbin=-compress-all"]
    nvcc("-fatbin", *codes, f"--compress-mode={mode}", write("other.cu", UNSCALED_GRAY), "-o", "k.fatbin")
    data = read_program("k.fatbin").data
    assert data[57] == flag

    on_ada = load_program("k.fatbin", gpu_target("sm_89"))
    assert on_ada.origin == "machine code" and on_ada.kernels[0].indexing.unscaled_block_index
    assert Cubin(on_ada.code.data, "k").architecture == Architecture(86)
    assert [load_program("k.fatbin", target).origin for target in (H100, CPU)] == ["fatbin PTX"] * 2
    with pytest.raises(ProgramError, match=r"on sm_75: .*sm_86.*sm_80.*its PTX is for sm_80"):
        load_program("k.fatbin", gpu_target("sm_75"))
    for damaged in (*(data[:size] for size in range(4, len(data), 97)), data[:80] + bytes(len(data) - 80)):
        with pytest.raises(ProgramError, match="cut off or damaged"):
            load_program(write("cut.fatbin", damaged), CPU)


def test_the_ptx_that_line_numbers_leave_comes_before_a_sibling(write, compile_bare):
    write("k.cu", EDITED)
    loaded = load_program(write("k.cubin", compile_bare(GRAY, detail="lines").cubin), CPU)
    assert loaded.origin == "debug PTX" and b"\0" not in loaded.code.data


def test_a_cubin_with_no_fallback_says_how_to_rebuild(write, compile_bare):
    path = write("my k.cubin", compile_bare(GRAY).cubin)
    with pytest.raises(ProgramError, match=r"on sm_90: .* for sm_75.*`yarpgpu build 'my k.cu' --arch sm_90`"):
        load_program(path, H100)


@pytest.mark.parametrize("target", [CPU, H100], ids=["cpu", "h100"])
def test_plain_nvcc_output_with_its_source_beside_it(write, nvcc, target):
    nvcc("-cubin", write("bw.cu", UNSCALED_GRAY))
    loaded = load_program("bw.cubin", target)
    assert (loaded.origin, loaded.code.language) == ("sibling source", target.languages[0])
    assert loaded.kernels[0].indexing.unscaled_block_index
    assert signature(loaded.kernels[0])[2] == ("const unsigned char*", "in")


def test_sibling_ptx_comes_before_source(write, nvcc):
    nvcc("-ptx", write("k.cu", GRAY))
    nvcc("-cubin", "k.cu")
    assert load_program("k.cubin", CPU).origin == "sibling PTX"


def test_no_sibling_runs_unconfirmed(write, compile_bare, remove_compilers):
    ptx, cubin, _ = compile_bare(GRAY)
    write("k.ptx", ptx)
    write("k.cu", GRAY)
    remove_compilers()
    with pytest.raises(ProgramError, match=r"k\.ptx cannot be shown to be its source.*or load k\.cu itself"):
        load_program(write("k.cubin", cubin), CPU)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (GRAY.replace("FragmentProgram", "Other"), "has the kernels Other, and the cubin FragmentProgram"),
        (GRAY.replace("int w", "long w"), r"sizes \[8, 4, 8, 8\] there, and \[4, 4, 8, 8\]"),
        (GRAY + 'extern "C" __device__ const char yarpgpu_input[] = "rgba";', "declares"),
        ("syntax error", r"k\.cu\(1\): error"),
    ],
    ids=["kernels", "sizes", "declarations", "broken"],
)
@pytest.mark.ci_runs("sizes")
def test_a_sibling_with_another_interface_is_refused(write, compile_bare, source, message):
    write("k.cu", source)
    with pytest.raises(ProgramError, match=message):
        load_program(write("k.cubin", compile_bare(GRAY).cubin), CPU)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (GRAY, EDITED),
        ("__constant__ int gain = 1;" + GRAY, "__constant__ int gain = 2;" + GRAY),
        (LETTER, LETTER.replace("abcdefghij", "abcdefghiJ")),
        (POINTER, POINTER.replace("&a", "&b")),
        (CONSTANTS, CONSTANTS.replace("a, b", "b, a").replace("a - b", "b - a")),
    ],
    ids=["code", "data", "string", "address", "order"],
)
@pytest.mark.ci_runs("code")
def test_an_edited_sibling_is_refused_by_the_cubins_own_toolkit(write, nvcc, before, after):
    nvcc("-cubin", write("k.cu", before))
    write("k.cu", after)
    with pytest.raises(ProgramError, match=r"k\.cu was edited since"):
        load_program("k.cubin", CPU)


@pytest.mark.thorough
def test_stale_sibling_ptx_gives_way_to_the_true_source(write, nvcc):
    nvcc("-ptx", write("k.cu", EDITED))
    nvcc("-cubin", write("k.cu", GRAY))
    assert load_program("k.cubin", CPU).origin == "sibling source"


@pytest.mark.parametrize(
    "options",
    [["--fmad=false"], ["-gencode=arch=compute_75,code=sm_86"], ["-Xptxas=-O1", "-maxrregcount=24"]],
    ids=str,
)
@pytest.mark.ci_runs("fmad")
def test_a_sibling_is_not_refused_for_options_that_the_cubin_records(write, nvcc, options):
    nvcc("-cubin", *options, write("k.cu", "__global__ void k(float* x) { x[0] = x[1] * x[2] + x[3]; }"))
    if not Cubin(read_program("k.cubin").data, "k").options:
        pytest.skip("this nvcc does not record its options")
    loaded = load_program("k.cubin", CPU)
    assert (b"fma.rn" in loaded.code.data) == (options != ["--fmad=false"])


def test_an_edit_is_not_trusted_where_the_cubins_toolkit_is_absent(write, nvcc, only_nvrtc):
    nvcc("-cubin", write("k.cu", GRAY))
    write("k.cu", EDITED)
    with pytest.raises(ProgramError, match=r"cannot be shown to be its source: nvcc .* with NVRTC"):
        load_program("k.cubin", CPU)


@pytest.mark.thorough
def test_a_sibling_runs_with_the_fast_maths_that_the_cubin_has(write, nvcc):
    nvcc("-cubin", "--use_fast_math", write("k.cu", "__global__ void k(float* x) { *x = sinf(*x); }"))
    assert b"sin.approx" in load_program("k.cubin", CPU).code.data


def test_a_confirmed_sibling_takes_new_defines(write, compile_bare):
    text = "#ifndef VALUE\n#define VALUE 5\n#endif\n#include <assert.h>\n" + STORE_VALUE
    write("k.cu", text := text.replace("*out =", "assert(out); *out ="))
    assert stores(load_program(write("k.cubin", compile_bare(text).cubin), CPU, defines={"VALUE": 77}), 77)


def test_fitting_machine_code_takes_types_and_indexing_from_its_source(write, compile_bare):
    cubin = compile_bare(UNSCALED_GRAY, "sm_90").cubin
    write("k.cu", UNSCALED_GRAY)
    loaded = load_program(write("k.cubin", cubin), H100)
    assert (loaded.origin, loaded.code.data) == ("machine code", cubin)
    assert loaded.ptx_is_exact and ".entry FragmentProgram" in loaded.ptx
    assert loaded.kernels[0].indexing.unscaled_block_index and signature(loaded.kernels[0])[0] == ("int", "w")

    write("k.cu", GRAY.replace("int w", "long w"))
    assert load_program("k.cubin", H100).kernels[0].indexing is None
    write("k.cu", GRAY)
    alone = load_program("k.cubin", H100)
    assert (alone.ptx, alone.kernels[0].indexing, signature(alone.kernels[0])[0]) == ("", None, (None, None))


@pytest.mark.parametrize(
    "source", [pytest.param(GRAY, marks=pytest.mark.thorough), UNSCALED_GRAY], ids=["scaled", "unscaled"]
)
@pytest.mark.parametrize(
    "options",
    [["-cubin"], ["-cubin", "-arch=sm_90"], ["-cubin", "-lineinfo"], ["-fatbin"], ["-ptx"]],
    ids=" ".join,
)
@pytest.mark.filterwarnings("ignore:.*right but slow")
@pytest.mark.ci_runs("(-ptx|-cubin|-fatbin)-unscaled")
def test_what_nvcc_makes_draws_the_right_image(gpu, write, nvcc, options, source):
    nvcc(*options, write("bw.cu", source))
    image = np.random.default_rng(0).integers(0, 256, (67, 219, 3), np.uint8)
    result = gpu.execute(gpu.load(f"bw.{options[0][1:]}"), image)
    np.testing.assert_array_equal(result, np.dstack([image.sum(axis=2) // 3] * 3))
