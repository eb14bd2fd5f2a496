"""The full path of `execute`: for a program's first call, and whenever its last launch does not apply."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from yarpgpu.base import rows
from yarpgpu.base.hostmemory import native
from yarpgpu.base.pixels import PixelType
from yarpgpu.compute.image import frames
from yarpgpu.compute.image.frames import AnyArray
from yarpgpu.compute.image.layouts import ordinal
from yarpgpu.compute.image.planning import make_plan, premise, with_outs
from yarpgpu.compute.image.request import is_array
from yarpgpu.compute.image.settings import DEFAULT_SIDE, Settings
from yarpgpu.compute.launch.plan import Layout
from yarpgpu.compute.launch.prepared import Launch
from yarpgpu.compute.memory.array import DeviceArray, allocate
from yarpgpu.compute.state import ProgramState, as_tuple
from yarpgpu.errors import ArgumentError
from yarpgpu.media.yarp_images import type_of
from yarpgpu.rehearsal.proposals.roles import Roles

_REMEMBERED = 64


def execute(program: ProgramState, settings: Settings, images: Sequence[Any], out: Any, args: Any) -> Any:
    """Needs the session's lock. Everything is checked before the device is given any of the user's arrays."""
    session, fragment = program.session, program.fragment
    options, images, out, inputs, given, extras = _read(program, images, out, args)
    outs = frames.several(out)
    launch = _launch_for(program, settings, options, inputs, given, extras)
    plan = launch.plan
    assert plan
    fixed = tuple(at for at, _ in plan.tables if plan.extras[at] not in fragment.signature.written)
    if not (plan.refusal or plan.needs_out):
        program.recent[inputs[0].shape] = settings, launch, fragment.default_args, fixed
    if args is None and fixed:
        extras = program.tables.resident(extras, fixed)

    pixel = None
    if not isinstance(images[0], np.ndarray | DeviceArray) or out is not None:
        pixel = _result_type(program, options[0], images[0], inputs[0], plan.outputs[0].layout)
    are_new = not given or all(map(frames.is_pillow, outs))
    if not given and len(plan.outputs) == 1:
        image = frames.result_image(images[0], out, plan.outputs[0].layout, pixel, program.name)
        if image is not None:
            out, given = image, [frames.as_frame(session, image, f"{program.name}: out")]
    if not given:
        make = (
            (lambda *layout: allocate(session, *layout))
            if isinstance(inputs[0], DeviceArray)
            else session.results.array
        )
        given = [make(*port.layout) for port in plan.outputs]
    values = plan.values + plan.spare
    for index, value in zip(plan.extras, extras, strict=True):
        values[index] = value
    sources = {port.source: port.parameter for port in plan.outputs}
    for port, frame in zip(plan.ports, (*inputs, *given), strict=True):
        values[port.parameter] = frame
        if isinstance(frame, DeviceArray):
            fragment.pointers[sources.get(port.parameter, port.parameter)].check_memory(
                frame, written=port in plan.outputs
            )
    launch.run(values, are_new)
    if plan.refusal:
        session.drain()  # The fault names the thread and the line.
        raise ArgumentError(plan.refusal)

    return frames.deliver(images[0], out, given, pixel)


def explain(program: ProgramState, images: Sequence[Any], out: Any, args: Any) -> str:
    from yarpgpu.compute.image import explaining

    options, _, _, inputs, given, extras = _read(program, images, out, args)
    outs = [Layout(each.shape, native(each.dtype)) for each in given]
    request = with_outs(program.request(options, inputs, extras), outs)
    plan = make_plan(request, outs)
    if plan.refusal:
        raise ArgumentError(plan.refusal)
    return explaining.explain(request, plan)


def _read(
    program: ProgramState, images: Sequence[Any], out: Any, args: Any
) -> tuple[list[Roles], Sequence[Any], Any, list[AnyArray], list[AnyArray], Sequence[Any]]:
    """A call's possible roles; its inputs and `out`, as given and as arrays; and its extra values."""
    if args is not None:
        program.check_unbound("args=")
    extras = program.standing_extras() if args is None else as_tuple(args)
    options, images, out = program.split(images, out, extras)
    inputs = [_input_frame(program, options[0], number, image) for number, image in enumerate(images)]
    if (settings := program.settings()).step and isinstance(inputs[0], np.ndarray) and inputs[0].ndim == 1:
        name, flat = program.fragment.input_format(0, settings, options[0]).pixel_type(), inputs[0].shape
        size = settings.width or DEFAULT_SIDE, settings.height or DEFAULT_SIDE
        inputs = [
            rows.frame(each, name, *size, settings.step) if each.shape == flat else each for each in inputs
        ]
    targets = (frames.target(program.session, each, f"{program.name}: out") for each in frames.several(out))
    given = [target for target in targets if target is not None]
    return options, images, out, inputs, given, program.with_size(extras, given[0].shape if given else ())


def _input_frame(program: ProgramState, roles: Roles, number: int, image: Any) -> AnyArray:
    if type(image) is np.ndarray or type(image) is DeviceArray:
        return image
    if frames.is_pillow(image):
        from yarpgpu.media.images import from_pillow

        channels = 3 if image.mode in ("P", "PA") else len(image.getbands())
        wanted = program.fragment.input_format(number, program.settings(), roles)
        # A picture that has to become floats says nothing about how many of them the kernel takes.
        is_converted = wanted.dtype == np.float32 and image.mode != "F"
        if number == 0 or program.fragment.is_like_first(number, roles):
            with contextlib.suppress(ArgumentError):
                return from_pillow(image, program.input_type(None if is_converted else channels))
        return from_pillow(image, wanted.pixel_type(None if is_converted else channels))
    place = f"{program.name}: the {ordinal(number)}input"
    if given := type_of(image):
        program.fragment.input_format(number, program.settings(), roles).check_type(given, place)
    return frames.as_frame(program.session, image, place)


def _result_type(
    program: ProgramState, roles: Roles, image: Any, first: AnyArray, result: Layout
) -> PixelType | None:
    """As declared, or else that of an input with the result's shape."""
    given = type_of(image) or program.fragment.input_format(0, program.settings(), roles).pixel
    return program.fragment.output_type(given) or (given if (first.shape, first.dtype) == result else None)


def _launch_for(
    program: ProgramState,
    settings: Settings,
    options: Sequence[Roles],
    inputs: Sequence[AnyArray],
    outs: Sequence[AnyArray],
    extras: Sequence[Any],
) -> Launch:
    layouts = [Layout(each.shape, native(each.dtype)) for each in (*inputs, *outs)]
    tables = [(at, tuple(getattr(each, "shape", ()))) for at, each in enumerate(extras) if is_array(each)]
    key = settings, len(inputs), len(extras), *layouts, *tables
    launches = program.launches.get(key, [])
    launch = next((each for each in launches if _takes(each, extras)), None)
    if launch is None:
        fragment, code = program.fragment, program.code
        request = with_outs(program.request(options, inputs, extras), layouts[len(inputs) :])
        plan = make_plan(request, layouts[len(inputs) :])
        holds = premise(request, plan)
        follow = fragment.kernel.follower(plan.shape, lambda: holds(code.fragment))
        launch = Launch(fragment.entry, plan.shape, follow, plan)
        if len(program.launches) >= _REMEMBERED:
            program.launches.clear()
            program.recent.clear()
        program.launches[key] = [launch, *launches[: _REMEMBERED - 1]]
    return launch


def _takes(launch: Launch, extras: Sequence[Any]) -> bool:
    return launch.plan is not None and all(
        np.array_equal(extras[at], value) for at, value in launch.plan.steering
    )
