"""Turns what neither a rehearsal nor the user has settled into an error that says what to write."""

from __future__ import annotations

import itertools
import math
from typing import Any

from yarpgpu.compute.image.layouts import ordinal
from yarpgpu.compute.image.request import Request, miscount
from yarpgpu.compute.image.settings import Settings
from yarpgpu.errors import ArgumentError
from yarpgpu.rehearsal.terms import value


class WrongChannels(ArgumentError):
    """The kernel takes frames with another number of channels."""


def refuse_trouble(request: Request) -> str:
    """Raises ArgumentError, or returns its text where a launch will say better what is wrong, or else ""."""
    fragment, binding, found, frame = request.fragment, request.binding, request.found, request.frame
    trouble, kernel, first = found.trouble, fragment.kernel.name, request.layouts[0]
    subject = fragment.program + f": {kernel}" * (kernel != "FragmentProgram")
    if trouble == "extras":
        raise miscount(fragment, len(request.call.extras))
    if trouble and binding.has_launch and binding.out_shape:
        return ""
    if trouble == "channels" and frame.is_planar:
        raise ArgumentError(f"{subject} {found.reason}, but the input is {first}; pass one frame at a time")
    if trouble == "layout":
        order, way = ("(h, w, channels)", "0, -1") if frame.is_planar else ("(channels, h, w)", "-1, 0")
        raise ArgumentError(
            f"{subject} {found.reason}, but the input is {first}; pass {order}, "
            f"as np.moveaxis(frame, {way}) gives. If the frame is right as it is, write {bind_line(request)}"
        )
    if not trouble and not found.has_enough_axes:
        raise ArgumentError(
            f"{subject} reads an index that the launch lacks, which would leave most of the frame undone; "
            f"leave out threads= and grid=, or write {bind_line(request)}"
        )
    if not trouble or (binding.has_launch and trouble != "shape" and None not in found.shapes):
        return ""

    channels = _other_channels(request) if trouble in ("launch", "overrun") else 0
    if channels or trouble == "channels":
        reason = f"reads a frame of {channels} channels" if channels else found.reason
        raise WrongChannels(
            f"{subject} {reason}, but got {' and '.join(map(str, request.layouts))}; convert the image"
            + f". If the frame is right as it is, write {bind_line(request)}" * (not channels)
        )
    message = (
        f"{subject} {found.reason}, so execute cannot tell how to run it on {first}. "
        f"Say how it is meant; the nearest guess is {bind_line(request)}"
    )
    session = fragment.entry.session
    is_seen = (
        session.checks if trouble == "overrun" else trouble == "launch" and session.capabilities.checks_races
    )
    if is_seen and fragment.rehearser.outline:
        return message
    raise ArgumentError(message)


def bind_line(request: Request) -> str:
    """The call of `bind` that states all that was found or guessed."""
    found = request.found
    guesses = [(each or request.layouts[0]).shape for each in request.seen_results()]
    shapes = list(request.binding.out_shape or guesses)
    grid, block = (
        sizes if sizes[2] > 1 else sizes[:2] if sizes[1] > 1 else sizes[0]
        for sizes in found.rule.shape(request.sizes)
    )
    shared = request.fragment.entry.geometry.usual_shared if found.shared is None else found.shared
    words = f"out_shape={shapes if len(shapes) > 1 else shapes[0]}, grid={grid}, block={block}"
    return f"bind({words}{f', shared={shared}' * bool(shared)})"


def check_tables(request: Request) -> None:
    """A table that the kernel reads as an image must have that image's size."""
    roles, call = request.found.roles, request.call
    given: dict[int, Any] = dict(
        zip((*roles.inputs, *roles.extras), (*call.inputs, *call.extras), strict=True)
    )
    for index, across, down, size in request.found.tables:
        width, height, shape = value(across, request.sizes), value(down, request.sizes), given[index].shape
        spare = math.prod(shape) * given[index].itemsize - width * height * size
        is_list = len(shape) == 1 or width * height in (shape[0], shape[-1])
        has_rows = (height, width) in itertools.pairwise(shape) or (shape[0] == height and not spare)
        if spare < 0 or not (is_list or has_rows):
            what = f"the {ordinal(roles.inputs.index(index))}input" if index in roles.inputs else "the table"
            raise ArgumentError(
                f"{request.fragment.program}: {what} {request.fragment.name_of(index)} has shape {shape}, "
                f"but the kernel reads it as an image of {width}x{height} (bpp {size}); pass one of that size"
            )


def _other_channels(request: Request) -> int:
    """How many a frame would need, for a launch to fit."""
    call, frame = request.call, request.frame
    if request.fragment.input_format(0, Settings(), request.found.roles).is_whole:
        return 0
    for channels in (count for count in (3, 4, 2) if count > frame.channels):
        other = frame._replace(channels=channels)
        inputs = [other if each == frame else each for each in call.inputs]
        if not request.but(call=call._replace(inputs=inputs), frame=other).find(is_hasty=True).trouble:
            return channels
    return 0
