"""Code and launches."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pytest

from yarpgpu.driver import CUDA, Call, Code, Span
from yarpgpu.errors import DeviceError, ProgramError
from yarpgpu.testing.rig import BLOCK, Rig, affine, noise, part, same

_WORD = np.uint32


class LaunchCases:
    @pytest.mark.parametrize("n", [1, 63, 64, 100_003])
    def test_a_launch_covers_its_grid(self, rig: Rig, n: int) -> None:
        values = noise(n, _WORD)
        x, y = rig.holding(values), rig.holding(noise(n, _WORD))
        rig.driver.launch(*rig.affine_call(x, y, 3, 7))
        same(rig.read(y, _WORD), affine(values, 3, 7))
        same(rig.read(x, _WORD), values)

    def test_a_grid_may_pass_16_bits(self, rig: Rig) -> None:
        n = min(rig.gpu.capabilities.max_grid[0], 66_000) * BLOCK
        y = rig.allocate(4 * n)
        rig.driver.clear(y)
        rig.driver.launch(*rig.affine_call(y, y, 1, 7))
        assert (rig.read(y, _WORD) == 7).all()

    def test_each_thread_of_three_dimensions_runs_once(self, rig: Rig) -> None:
        grid, block = (2, 3, 5), (4, 3, 2)
        x, y, z = (
            np.arange(g * b) // b << 4 | np.arange(g * b) % b for g, b in zip(grid, block, strict=True)
        )
        expected = (1 << 24 | z[:, None, None] << 16 | y[:, None] << 8 | x).astype(_WORD)
        out = rig.gpu.zeros(expected.shape, _WORD)
        rig.kernel("place")(out, grid=grid, block=block)
        same(out.numpy(), expected)

    @pytest.mark.parametrize(("first", "second"), [(0, 1), (1, 0), (3, 64), (65, 1023)])
    def test_a_kernel_sees_a_span_from_its_offset(self, rig: Rig, first: int, second: int) -> None:
        n, values, expected = 101, noise(1200, _WORD), noise(1200, _WORD)
        x, y = rig.holding(values), rig.holding(expected)
        rig.driver.launch(*rig.affine_call(part(x, 4 * first, 4 * n), part(y, 4 * second, 4 * n), 3, 7))
        expected[second : second + n] = affine(values[first : first + n], 3, 7)
        same(rig.read(y, _WORD), expected)

    @pytest.mark.parametrize("start", [1, 202], ids=["one span twice", "two spans"])
    def test_arguments_may_share_a_buffer(self, rig: Rig, start: int) -> None:
        n, expected = 101, noise(400, _WORD)
        both = rig.holding(expected)
        rig.driver.launch(*rig.affine_call(part(both, 4, 4 * n), part(both, 4 * start, 4 * n), 3, 7))
        expected[start : start + n] = affine(expected[1 : 1 + n], 3, 7)
        same(rig.read(both, _WORD), expected)

    def test_a_kernel_takes_bytes_at_any_offset(self, rig: Rig) -> None:
        increment, expected = rig.kernel("increment"), noise(300)
        x = rig.gpu.array(expected)
        for start, n in ((1, 1), (3, 130), (254, 45)):
            increment(n, x[start : start + n], threads=n, block=BLOCK)
            expected[start : start + n] += 1
        same(x.numpy(), expected)

    def test_scalars_arrive_bit_for_bit(self, rig: Rig) -> None:
        scalars, out = rig.kernel("scalars"), rig.gpu.zeros(3, _WORD)
        for a, b, c in ((-(2**31), 2**32 - 1, -1 / 3), (2**31 - 1, 2**24 + 1, 3e38), (0, 0, 0.0)):
            scalars(a, b, c, out, grid=1, block=1)
            same(out.numpy(), [a % 2**32, b, np.float32(c).view(_WORD)])

    def test_scalars_of_every_width(self, rig: Rig) -> None:
        values, out = [-100, -(2**62) - 1, 65_000], np.zeros(3, np.int64)
        rig.kernel("widths")(*values, out, grid=1, block=1)
        same(out, values)

    def test_none_is_a_null_pointer(self, rig: Rig) -> None:
        is_null, out = rig.kernel("is_null"), rig.gpu.array([7, 7], _WORD)
        is_null(rig.gpu.zeros(1, _WORD), out[:1], grid=1, block=1)
        is_null(None, out[1:], grid=1, block=1)
        same(out.numpy(), [0, 1])

    def test_barriers_shared_memory_and_atomics(self, rig: Rig) -> None:
        values, out = noise(10_001, _WORD), np.zeros(1, _WORD)
        rig.kernel("total")(len(values), values, out, threads=len(values), block=BLOCK)
        same(out, [values.sum(dtype=_WORD)])

    def test_the_declared_block_and_shared_memory_can_be_had(self, rig: Rig) -> None:
        declared, reverse = rig.gpu.capabilities, rig.kernel("reverse")
        threads = rig.driver.max_block_threads(rig.handle("reverse"))
        assert 1 <= threads <= declared.max_block_threads
        most = (declared.max_shared_bytes - rig.info("reverse").static_shared_bytes) // 4
        for n in (5, most):
            values = noise(n, _WORD)
            x = rig.gpu.array(values)
            reverse(n, x, grid=1, block=min(threads, declared.max_block[0]), shared=4 * n)
            same(x.numpy(), values[::-1])

    def test_launches_and_copies_take_effect_in_order(self, rig: Rig) -> None:
        values, later = noise(BLOCK, _WORD), noise(BLOCK, _WORD)
        a, b, c = rig.holding(values), rig.allocate(values.nbytes), rig.allocate(values.nbytes)
        values = rig.start_slow_work(a, values)
        rig.driver.copy(b, a)
        rig.upload(a, later)
        rig.driver.launch(*rig.affine_call(a, c, 3, 7))
        rig.driver.clear(a)
        for step in range(50):  # Each launch keeps the values that it was given.
            rig.driver.launch(*rig.affine_call(b, b, 2 * step + 3, step))
            values = affine(values, 2 * step + 3, step)
        same(rig.read(b, _WORD), values)
        same(rig.read(c, _WORD), affine(later, 3, 7))
        assert not rig.read(a).any()

    def test_free_and_unload_let_earlier_launches_finish(self, rig: Rig) -> None:
        driver, info, values = rig.driver, rig.info("affine"), noise(BLOCK, _WORD)
        module = driver.load(rig.executable.code)
        x, y = Span(driver.allocate(values.nbytes), 0, values.nbytes), rig.allocate(values.nbytes)
        kernel = driver.kernel(module, info)
        rig.upload(x, values)
        values = rig.start_slow_work(x, values)
        driver.launch(kernel, *rig.affine_call(x, y, 3, 7)[1:])
        driver.free(x.buffer)
        rig.holding(noise(BLOCK, _WORD))
        driver.unload(module)
        same(rig.read(y, _WORD), affine(values, 3, 7))

    def test_preparing_a_launch_runs_nothing(self, rig: Rig) -> None:
        x = rig.holding(values := noise(BLOCK, _WORD))
        kernel, _, block, _, arguments = call = rig.affine_call(x, x, 3, 7)
        assert isinstance(rig.driver.prepare_launch(kernel, block, arguments), bool)
        rig.driver.launch(*call)
        same(rig.read(x, _WORD), affine(values, 3, 7))

    def test_a_packed_launch_is_a_launch(self, rig: Rig) -> None:
        if not rig.gpu.capabilities.packed_launch:
            pytest.skip("the driver does not declare packed_launch")
        values = noise(101, _WORD)
        x, y = part(rig.holding(values), 4, 400), rig.allocate(400)
        kernel, grid, block, shared, arguments = rig.affine_call(x, y, 3, 7)
        packed = b""
        for parameter, argument in zip(rig.info("affine").parameters, arguments, strict=True):
            if isinstance(argument, Span):
                argument = rig.driver.address(argument).to_bytes(8, "little")
            packed = packed.ljust(parameter.offset, b"\0") + argument
        rig.driver.launch_packed(kernel, (grid, block, shared), packed)
        same(rig.read(y, _WORD), affine(values[1:], 3, 7))

    @pytest.mark.parametrize("in_place", [False, True], ids=["apart", "in place"])
    def test_a_round_trip_delivers_its_result_and_no_stale_bytes(self, rig: Rig, in_place: bool) -> None:
        n, source = 101, noise(4 * 120)
        expected, result = np.zeros(120, _WORD), source if in_place else noise(4 * 120)
        expected[:n] = affine(source.view(_WORD)[:n], 3, 7)
        x, y = rig.allocate(source.nbytes), rig.holding(noise(120, _WORD))
        rig.start_slow_work(y, expected)
        kernel, grid, block, _, arguments = rig.affine_call(x, part(y, 0, 4 * n), 3, 7)
        arguments[-1] = y
        rig.driver.round_trip(kernel, grid, block, arguments, [(x, source), (y, result)], clear=True)
        same(result.copy().view(_WORD), expected)

    def test_an_address_works_in_a_struct(self, rig: Rig) -> None:
        try:
            assert rig.driver.address(rig.allocate(1)) % 256 == 0
        except DeviceError as error:
            assert not rig.gpu.capabilities.packed_launch, "packed_launch promises `address`"
            pytest.skip(str(error))
        store, out = rig.kernel("store"), rig.gpu.zeros(3, _WORD)
        target = np.dtype([("value", _WORD), ("address", np.uintp)], align=True)
        store(rig.gpu.struct(target, value=5, address=out[1:]), grid=1, block=1)
        same(out.numpy(), [0, 5, 0])

    def test_each_module_has_its_own_variables(self, rig: Rig) -> None:
        first, second = rig.program("amplify"), rig.gpu.load(rig.source)
        values = noise(BLOCK, _WORD)
        x, amplify = rig.gpu.array(values), first["amplify"]
        for gain in (5, 7):  # A launch sees the value of its time, even if it has yet to run.
            rig.gpu.setargument(first, "gain", gain)
            amplify(BLOCK, x, grid=1, block=BLOCK)
        second["amplify"](BLOCK, x, grid=1, block=BLOCK)
        assert (first.variable("gain"), second.variable("gain")) == (7, 3)
        same(x.numpy(), affine(values, 5 * 7 * 3, 0))

    def test_a_graph_runs_its_calls_at_each_replay_only(self, rig: Rig) -> None:
        driver, values, stale = rig.driver, noise(100, _WORD), noise(100, _WORD)
        x, y = rig.holding(values), rig.holding(stale)
        launch = Call("launch", rig.affine_call(x, x, 3, 7))
        graph = driver.make_graph([launch, Call("copy", (y, x)), Call("clear", (part(y, 4, 8),)), launch])
        same(rig.read(x, _WORD), values, "make_graph ran a launch")
        same(rig.read(y, _WORD), stale, "make_graph ran a copy")
        rig.upload(x, values := noise(100, _WORD))
        for _ in range(3):
            driver.replay(graph)
        driver.free_graph(graph)
        expected = affine(values, 3, 7, rounds=5)
        expected[1:3] = 0
        same(rig.read(x, _WORD), affine(values, 3, 7, rounds=6))
        same(rig.read(y, _WORD), expected)

    def test_a_graph_may_be_empty(self, rig: Rig) -> None:
        span = rig.holding(values := noise(10))
        graph = rig.driver.make_graph([])
        rig.driver.replay(graph)
        rig.driver.free_graph(graph)
        same(rig.read(span), values)

    def test_bad_code_is_a_program_error_that_names_it(self, rig: Rig, tmp_path: Path) -> None:
        declared = rig.gpu.capabilities
        if CUDA.name in declared.target.languages:
            with pytest.raises(ProgramError, match="broken"):
                rig.driver.load(Code(CUDA.name, b".version 7.0\n.target sm_50\n} no code (\n", "broken"))
        for language in declared.compiles:
            path = tmp_path / f"broken{language.suffixes[0]}"
            path.write_text("} no code (\n")
            with pytest.raises(ProgramError, match="broken"):
                rig.gpu.load(path)
        span = rig.holding(values := noise(10))
        same(rig.read(span), values)
