"""One call of `execute` as a rehearsal sees it: sizes and types, with what the user has stated."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from yarpgpu.base.hostmemory import native
from yarpgpu.compute.image import layouts, shaders
from yarpgpu.compute.image.fragment import Fragment
from yarpgpu.compute.image.rehearsing import first_bytes
from yarpgpu.compute.image.settings import Settings
from yarpgpu.compute.launch.arguments import HostArgument, PaddedArgument
from yarpgpu.compute.launch.plan import Layout
from yarpgpu.compute.launch.structs import Struct, fields_of
from yarpgpu.compute.memory.array import DeviceArray, is_foreign, storage_of
from yarpgpu.compute.memory.values import element_dtype
from yarpgpu.contract import Dim3
from yarpgpu.errors import ArgumentError
from yarpgpu.rehearsal.finding import Element, Finding, ShapeTerms
from yarpgpu.rehearsal.proposals.roles import Roles
from yarpgpu.rehearsal.proposals.scenes import Invocation, Number, Pixels, Table
from yarpgpu.rehearsal.terms import value
from yarpgpu.rehearsal.trial import StructOfPointers

_NO_CONTENTS = partial(np.zeros, 0, np.uint8)


class Binding(NamedTuple):
    """What `Program.bind` has fixed. There is a shape and a dtype for each output, or one for all."""

    args: tuple[Any, ...] | None = None
    out_shape: tuple[tuple[int, ...], ...] | None = None
    out_dtype: tuple[np.dtype[Any], ...] | None = None
    threads: Dim3 | None = None
    grid: Dim3 | None = None
    block: Dim3 | None = None
    shared: int | None = None

    @property
    def has_launch(self) -> bool:
        return self.threads is not None or self.grid is not None

    @property
    def dimensions(self) -> int:
        """The axes that its launch has, or 3."""
        launch = self.threads or self.grid or (2, 2, 2)
        return max(
            (axis + 1 for axis in range(3) if launch[axis] * (self.block or launch)[axis] > 1), default=1
        )


class Missing:
    """Stands in for an extra value that has not been given yet."""


def is_array(value: Any) -> bool:
    """Whether an extra value is one for a pointer."""
    if isinstance(value, np.ndarray):
        return bool(value.shape)
    return value is None or isinstance(value, DeviceArray) or is_foreign(value)


def options_for(fragment: Fragment, images: int, extras: Sequence[Any]) -> list[Roles]:
    """The roles under which a call has so many inputs and such extra values, the likeliest first."""
    usual = fragment.roles
    found = [usual] if (images, len(extras)) == (len(usual.inputs), len(usual.extras)) else []
    if fragment.entry.info.needs_layouts or fragment.sizing:
        return found
    others = fragment.signature.options(images, list(map(is_array, extras)))
    return others if others and usual not in others else found + [each for each in others if each != usual]


def miscount(fragment: Fragment, count: int) -> ArgumentError:
    extras, said = (
        fragment.roles.extras,
        f"{fragment.program} is {fragment.kernel.signature}, and got {count}",
    )
    names = ", ".join(map(fragment.name_of, extras)) or "none"
    if count > len(extras):
        return ArgumentError(f"{said} extra values; give only those that are not the frame's sizes ({names})")
    return ArgumentError(
        f"{said} of the {len(extras)} extra values ({names}); give them with args=, bind or setargument"
    )


class Request:
    """Needs the session's lock. An input is an array, or else its Layout."""

    def __init__(
        self,
        fragment: Fragment,
        binding: Binding,
        settings: Settings,
        options: Sequence[Roles],
        inputs: Sequence[Any],
        extras: Sequence[Any],
    ) -> None:
        self.fragment, self.binding, self._options, roles = fragment, binding, options, options[0]
        self.layouts = [Layout(tuple(each.shape), native(each.dtype)) for each in inputs]
        width, height, self.frame = layouts.read_first(fragment, roles, self.layouts[0], settings)
        layouts.check_size(fragment, self.layouts)
        given: list[Pixels | Table] = [self.frame]
        for number in range(1, len(inputs)):
            pixels = layouts.read_further(
                fragment, roles, number, self.layouts[number], width, height, self.frame
            )
            given.append(pixels or self._table(inputs[number]))
        described = [
            self._extra(index, each, width, height) for index, each in zip(roles.extras, extras, strict=True)
        ]
        self.call = Invocation(width, height, given, described)
        self.numbers = {
            at: each if isinstance(each, Struct) else copy.deepcopy(each)
            for at, each in enumerate(extras)
            if not is_array(each)
        }
        self.tables = tuple(
            (at, getattr(each, "shape", None)) for at, each in enumerate(extras) if is_array(each)
        )
        """The extra values that are no arrays, and the shapes of those that are, by position."""
        sides = extras[-2:] if fragment.sizing else (width, height)
        if (fragment.sizing or not binding.out_shape) and all(isinstance(each, int) for each in sides):
            layouts.check_output_size(fragment, *sides)
        if binding.block:
            fragment.entry.geometry.checked((1, 1, 1), binding.block)
        for index, each in zip(roles.extras, described, strict=True):
            if fragment.signature.sides.get(index) == "width" and getattr(each, "value", None) != width:
                raise miscount(fragment, len(extras))

    def but(self, **changes: Any) -> Request:
        """The same with other attributes, and without the user's tables, which it so does not keep."""
        other = copy.copy(self)
        inputs, extras = (
            [each._replace(contents=_NO_CONTENTS) if isinstance(each, Table) else each for each in given]
            for given in (self.call.inputs, self.call.extras)
        )
        vars(other).update({"call": self.call._replace(inputs=inputs, extras=extras), **changes})
        vars(other).pop("found", None)
        return other

    @cached_property
    def found(self) -> Finding:
        fragment = self.fragment
        if fragment.entry.info.needs_layouts:
            [element], [stated] = self.elements(fragment.roles), self._stated(fragment.roles)
            return shaders.finding(fragment, self.call, element, stated, self.binding.block)
        return self.find(is_hasty=self.binding.has_launch)

    def find(self, *, is_hasty: bool) -> Finding:
        fragment = self.fragment
        return fragment.rehearser.find(
            self.call,
            self._options,
            self.elements,
            self._stated,
            self.binding.block or fragment.entry.info.required_block,
            knows_layout=fragment.input_format(0, Settings(), self._options[0]).is_whole,
            dimensions=self.binding.dimensions,
            is_hasty=is_hasty,
        )

    @property
    def sizes(self) -> dict[str, float]:
        extras = zip(self.found.roles.extras, self.call.extras, strict=True)
        numbers = {f"#{index}": each.value for index, each in extras if isinstance(each, Number)}
        return {"w": self.call.width, "h": self.call.height, **numbers}

    def elements(self, roles: Roles) -> list[Element]:
        fragment, dtypes = self.fragment, self._for_each_output("out_dtype", roles)
        is_planar = fragment.planar if fragment.layout else None
        return [
            Element(*layouts.output_pixel(fragment, roles, index, dtype, self.frame), is_planar)
            for index, dtype in zip(roles.outputs, dtypes, strict=True)
        ]

    def stated_shapes(self, roles: Roles) -> list[Any]:
        return self._for_each_output("out_shape", roles)

    def seen_results(self) -> list[Layout | None]:
        """The outputs as the rehearsal saw them, and as flat as the first input is."""
        results: list[Layout | None] = []
        roles, first = self.found.roles, self.layouts[0].shape
        for index, shape, element in zip(roles.outputs, self.found.shapes, self.elements(roles), strict=True):
            lengths = tuple(value(length, self.sizes) for length in shape or ())
            if len(first) == 1:
                lengths = (math.prod(lengths),)
            elif (*lengths, 1) == first:
                lengths = first
            if index in roles.inputs:
                results.append(self.layouts[roles.inputs.index(index)])
            else:
                results.append(Layout(lengths, element.dtype) if shape else None)
        return results

    def _stated(self, roles: Roles) -> list[ShapeTerms | None]:
        shapes = self.stated_shapes(roles)
        if self.fragment.sizing:
            shapes[0] = tuple(f"#{index}" for index in reversed(self.fragment.sizing))
        declared = self.fragment.declared_output
        if declared and declared.is_420 and (self.fragment.sizing or not shapes[0]):
            height, width = shapes[0] or ("h", "w")
            shapes[0] = ("//", ("*", height, 3), 2), width
        return shapes

    def _for_each_output(self, keyword: str, roles: Roles) -> list[Any]:
        given, count = getattr(self.binding, keyword) or (None,), len(roles.outputs)
        if len(given) not in (1, count):
            raise ArgumentError(
                f"{self.fragment.program} has {count} outputs, and {keyword} has {len(given)}"
            )
        return [*given] * (count // len(given))

    def _extra(self, index: int, given: Any, width: int, height: int) -> Pixels | Table | Number | bytes:
        fragment, parameter = self.fragment, self.fragment.parameters[index]
        untyped = np.dtype(np.int32) if index in fragment.sizing else getattr(given, "dtype", None)
        dtype = element_dtype(parameter.type) if parameter.type else untyped
        if given is not Missing:
            checked = fragment.converters[index](given)
        elif index in fragment.pointers:
            return Table((1 << 40,), 1, _NO_CONTENTS)
        else:
            checked = np.ones(1, dtype or np.uint8).tobytes().ljust(parameter.size, b"\0")
        if isinstance(checked, HostArgument | PaddedArgument | DeviceArray):
            array = checked if isinstance(checked, DeviceArray) else checked.array
            return layouts.as_pixels(Layout(array.shape, native(array.dtype)), width, height) or self._table(
                array
            )
        if isinstance(checked, Struct):
            return StructOfPointers(fields_of(checked).record.tobytes())
        if dtype is not None and dtype.kind in "iuf" and dtype.itemsize == len(checked):
            return Number(np.frombuffer(checked, dtype).item(), dtype)
        return checked

    def _table(self, array: Any) -> Table:
        if isinstance(array, Layout):
            return Table(array.shape, array.dtype.itemsize, _NO_CONTENTS)
        memory = storage_of(array) if isinstance(array, DeviceArray) else array
        contents = functools.cache(partial(first_bytes, self.fragment.entry, memory))
        return Table(array.shape, array.dtype.itemsize, contents)
