"""Follows the frames' encoding from the sources, since an array does not say that it is BGR, YUV or Bayer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from yarpgpu.base.pixels import PIXEL_TYPES, PixelType, types_fitting
from yarpgpu.compute.chain import check_encoding
from yarpgpu.compute.image.layouts import ordinal
from yarpgpu.compute.program import AnyProgram, Program, parts_of, state_of
from yarpgpu.errors import ArgumentError
from yarpgpu.flow.engine.graph import Node
from yarpgpu.flow.parts.ports import Buffer
from yarpgpu.flow.stages.component import Component, node_of
from yarpgpu.flow.stages.recordings import type_sent
from yarpgpu.flow.stages.runs import Step
from yarpgpu.media.images.encodings import plain


class Encoding(NamedTuple):
    name: str | None = None
    is_sure: bool = False
    """False once code that declares nothing has had the frames. `name` is then what that code got."""


def encoding_sent(node: Node, stated: Mapping[str, PixelType]) -> Encoding:
    """`stated` has types by component. Raises ArgumentError if a program does not take what it is sent."""
    stages = []
    while node.name not in stated and (first := next(iter(node.inlets.values()), None)):
        stages.append(node.component)
        node = first.sender
    pixel = stated.get(node.name) or type_sent(node.component)
    encoding = Encoding(pixel.encoding, True) if pixel else Encoding()
    for stage in reversed(stages):
        if isinstance(stage, Step) and stage.tuned:
            for part in parts_of(stage.tuned.program):
                encoding = _after(part, encoding)
        else:
            encoding = Encoding(encoding.name)
    return encoding


def check_inputs(node: Node, program: AnyProgram) -> None:
    """Refuse frames that a stage would misread. Further images must be encoded as the first one is."""
    encoding_sent(node, {})
    part = parts_of(program)[0]
    if not isinstance(part, Program) or not (fragment := state_of(part).fragment).declared_input:
        return
    first, *others = (encoding_sent(link.sender, {}) for link in node.links[: part.input_count])
    wanted = Encoding(fragment.declared_input.encoding, True) if not fragment.takes_any_order else first
    for number, other in enumerate(others, 1):
        if wanted.is_sure and other.is_sure and fragment.is_like_first(number):
            given, named = (PIXEL_TYPES.get(each.name or "") for each in (other, wanted))
            check_encoding(f"{part.name}: the {ordinal(number)}input", given, named)


def type_received(sink: Component, input: int = 0) -> PixelType | None:
    """None if the arrays' shape tells the type. Raises ArgumentError rather than guess."""
    link = node_of(sink).links[input]
    sent, layout = encoding_sent(link.sender, {}), link.outlet.layout
    if not isinstance(layout, Buffer):
        return None
    pixel = next(
        (p for p in types_fitting(layout.shape or (), layout.dtype) if p.encoding == sent.name), None
    )
    if pixel is None or plain(pixel) == pixel:
        return None
    if not sent.is_sure:
        raise ArgumentError(
            f"a stage got {pixel.name} frames, and its results may or may not be {pixel.name}; "
            f"tell the {type(sink).__name__} with type="
        )
    return pixel


def _after(part: AnyProgram, given: Encoding) -> Encoding:
    pixel, place = PIXEL_TYPES.get(given.name or ""), f"{part.name}: the input"
    if not isinstance(part, Program):
        if given.is_sure:
            check_encoding(place, pixel, PIXEL_TYPES.get(part.input_type))
        return Encoding(part.encoding_after(given.name), given.is_sure or bool(part.encoding_after(None)))
    fragment = state_of(part).fragment
    if given.is_sure and fragment.declared_input and not fragment.takes_any_order:
        check_encoding(place, pixel, fragment.declared_input)
    if (result := fragment.output_type(pixel)) is None:
        return Encoding(given.name)
    return Encoding(result.encoding, given.is_sure or not fragment.takes_any_order)
