"""The driver's memory, with no kernel: these run whatever its languages are."""

from __future__ import annotations

import ctypes
import itertools
import mmap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from yarpgpu.base.hostmemory import Array
from yarpgpu.driver import Call, Capabilities, FullDriver, Span
from yarpgpu.errors import DeviceError
from yarpgpu.testing.rig import Rig, noise, part, same

_DLPACK_CPU = 1
# Starts and lengths on both sides of a word, a vector, the alignment of a buffer and a page.
_RANGES = list(itertools.product((0, 1, 3, 4, 17, 256, 4095), (1, 2, 3, 4, 5, 255, 256, 4097)))
_ROOM = 8200
# Rows, their width, the destination's pitch and the source's.
_RECTANGLES = ((1, 5, 5, 5), (7, 1, 3, 1), (5, 33, 33, 101), (9, 78, 123, 78), (4, 256, 512, 1024))


def _two_spans(rig: Rig, first: Array, second: Array, buffers: int) -> tuple[Span, Span]:
    if buffers == 2:
        return rig.holding(first), rig.holding(second)
    both = rig.holding(np.concatenate([first, second]))
    return part(both, 0, _ROOM), part(both, _ROOM, _ROOM)


class MemoryCases:
    def test_declarations_agree_with_each_other(self, driver: FullDriver) -> None:
        declared = driver.capabilities
        assert isinstance(declared, Capabilities)
        assert declared.description.strip() and "\n" not in declared.description
        assert declared.target.languages
        assert {language.name for language in declared.compiles} <= set(declared.target.languages)
        assert min(declared.max_block_threads, *declared.max_block, *declared.max_grid) >= 1
        assert declared.max_shared_bytes >= 0
        assert driver.has_failed() is False

    @pytest.mark.parametrize("nbytes", [1, 3, 4096, 65_537, (3 << 20) + 1])
    def test_bytes_come_back(self, rig: Rig, nbytes: int) -> None:
        values = noise(nbytes)
        span = rig.holding(values)
        same(rig.read(span), values)
        assert rig.driver.is_lost(span.buffer) is False

    def test_buffers_are_apart(self, rig: Rig) -> None:
        contents = [noise(nbytes) for nbytes in (1, 1, 255, 256, 256, 257, 5000, 5000)]
        spans = [rig.holding(values) for values in contents]
        for span, values in zip(spans, contents, strict=True):
            same(rig.read(span), values)

    def test_download_reads_just_its_span(self, rig: Rig) -> None:
        values = noise(_ROOM)
        span = rig.holding(values)
        for start, nbytes in _RANGES:
            host = noise(nbytes + 2)
            expected = np.concatenate([host[:1], values[start : start + nbytes], host[-1:]])
            rig.driver.download(host[1:-1], part(span, start, nbytes))
            same(host, expected, f"{nbytes} bytes at {start}")

    def test_upload_writes_just_its_span(self, rig: Rig) -> None:
        expected = noise(_ROOM)
        span = rig.holding(expected)
        for start, nbytes in _RANGES:
            source = noise(nbytes + 1)[1:]
            source.flags.writeable = False
            expected[start : start + nbytes] = source
            rig.driver.upload(part(span, start, nbytes), source)
            same(rig.read(span), expected, f"{nbytes} bytes at {start}")

    def test_clear_writes_just_its_span(self, rig: Rig) -> None:
        span = rig.allocate(_ROOM)
        for start, nbytes in _RANGES:
            rig.upload(span, expected := noise(_ROOM))
            expected[start : start + nbytes] = 0
            rig.driver.clear(part(span, start, nbytes))
            same(rig.read(span), expected, f"{nbytes} bytes at {start}")

    @pytest.mark.parametrize("buffers", [1, 2])
    def test_copy_writes_just_its_span(self, rig: Rig, buffers: int) -> None:
        values, expected = noise(_ROOM), noise(_ROOM)
        source, destination = _two_spans(rig, values, expected, buffers)
        for (start, nbytes), origin in zip(_RANGES, itertools.cycle((0, 1, 6, 256, 4099))):
            expected[start : start + nbytes] = values[origin : origin + nbytes]
            rig.driver.copy(part(destination, start, nbytes), part(source, origin, nbytes))
            same(rig.read(destination), expected, f"{nbytes} bytes from {origin} to {start}")
        same(rig.read(source), values)

    @pytest.mark.parametrize("buffers", [1, 2])
    def test_copy_rows_writes_just_its_rows(self, rig: Rig, buffers: int) -> None:
        values, expected = noise(_ROOM), noise(_ROOM)
        source, destination = _two_spans(rig, values, expected, buffers)
        for rows, width, to_pitch, pitch in _RECTANGLES:
            # The source ends with its buffer or the destination does, so a last row has no padding.
            to_bytes, nbytes = (rows - 1) * to_pitch + width, (rows - 1) * pitch + width
            for to, at in (3, _ROOM - nbytes), (_ROOM - to_bytes, 1):
                for row in range(rows):
                    expected[to + row * to_pitch :][:width] = values[at + row * pitch :][:width]
                spans = part(destination, to, to_bytes), part(source, at, nbytes)
                if rig.driver.capabilities.graphs_copy_rows and at == 1:
                    graph = rig.driver.make_graph([Call("copy_rows", (*spans, rows, width, to_pitch, pitch))])
                    rig.driver.replay(graph)
                    rig.driver.free_graph(graph)
                else:
                    rig.driver.copy_rows(*spans, rows, width, to_pitch, pitch)
                same(rig.read(destination), expected, f"{rows} rows of {width} bytes from {at} to {to}")
        same(rig.read(source), values)

    def test_copies_take_effect_in_order(self, rig: Rig) -> None:
        first, second = noise(1 << 20), noise(1 << 20)
        a, b, c = rig.holding(first), rig.allocate(first.nbytes), rig.allocate(first.nbytes)
        rig.driver.copy(b, a)
        rig.upload(a, second)
        rig.driver.copy(c, a)
        rig.driver.clear(a)
        same(rig.read(b), first)
        same(rig.read(c), second)
        assert not rig.read(a).any()

    def test_a_source_is_free_after_synchronize(self, rig: Rig) -> None:
        values = noise(1 << 20)
        for source in (values.copy(), rig.locked(values)):
            span = rig.allocate(values.nbytes)
            rig.driver.upload(span, source)
            rig.driver.synchronize()
            source[:] = 0
            same(rig.read(span), values)

    def test_host_memory_is_plain_bytes(self, rig: Rig) -> None:
        host, values = rig.driver.allocate_host(1001), noise(1001)
        assert (host.dtype, host.shape) == (np.dtype(np.uint8), (1001,))
        assert host.flags.writeable and host.flags.c_contiguous
        rig.driver.download(host, rig.holding(values))
        same(np.asarray(host), values)

    def test_adopted_memory_is_the_callers_own(self, rig: Rig) -> None:
        pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
        for _ in range(2):  # Dropping the array must undo the adoption.
            host, values = rig.driver.adopt_host(pages), noise(pages.nbytes)
            rig.wait(rig.keep(rig.driver.start_download(host, rig.holding(values))))
            rig.driver.synchronize()
            del host
            same(pages, values)

    def test_mapped_memory_is_the_hosts_own(self, rig: Rig) -> None:
        values, later = noise(4096), noise(4096)
        host = rig.locked(values)
        mapped = rig.driver.map_host(host)
        if mapped is None:
            pytest.skip("the driver maps no host memory")
        assert mapped.nbytes == host.nbytes
        span = rig.allocate(host.nbytes)
        rig.driver.copy(span, mapped)
        rig.driver.copy(mapped, rig.holding(later))
        rig.driver.synchronize()
        seen = np.array(host)
        rig.driver.free(mapped.buffer)
        same(seen, later)
        same(rig.read(span), values)

    def test_lent_memory_can_be_borrowed(self, rig: Rig) -> None:
        device = rig.driver.capabilities.dlpack_device
        if device is None:
            pytest.skip("the driver declares no dlpack_device")
        values = noise(1000)
        span = rig.holding(values)
        address, _keeper = rig.driver.lend(span.buffer)
        assert address % 256 == 0
        borrowed = rig.driver.borrow(address, span.nbytes, writable=True)
        if (stream := rig.driver.stream_handle()) is not None:
            rig.driver.make_stream_wait(stream)
            rig.driver.wait_for_stream(stream)
        rig.driver.clear(Span(borrowed, 10, 5))
        rig.driver.free(borrowed)
        values[10:15] = 0
        same(rig.read(span), values)
        if device[0] == _DLPACK_CPU:
            assert ctypes.string_at(address, span.nbytes) == values.tobytes()

    def test_too_much_memory_is_a_device_error(self, rig: Rig) -> None:
        with pytest.raises(DeviceError):
            rig.allocate(1 << 50)
        values = noise(100)
        same(rig.read(rig.holding(values)), values)
        assert not rig.driver.has_failed()

    def test_each_call_may_come_from_a_new_thread(self, rig: Rig) -> None:
        def elsewhere(method: str, *arguments: object) -> object:
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(getattr(rig.driver, method), *arguments).result()

        values, result = noise(1000), noise(1000)
        a, b = Span(elsewhere("allocate", 1000), 0, 1000), rig.allocate(1000)
        elsewhere("upload", a, values)
        elsewhere("copy", b, a)
        elsewhere("clear", part(b, 0, 10))
        elsewhere("free", a.buffer)
        elsewhere("download", result, b)
        elsewhere("synchronize")
        values[:10] = 0
        same(result, values)
