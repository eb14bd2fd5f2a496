"""Runs a program on images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from yarpgpu.compute import frames
from yarpgpu.compute.arguments import Checked, Pointer, place_on_device
from yarpgpu.compute.array import (
    DeviceArray,
    allocate,
    arrays_overlap,
    check_writable,
    duplicate,
    overlaps_host,
)
from yarpgpu.compute.fragment import Fragment
from yarpgpu.compute.frames import Frame
from yarpgpu.compute.hostmemory import native
from yarpgpu.compute.plan import Layout, Plan, make_plan, size_in_shape
from yarpgpu.compute.program import Program
from yarpgpu.compute.settings import Settings
from yarpgpu.compute.transfers import Transfers
from yarpgpu.driver import Span
from yarpgpu.errors import ArgumentError

_REMEMBERED_PLANS = 64


def execute(program: Program, settings: Settings, images: Sequence[Any], out: Any, args: Any) -> Any:
    """Needs the session's lock. Everything is checked before the device is given any work."""
    fragment = program._fragment
    extras = program._extras(args)
    count = len(fragment.inputs)
    if len(images) == count + 1 and out is None:
        out = images[count]
    elif len(images) != count:
        form = "in, in2" if count == 2 else "in"
        given = f"{len(images)} images" + ("" if out is None else " and out=")
        raise ArgumentError(f"{program.name} got {given}; call execute(program, {form}[, out])")
    inputs = [_input_frame(fragment, index, images[index], settings) for index in range(count)]

    target: Frame | None = None
    into_pillow = False
    if type(out) is np.ndarray and out.flags.carray:  # The usual case, which needs none of the checks below.
        target = out
    elif into_pillow := frames.is_pillow(out):
        target = np.empty(*frames.pillow_layout(out, f"{program.name}: out"))
    elif out is not None and not frames.is_unsized(out):
        target = frames.as_frame(program._session, out, f"{program.name}: out")
        if isinstance(target, np.ndarray):
            check_writable(target, f"{program.name}: out")
    has_extras = len(extras) or fragment.extra_converters
    checked, out_size = _check_extras(program, extras, target) if has_extras else ([], None)
    plan = plan_for(program, settings, inputs, target, out_size)

    image = frames.result_image(images[0], out, plan.result, program.name) if target is None else None
    if image is not None:
        out, target = image, frames.as_frame(program._session, image, f"{program.name}: out")
    is_new = target is None or into_pillow
    if target is None:
        session = program._session
        on_device = isinstance(inputs[0], DeviceArray)
        target = allocate(session, *plan.result) if on_device else session.result_array(*plan.result)
    _run(program, fragment, plan, checked, inputs, target, is_new=is_new)

    if out is None:
        return frames.like(images[0], target)
    if is_new:
        frames.paste(out, np.asarray(target))
    return out


def _input_frame(fragment: Fragment, index: int, image: Any, settings: Settings) -> Frame:
    if type(image) is np.ndarray or type(image) is DeviceArray:
        return image
    if frames.is_pillow(image):
        from yarpgpu.images import from_pillow

        wanted = fragment.input_format(index, settings)
        channels = 3 if image.mode in ("P", "PA") else len(image.getbands())
        # A picture that has to become floats says nothing about how many of them the kernel takes.
        converted = wanted.dtype == np.float32 and image.mode != "F"
        return from_pillow(image, wanted.pixel_type(None if converted else channels))
    return frames.as_frame(
        fragment.kernel._session, image, f"{fragment.program}: the {'second ' * index}input"
    )


def _check_extras(
    program: Program, extras: Sequence[Any], out: Frame | None
) -> tuple[list[Checked], tuple[int, int] | None]:
    """Return the values that come before w and h, and the output's size if they hold it."""
    fragment = program._fragment
    converters = fragment.extra_converters
    if fragment.sized_by_arguments and len(extras) == len(converters) - 2:
        shape = program._binding.out_shape or (() if out is None else out.shape)
        extras = (*extras, *(size_in_shape(fragment, shape) or ()))
    if len(extras) != len(converters):
        raise ArgumentError(
            f"{program.name} is {fragment.kernel.signature}, and got {len(extras)} of the {len(converters)} "
            "extra values before w and h; give them with args=, bind or setargument"
        )
    checked = [convert(value) for convert, value in zip(converters, extras, strict=True)]
    fragment.kernel._shared.check_total(checked)
    return checked, fragment.output_size(extras)


def plan_for(
    program: Program,
    settings: Settings,
    inputs: list[Frame],
    out: Frame | None,
    out_size: tuple[int, int] | None,
) -> Plan:
    key = (settings, out_size, out is None or (out.shape, out.dtype), *[(i.shape, i.dtype) for i in inputs])
    plan = program._plans.get(key)
    if plan is None:
        layouts = [_layout(frame) for frame in inputs]
        out_layout = None if out is None else _layout(out)
        plan = make_plan(program._fragment, program._binding, settings, layouts, out_layout, out_size)
        if len(program._plans) >= _REMEMBERED_PLANS:
            program._plans.clear()
        program._plans[key] = plan
    return plan


def _layout(frame: Frame) -> Layout:
    return Layout(frame.shape, native(frame.dtype))


def _run(
    program: Program,
    fragment: Fragment,
    plan: Plan,
    extras: list[Checked],
    inputs: list[Frame],
    out: Frame,
    *,
    is_new: bool,
) -> None:
    host_out = out if isinstance(out, np.ndarray) else None
    if isinstance(out, DeviceArray):
        fragment.output.check_memory(out, written=True)

    def send(frame: Frame, pointer: Pointer) -> Span:
        # A kernel may use an input that is not const as scratch space; the caller's frame stays as it was.
        untouched = pointer.const or fragment.streaming
        if isinstance(frame, np.ndarray):
            apart = isinstance(out, np.ndarray) or not overlaps_host(out, frame)
            return transfers.read_only(frame) if untouched and apart else transfers.private_copy(frame)
        pointer.check_memory(frame, written=False)
        span = frame._use(transfers)
        overlaps = overlaps_host(frame, out) if isinstance(out, np.ndarray) else arrays_overlap(frame, out)
        return span if untouched and not overlaps else duplicate(transfers, span)

    with Transfers(program._session, result=None if is_new else host_out) as transfers:
        arguments = place_on_device(extras, transfers) if extras else []
        arguments += plan.size_arguments
        if fragment.streaming and program._session.capabilities.maps_host:
            transfers.allow_direct_access()
        arguments += map(send, inputs, fragment.inputs)
        if isinstance(out, np.ndarray):
            arguments.append(transfers.write_only(out, clear=not plan.fills_output, is_new=is_new))
        else:
            arguments.append(out._use(transfers))
            if is_new and not plan.fills_output:
                transfers.driver.clear(out._span)
        arguments += plan.layout_arguments
        fragment.kernel._issue(
            transfers,
            (plan.grid, plan.block, 0),
            arguments,
            lambda: program._fragment.declarations == fragment.declarations,
        )
