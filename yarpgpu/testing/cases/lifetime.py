"""Opening, closing, faults, and what is left behind."""

from __future__ import annotations

import contextlib
import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from yarpgpu.driver import Span
from yarpgpu.errors import DeviceError, KernelFault
from yarpgpu.testing import resources
from yarpgpu.testing.rig import BLOCK, Rig, affine, eventually, noise, same

_WORD = np.uint32
_SETTLING = 5
"""Seconds for a thread or a process to go."""


class LifetimeCases:
    def test_a_device_moves_between_threads_and_closes_alone(self, rig: Rig) -> None:
        values = noise(1000)
        ours = rig.gpu.array(values)
        with ThreadPoolExecutor(1) as thread:
            other = thread.submit(rig.another).result()
        theirs, host = other.gpu.array(values[::-1]), other.gpu.host_array(1000, np.uint8)
        same(ours.numpy(), values)
        future = theirs.numpy_async(host)
        with ThreadPoolExecutor(1) as thread:
            thread.submit(other.gpu.close).result()
        other.gpu.close()
        assert not other.holder.isValid()
        with pytest.raises(DeviceError, match="closed"):
            theirs.numpy()
        same(np.array(future.result()), values[::-1])
        del future, theirs
        gc.collect()
        host[:] += 1  # Host memory outlives its device.
        same(ours.numpy(), values)
        same(np.array(host), values[::-1] + 1)

    def test_close_leaves_no_thread_descriptor_or_process(self, rig: Rig) -> None:
        def cycle() -> None:
            other = rig.another()
            # No future: its host memory outlives the device, and may rightly keep a context.
            other.gpu.array(noise(1000)).clear()
            with contextlib.suppress(pytest.skip.Exception):  # Without kernels there is less to leak.
                x = other.gpu.zeros(1 << 16, _WORD)
                other.kernel("affine")(x.size, 1, 3, 7, x, x, threads=x.size)
            other.gpu.close()  # With work under way, and all still referred to.

        cycles = 2
        cycle()  # A library may start what it keeps for the life of the process.
        gc.collect()
        before = resources.counts()
        for _ in range(cycles):
            cycle()

        gc.collect()

        def leaks() -> dict[str, int]:
            growth = {kind: count - before[kind] for kind, count in resources.counts().items()}
            return {kind: count for kind, count in growth.items() if count >= cycles}

        assert eventually(lambda: not leaks(), _SETTLING), f"{cycles} devices left behind {leaks()}"

    def test_free_gives_host_memory_back(self, rig: Rig) -> None:
        driver, nbytes, cycles = rig.driver, 32 << 20, 8

        def cycle() -> None:
            span = Span(driver.allocate(nbytes), 0, nbytes)
            driver.clear(span)
            driver.free(span.buffer)
            driver.synchronize()

        cycle()
        before = resources.resident_bytes()
        for _ in range(cycles):
            cycle()
        assert eventually(lambda: resources.resident_bytes() - before < nbytes * cycles // 2, _SETTLING), (
            f"{cycles} freed buffers of {nbytes:,} bytes still take {resources.resident_bytes() - before:,}"
        )

    def test_free_gives_device_memory_back(self, rig: Rig) -> None:
        declared = rig.gpu.capabilities
        if declared.memory_bytes is None or declared.host_is_device:
            pytest.skip("the driver declares no memory of its own")
        before, probe = resources.resident_bytes(), rig.allocate(64 << 20)
        rig.driver.clear(probe)
        rig.driver.synchronize()
        if resources.resident_bytes() - before > probe.nbytes // 2:
            pytest.skip("the device's memory is the host's, which another test measures")
        nbytes = min(declared.memory_bytes // 16, 1 << 30)
        for _ in range(declared.memory_bytes // nbytes + 1):  # More than it has, in all.
            last = Span(rig.driver.allocate(nbytes), nbytes - 4, 4)
            rig.upload(last, values := noise(4))
            same(rig.read(last), values)
            rig.driver.free(last.buffer)

    def test_a_launch_after_an_interrupt_runs_and_needs_no_relief(self, rig: Rig) -> None:
        other, values, reliefs = rig.another(), noise(BLOCK, _WORD), []
        other.driver.on_out_of_memory(lambda: reliefs.append(True))
        kernel, x = other.kernel("affine"), other.gpu.array(values)
        other.gpu.synchronize()
        assert isinstance(other.driver.interrupt(), bool)
        kernel(BLOCK, 1, 3, 7, x, x, threads=BLOCK)
        same(x.numpy(), affine(values, 3, 7))
        assert not reliefs, "a launch that had room emptied the pools"

    def test_it_works_again_after_a_fault(self, rig: Rig) -> None:
        if not rig.gpu.capabilities.recovers:
            pytest.skip("the driver does not declare that it recovers")
        gpu, values = rig.gpu, noise(BLOCK, _WORD)
        is_null, kernel, old = rig.kernel("is_null"), rig.kernel("affine"), gpu.array(values)
        with pytest.raises(KernelFault):
            is_null(None, None, grid=1, block=1)
            gpu.synchronize()
        assert rig.holder.isValid()
        if old.lost:
            with pytest.raises(DeviceError):
                old.numpy()
        else:
            same(old.numpy(), values)
        del old
        x = gpu.array(values)
        kernel(BLOCK, 1, 3, 7, x, x, threads=BLOCK)
        same(x.numpy(), affine(values, 3, 7))
