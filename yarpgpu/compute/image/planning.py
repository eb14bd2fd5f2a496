"""Makes the plan for one `execute`. What the user states wins over what a rehearsal finds."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from yarpgpu.compute.image import shaders
from yarpgpu.compute.image.fragment import Fragment
from yarpgpu.compute.image.layouts import check_size, lie_alike
from yarpgpu.compute.image.refusals import check_tables, refuse_trouble
from yarpgpu.compute.image.request import Request
from yarpgpu.compute.launch.plan import Input, Layout, Output, Plan
from yarpgpu.contract import Dim3
from yarpgpu.errors import ArgumentError
from yarpgpu.rehearsal.finding import Element, Start
from yarpgpu.rehearsal.terms import Term, value


def with_outs(request: Request, outs: Sequence[Layout]) -> Request:
    """The caller's arrays give the results' shapes, unless the kernel was seen to write another image."""
    fragment, binding = request.fragment, request.binding
    if not outs or binding.out_shape or fragment.sizing:
        return request
    found, results = request.found, request.seen_results()
    has_room = (
        own and len(shape or ()) == 1 and out.nbytes >= own.nbytes and not lie_alike(out, own)
        for out, own, shape in zip(outs, results, found.shapes, strict=False)
    )
    if len(outs) == len(results) and (found.trouble in ("shape", "launch", "block") or any(has_room)):
        return request.but(
            call=request.call, binding=binding._replace(out_shape=tuple(out.shape for out in outs))
        )
    return request


def make_plan(request: Request, outs: Sequence[Layout] = ()) -> Plan:
    """`outs` are the caller's arrays for the results."""
    fragment, found, roles = request.fragment, request.found, request.found.roles
    refusal, seen = refuse_trouble(request), request.seen_results()
    stated, elements = request.stated_shapes(roles), request.elements(roles)
    results = [_result(request, *each) for each in zip(roles.outputs, seen, stated, elements, strict=True)]
    _check_outs(request, outs, results)
    check_size(fragment, results)
    check_tables(request)
    for index, start, result in zip(roles.outputs, found.starts, results, strict=True):
        if start == "given" and not outs:
            raise ArgumentError(
                f"{fragment.program} goes on from what {fragment.name_of(index)} holds, as atomicMin does, "
                f"and zeros would stay zeros; pass out=np.full({result.shape}, start, '{result.dtype}')"
            )

    values: list[Any] = [None] * len(fragment.parameters)
    for index, terms in found.meaning:
        values[index] = _size(request, index, terms)
    in_place = [index for index in roles.inputs if index in roles.outputs]
    spare = {index: len(values) + number for number, index in enumerate(in_place)}
    scratch = set() if fragment.streaming else fragment.signature.written - set(in_place)
    starts = (_start(request, *each) for each in zip(found.starts, results, seen, strict=True))
    steering, is_shader = {*found.rests_on, *fragment.sizing}, fragment.entry.info.needs_layouts
    return Plan(
        _shape(request),
        values,
        tuple(
            Input(spare.get(i, i), each, i in scratch)
            for i, each in zip(roles.inputs, request.layouts, strict=True)
        ),
        tuple(map(Output.of, roles.outputs, results, starts, map(spare.get, roles.outputs))),
        roles.extras,
        tuple((at, each) for at, each in request.numbers.items() if roles.extras[at] in steering),
        request.tables,
        (*roles.sizes, *fragment.sizing),
        fragment.streaming,
        [None] * len(spare),
        shaders.image_layouts(request.call, found.shapes[0] or (), request.sizes, results[0])
        if is_shader
        else [],
        refusal,
        "given" in found.starts,
    )


def premise(request: Request, plan: Plan) -> Callable[[Fragment], bool]:
    """Tells whether reloaded code would get the same plan."""
    kept = request.but()

    def holds(fragment: Fragment) -> bool:
        with contextlib.suppress(ArgumentError):
            new = make_plan(kept.but(fragment=fragment))
            return (
                new.shape == plan.shape and new.ports == plan.ports and repr(new.values) == repr(plan.values)
            )
        return False

    return holds


def _size(request: Request, index: int, terms: Sequence[Term]) -> Any:
    numbers, ctype = (
        tuple(value(term, request.sizes) for term in terms),
        request.fragment.parameters[index].type,
    )
    if ctype and ctype.kind == "record":  # A dim3.
        return np.array(numbers, [(name, "u4") for name in "xyz"])[()]
    return numbers if len(numbers) > 1 else numbers[0]


def _shape(request: Request) -> tuple[Dim3, Dim3, int]:
    binding, found, entry = request.binding, request.found, request.fragment.entry
    grid, block = found.rule.shape(request.sizes)
    shared = None if found.shared and binding.has_launch else found.shared
    if binding.has_launch:
        first = found.rule.axes[0]
        is_assumed = (entry.info.static_shared_bytes or not first.is_free) and first.step != 1
        own = block if binding.grid or (is_assumed and not found.trouble) else None
        grid, block = entry.geometry.for_call(binding.threads, binding.grid, binding.block or own)
    else:
        grid, block = entry.geometry.for_found(grid, block)
    shared = next(each for each in (binding.shared, shared, entry.geometry.usual_shared) if each is not None)
    return grid, block, entry.geometry.check_shared(shared)


def _result(request: Request, index: int, seen: Layout | None, shape: Any, element: Element) -> Layout:
    fragment, roles = request.fragment, request.found.roles
    if seen and min(seen.shape) < 1 and (shape is None or fragment.sizing):
        size = (
            "x".join(str(request.sizes[f"#{each}"]) for each in fragment.sizing) or f"of shape {seen.shape}"
        )
        raise ArgumentError(f"{fragment.program}: the output would be {size}; pass a size of 1x1 or more")
    if seen and shape is None:
        return seen
    result = Layout(shape, element.dtype)
    if fragment.streaming and not (fragment.planar or fragment.sizing):
        seen = Layout((request.call.height, request.call.width, element.channels), element.dtype)
    if (
        seen
        and (fragment.sizing or fragment.streaming or index in roles.inputs)
        and not lie_alike(result, seen)
    ):
        raise ArgumentError(
            f"{fragment.program}: out_shape is {result}, but the result is {seen} ({seen.nbytes} bytes); "
            "change out_shape or args"
        )
    if element.is_fixed and 1 < len(shape) <= 3 and element.channels not in (1, shape[0], shape[-1]):
        raise ArgumentError(
            f"out_shape is {shape}, but for its output {fragment.output_claim(index, roles).source}; "
            f"give it {element.channels} channels"
        )
    return result


def _check_outs(request: Request, outs: Sequence[Layout], results: Sequence[Layout]) -> None:
    program = request.fragment.program
    if outs and len(outs) != len(results):
        raise ArgumentError(f"{program} has {len(results)} outputs, and out has {len(outs)} arrays")
    for number, (out, result) in enumerate(zip(outs, results, strict=False)):
        if not lie_alike(out, result):
            remedy = "" if request.binding.out_shape else ", or bind(out_shape=, out_dtype=)"
            raise ArgumentError(
                f"{program}: out{f'[{number}]' * (len(results) > 1)} is {out}, but the result is {result} "
                f"({result.nbytes} bytes); pass such an array{remedy}"
            )


def _start(request: Request, start: Start, result: Layout, seen: Layout | None) -> Start:
    """A rehearsal, and a program's promise, speak only of the launch and the shape that were found."""
    fragment, binding = request.fragment, request.binding
    if start == "counted" or fragment.entry.info.needs_layouts:
        return start
    if start == "given" or binding.has_launch or seen is None or seen.nbytes != result.nbytes:
        return "kept"
    is_promised = fragment.writes_all and (fragment.sizing or fragment.streaming or not binding.out_shape)
    return "filled" if is_promised else start
