"""One launch on packed host arrays that need no staging, in as few steps as it can take.

`Transfers` does the same for any call. But a new frame has just pushed the interpreter out of the processor's
caches, and then its steps would add a quarter to the time of the bus.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from yarpgpu.compute.hostmemory import Array, as_bytes, is_aligned, lease_of, overlap
from yarpgpu.compute.plan import Plan
from yarpgpu.compute.session import Session
from yarpgpu.compute.transfers import map_packed, pays_to_stage
from yarpgpu.driver import Span
from yarpgpu.errors import Error
from yarpgpu.meter import active_meter


def launch_on_copies(
    session: Session, kernel: Any, plan: Plan, leading: list[Any], arrays: Sequence[Array]
) -> bool:
    """The last array is the output. Returns False, with nothing done, where it does not apply."""
    memories = []
    for array in arrays:
        lease = lease_of(array)
        if lease and lease.memory.nbytes == array.nbytes:
            memories.append(lease.memory)
        elif pays_to_stage(session, array):
            return False
        else:
            memories.append(as_bytes(array))
    pool = session.buffers
    arguments, frames, blocks = leading[:], [], []
    try:
        for memory in memories:
            block, buffer = pool.take(memory.nbytes)
            blocks.append(block)
            arguments.append(span := Span(buffer, 0, memory.nbytes))
            frames.append((span, memory))
        arguments += plan.layout_arguments
        session.driver.round_trip(
            kernel, plan.grid, plan.block, arguments, frames, clear=not plan.fills_output
        )
    except BaseException:
        _let_go(session)
        raise
    finally:
        while blocks:  # The last first, so that the next frame's launch has the same arguments.
            pool.give_back(blocks.pop())
    meter = active_meter.get()
    meter.allocations += len(memories)
    meter.downloaded += memories.pop().nbytes
    for memory in memories:
        meter.uploaded += memory.nbytes
    return True


def launch_in_place(
    session: Session, kernel: Any, plan: Plan, leading: list[Any], inputs: Sequence[Array], out: Array | None
) -> Array | None:
    """For a kernel that leaves its inputs as they are. Returns the output, or None with nothing done."""
    driver, spans, lease, clear = session.driver, [], None, out is None and not plan.fills_output
    try:
        for array in inputs:
            if out is not None and overlap(array, out):
                return None
            if not (span := map_packed(session, array, writable=False)):
                return None
            spans.append(span)
        if out is None and (lease := session.result_lease(nbytes := plan.result.nbytes)):
            span = driver.map_host(lease.memory) if is_aligned(lease.memory) else None
            span = span and Span(span.buffer, span.offset, nbytes)
        else:
            out = session.ordinary_array(*plan.result) if out is None else out
            span = map_packed(session, out, writable=True)
        if not span:
            return None
        spans.append(span)
        if clear:
            driver.clear(span)
        driver.launch(kernel, plan.grid, plan.block, 0, leading + spans + plan.layout_arguments)
        if lease:  # Only now, while the kernel runs.
            out = lease.array(*plan.result)
        meter = active_meter.get()
        meter.uploaded += sum(array.nbytes for array in inputs)
        meter.downloaded += span.nbytes
        driver.synchronize()
    except BaseException:
        _let_go(session)
        raise
    finally:
        for span in spans:
            driver.free(span.buffer)
    return out


def _let_go(session: Session) -> None:
    """The caller must not get its arrays back while the device may be using them."""
    with contextlib.suppress(Error):  # One is on its way to the caller already.
        session.driver.synchronize()
