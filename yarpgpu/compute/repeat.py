"""The quick way to `execute` on arrays like those of an earlier call, which was checked in full.

It only ever accepts. What it declines takes the full way, which gives the same launch or says why not.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy import ndarray

from yarpgpu.compute.array import DeviceArray, allocate
from yarpgpu.compute.execute import plan_for
from yarpgpu.compute.frames import Frame
from yarpgpu.compute.hostmemory import Array, lease_of
from yarpgpu.compute.plan import Layout, Plan
from yarpgpu.compute.program import Program, all_numbers
from yarpgpu.compute.roundtrip import launch_in_place, launch_on_copies
from yarpgpu.compute.session import Session
from yarpgpu.compute.settings import Settings

_REMEMBERED = 16


class Repeat(NamedTuple):
    """What a call was made with, and all of its launch but the arrays."""

    settings: Settings
    extras: Sequence[Any]
    layouts: list[Layout]
    """The inputs', and then the result's."""
    kernel: Any
    leading: list[Any]
    plan: Plan
    keeps_inputs: bool
    in_place: bool
    """Whether host arrays are better used where they lie."""


def execute_again(program: Program, settings: Settings, images: Sequence[Any], out: Any) -> Frame | None:
    """For a call with no `args`. Needs the session's lock."""
    session = program._session
    if not images or not session.state.direct:
        return None
    first = images[0]
    on_device = type(first) is DeviceArray
    if not on_device and type(first) is not ndarray:
        return None
    repeat = program._repeats.get(first._shape if on_device else first.shape)
    if repeat is None or repeat.settings is not settings or repeat.extras is not program._standing_extras():
        return None
    arrays = images if out is None else (*images, out)
    is_new = len(arrays) != len(repeat.layouts)
    if is_new and (out is not None or len(arrays) != len(repeat.layouts) - 1):
        return None
    program._series_owner()._series_used = True
    if on_device:
        return _on_device(session, repeat, arrays, is_new)
    return _on_host(session, repeat, arrays, is_new)


def _on_device(session: Session, repeat: Repeat, arrays: Sequence[Any], is_new: bool) -> DeviceArray | None:
    _, _, layouts, kernel, leading, plan, keeps_inputs, _ = repeat
    if not keeps_inputs:
        return None
    arguments = leading[:]
    for array, layout in zip(arrays, layouts, strict=False):
        if (
            type(array) is not DeviceArray
            or array._session is not session
            or (array._shape, array._dtype) != layout
            or array._span.offset
            or array._lease.sharing is not None
        ):
            return None
        arguments.append(array._span)
    if is_new:
        result = allocate(session, *plan.result)
        arguments.append(result._span)
        if not plan.fills_output:
            session.driver.clear(result._span)
    else:
        result = arrays[-1]
        for array in arrays[:-1]:
            if array._span.buffer is result._span.buffer:
                return None
    session.driver.launch(kernel, plan.grid, plan.block, 0, arguments + plan.layout_arguments)
    return result


def _on_host(session: Session, repeat: Repeat, arrays: Sequence[Any], is_new: bool) -> Array | None:
    _, _, layouts, kernel, leading, plan, keeps_inputs, in_place = repeat
    if in_place and not (keeps_inputs and (session.capabilities.host_is_device or lease_of(arrays[0]))):
        return None
    for index, array in enumerate(arrays):
        if type(array) is not ndarray or (array.shape, array.dtype) != layouts[index]:
            return None
        if not array.flags.c_contiguous:
            return None
    out: Array | None = None
    if not is_new:
        *arrays, out = arrays
        if not out.flags.writeable:
            return None
    if in_place:
        return launch_in_place(session, kernel, plan, leading, arrays, out)
    out = session.result_array(*plan.result) if out is None else out
    return out if launch_on_copies(session, kernel, plan, leading, (*arrays, out)) else None


def remember(program: Program, settings: Settings, images: Sequence[Any]) -> None:
    """After a call with no `args` that went well."""
    fragment, extras = program._fragment, program._standing_extras()
    inputs = images[: len(fragment.inputs)]
    if not all(type(image) in (DeviceArray, ndarray) and image.dtype.isnative for image in inputs):
        return
    layouts = [Layout(image.shape, image.dtype) for image in inputs]
    known = program._repeats.get(layouts[0].shape)
    if known and known.settings is settings and known.extras is extras and known.layouts[:-1] == layouts:
        return
    # Values other than numbers may change between calls.
    if len(extras) != len(fragment.extra_converters) or not all_numbers(extras):
        return
    leading = [convert(value) for convert, value in zip(fragment.extra_converters, extras, strict=True)]
    plan = plan_for(program, settings, list(inputs), None, fragment.output_size(extras))
    if len(program._repeats) >= _REMEMBERED:
        program._repeats.clear()
    capabilities = program._session.capabilities
    program._repeats[layouts[0].shape] = Repeat(
        settings,
        extras,
        [*layouts, plan.result],
        fragment.kernel._handle,
        leading + plan.size_arguments,
        plan,
        keeps_inputs=fragment.streaming or all(pointer.const for pointer in fragment.inputs),
        in_place=capabilities.host_is_device or (fragment.streaming and capabilities.maps_host),
    )
