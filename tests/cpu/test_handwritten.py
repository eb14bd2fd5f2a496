"""PTX that compilers seldom or never emit."""

import numpy as np
import pytest
from cpu.arrays import noise

from yarpgpu import KernelFault

TEMPLATE = """
.version 7.8
.target sm_75
.address_size 64
{functions}
.visible .entry _Z3runPi(.param .u64 values)
{{
    .reg .b64 at; .reg .b32 t, n, r<4>; .reg .b16 h<2>; .reg .pred p, q;
    ld.param.u64 at, [values];
    cvta.to.global.u64 at, at;
    mov.u32 t, %tid.x;
    mad.wide.u32 at, t, 4, at;
    ld.global.u32 n, [at];
    {body}
    st.global.u32 [at], n;
}}
"""


def run(device, body, functions=""):
    """Each thread's `n` before and after `body`."""
    before = noise(50, below=200)
    after = before.copy()
    device.compile(TEMPLATE.format(body=body, functions=functions))["run"](after, grid=1, block=50)
    return before.tolist(), after.tolist()


def test_a_cycle_with_three_entries_through_a_jump_table(every_device):
    body = """
        rem.u32 r0, t, 3;
        mov.u32 r1, 0;
        table: .branchtargets A, B, C;
        brx.idx r0, table;
    A:  mad.lo.u32 r1, r1, 3, 1;  sub.s32 n, n, 31;  setp.lt.s32 p, n, 0;  @p bra END;
    B:  xor.b32 r1, r1, n;  and.b32 r2, n, 4;  setp.ne.u32 p, r2, 0;  @p bra A;
    C:  add.u32 r1, r1, 5;  sub.s32 n, n, 17;  setp.lt.s32 p, n, 0;  @p bra END;
        rem.u32 r0, n, 3;
        brx.idx r0, table;
    END: mov.u32 n, r1;"""

    def walk(n, place):
        total = 0
        while n >= 0:
            if place == 0:
                total, n, place = 3 * total + 1, n - 31, 1
            elif place == 1:
                total, place = total ^ n, 0 if n & 4 else 2
            else:
                total, n, place = total + 5, n - 17, (n - 17) % 3
        return total

    before, after = run(every_device, body)
    assert after == [walk(n, t % 3) for t, n in enumerate(before)]


def test_a_barrier_in_a_cycle_with_two_entries(every_device):
    body = """
        .shared .align 4 .b32 tile[51];
        mov.u32 r0, tile;  mad.lo.u32 r1, t, 4, r0;  mov.u32 r3, 0;
        and.b32 r2, n, 1;  setp.ne.u32 p, r2, 0;  @p bra WRITE;
    GROW: add.u32 n, n, 1;
    WRITE: st.shared.u32 [r1+4], n;
        barrier.sync 0;
        ld.shared.u32 r2, [tile+200];  add.u32 n, n, r2;
        barrier.sync 0;
        add.u32 r3, r3, 1;  setp.lt.u32 p, r3, 3;  @p bra GROW;"""
    before, after = run(every_device, body)
    expected = np.array(before) | 1
    for round_ in range(3):
        expected += round_ > 0
        expected += expected[-1]
    assert after == expected.tolist()


def test_guards_on_every_kind_of_instruction(every_device):
    body = """
        setp.lt.u32 p|q, n, 100;
        @p add.u32 n, n, 1000;
        @!q st.global.u32 [at], 7;
        @q atom.global.add.u32 r0, [at], 1;
        @p ld.global.u32 r0, [at];
        add.u32 n, n, r0;
        @p setp.eq.u32 p, t, 3;
        @p exit;"""
    before, after = run(every_device, body)
    assert after == [2 * n if n >= 100 else 7 if t == 3 else n + 1007 for t, n in enumerate(before)]


def test_nested_scopes_braces_and_signed_offsets(every_device):
    body = """
        { .reg .b32 t; mov.u32 t, 5;
          AGAIN: add.u32 n, n, t; sub.u32 t, t, 1; setp.ne.u32 p, t, 0; @p bra AGAIN; }
        { .reg .b32 t; bra AGAIN; mov.u32 n, 0;
          AGAIN: { .reg .b64 far; add.u64 far, at, 8; ld.global.s8 t, [far+-8]; }
          add.u32 n, n, t; }
        mov.b32 {h0, _}, n;
        mov.b32 n, {3, h0};
        add.u32 n, n, t;"""
    before, after = run(every_device, body)
    expected = [(n + 15 + (n ^ 128) - 128 << 16) + 3 + t for t, n in enumerate(before)]
    assert after == expected


def test_functions_that_take_and_return_registers(every_device):
    functions = """
    .func (.reg .b32 total) triangle(.reg .b32 k)
    {
        .reg .pred done; .reg .b32 less;
        setp.eq.u32 done, k, 0;  mov.u32 total, 0;  @done ret;
        sub.u32 less, k, 1;
        call (total), triangle, (less);
        add.u32 total, total, k;
        ret;
    }"""
    before, after = run(every_device, "and.b32 n, n, 7;  call (n), triangle, (n);", functions)
    assert after == [sum(range(n % 8 + 1)) for n in before]


def test_vector_registers_in_ranges_and_in_calls(every_device):
    functions = """
    .func (.reg .v2 .b32 both) sum_and_product(.reg .v2 .b16 pair)
    {
        .reg .b16 sum;
        add.u16 sum, pair.x, pair.y;  cvt.u32.u16 both.x, sum;
        mul.wide.u16 both.y, pair.x, pair.y;
        ret;
    }"""
    body = """
        .reg .v2 .b16 pair<2>; .reg .v2 .b32 result;
        cvt.u16.u32 pair1.x, n;  cvt.u16.u32 pair1.y, t;
        call (result), sum_and_product, (pair1);
        mad.lo.u32 n, result.y, 1000, result.x;"""
    before, after = run(every_device, body, functions)
    assert after == [1000 * n * t + n + t for t, n in enumerate(before)]


def test_a_register_with_an_offset_as_an_operand(every_device):
    before, after = run(every_device, "mad.lo.s32 n, n + 1, t+-3, n;")
    assert after == [(n + 1) * (t - 3) + n for t, n in enumerate(before)]


def test_a_call_tree_too_large_to_inline(every_device):
    functions = ".func (.reg .b32 y) f0(.reg .b32 x) { mad.lo.u32 y, x, 3, 1; ret; }\n"
    for depth in range(1, 24):
        functions += f""".func (.reg .b32 y) f{depth}(.reg .b32 x) {{
            .reg .pred odd; .reg .b32 half;
            shr.u32 half, x, 1;  and.b32 y, x, 1;  setp.ne.u32 odd, y, 0;  @odd bra ODD;
            call (y), f{depth - 1}, (half);  ret;
            ODD: add.u32 half, x, {depth};  call (y), f{depth - 1}, (half);  add.u32 y, y, x;  ret;
        }}\n"""

    def f(depth, x):
        return 3 * x + 1 if depth == 0 else f(depth - 1, x + depth) + x if x % 2 else f(depth - 1, x // 2)

    if every_device.name != "cpu":
        pytest.skip("ptxas might try to inline it")
    before, after = run(every_device, "call (n), f23, (n);", functions)
    assert after == [f(23, n) for n in before]


def test_one_lane_of_each_group_is_elected(every_device):
    if every_device.name != "cpu":
        pytest.skip("it needs sm_90")
    body = """
        and.b32 r0, t, 24;  shl.b32 r0, 255, r0;
        elect.sync n|p, r0;
        @p add.u32 n, n, 100;
        griddepcontrol.wait;"""
    _, after = run(every_device, body)
    for first in range(0, 50, 8):
        group = after[first : first + 8]
        (elected,) = (rank for rank, n in enumerate(group) if n >= 100)
        assert {n % 100 for n in group} == {(first + elected) % 32}


def test_an_index_past_a_jump_table_is_a_fault(every_device):
    if every_device.name != "cpu":
        pytest.skip("a GPU jumps anywhere")
    with pytest.raises(KernelFault, match=r"thread \(2, 0, 0\).*past the end of a jump table"):
        run(every_device, "table: .branchtargets A, B;  brx.idx t, table;  A: add.u32 n, n, 1;  B:")


@pytest.mark.parametrize("first", ["f", "g"])
def test_a_parameter_read_again_after_two_recursive_calls(every_device, first):
    functions = f"""
        .func (.reg .b32 same) g(.param .b32 a);
        .func (.reg .b32 same) f(.param .b32 a) {{
            .reg .pred p; .param .b32 b;
            ld.param.u32 same, [a];  setp.eq.u32 p, same, 0;  @p ret;
            st.param.u32 [b], 0;  call (same), {first}, (b);
            st.param.u32 [b], 0;  call (same), f, (b);
            ld.param.u32 same, [a];  ret;
        }}
        .func (.reg .b32 same) g(.param .b32 a) {{
            .param .b32 b;
            st.param.u32 [b], 0;  call (same), f, (b);  ret;
        }}"""
    before, after = run(every_device, ".param .b32 c; st.param.u32 [c], n; call (n), f, (c);", functions)
    assert after == before
