"""A fragment shader runs once for each pixel of its output, whatever size that is, and needs no rehearsal."""

from __future__ import annotations

from yarpgpu.compute.image.fragment import Fragment
from yarpgpu.compute.image.layouts import MOST_CHANNELS, image_axes
from yarpgpu.compute.launch.plan import Layout
from yarpgpu.contract import Dim3, ImageLayout
from yarpgpu.errors import ArgumentError
from yarpgpu.rehearsal.finding import Element, Finding, ShapeTerms
from yarpgpu.rehearsal.proposals.rules import Axis, Rule
from yarpgpu.rehearsal.proposals.scenes import Invocation, Pixels
from yarpgpu.rehearsal.terms import Sizes, value


def finding(
    fragment: Fragment, call: Invocation, element: Element, stated: ShapeTerms | None, block: Dim3 | None
) -> Finding:
    output = fragment.declared_output
    if (output and output.is_420) or any(isinstance(each, Pixels) and each.is_420 for each in call.inputs):
        raise ArgumentError(
            f"{fragment.program} is a fragment shader, which has no 4:2:0 images; use mono for all their rows"
        )
    shape: ShapeTerms
    if stated is None or fragment.sizing:
        shape = (*(stated or ("h", "w")), element.channels)[: 2 + (element.channels > 1)]
    elif len(stated) == 1:
        shape = "h", "w", value(stated[0], {}) // (call.width * call.height)
    else:
        shape = image_axes([value(length, {}) for length in stated])
    if fragment.planar or len(shape) > 3 or not 0 < value((*shape, 1)[2], {}) <= MOST_CHANNELS:
        raise ArgumentError(
            f"{fragment.program} writes whole pixels, and cannot fill planes or a shape of {stated}; "
            "ask for (h, w[, channels])"
        )
    x, y, _ = block or fragment.entry.info.required_block or (32, 8, 1)
    rule = Rule((Axis(shape[1], x, x), Axis(shape[0], y, y), Axis(1, 1, 1)))
    width, height = fragment.roles.sizes
    return Finding(fragment.roles, ((width, ("w",)), (height, ("h",))), rule, (shape,), ("filled",))


def image_layouts(call: Invocation, shape: ShapeTerms, sizes: Sizes, result: Layout) -> list[bytes]:
    """The arguments that follow a shader's own."""
    height, width, channels = (value(length, sizes) for length in (*shape, 1)[:3])
    inputs = (each for each in call.inputs if isinstance(each, Pixels))
    images = [ImageLayout(call.width, call.height, each.channels, each.dtype.name) for each in inputs]
    return [each.pack() for each in (*images, ImageLayout(width, height, channels, result.dtype.name))]
