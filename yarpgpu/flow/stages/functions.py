"""Iterables, programs and functions as components."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from yarpgpu.compute.program import AnyProgram
from yarpgpu.errors import ArgumentError
from yarpgpu.flow.engine.frame import Frame, ticket_of
from yarpgpu.flow.parts.ports import Buffer, Bundle, Item, Message, PortKind, PortLayout
from yarpgpu.flow.stages.component import Component

_END = object()


def input_names(count: int) -> tuple[str, ...]:
    return ("in", *(f"in{number}" for number in range(2, count + 1)))


class IterableSource(Component):
    def __init__(self, items: Iterator[Any], out: PortKind) -> None:
        self.outputs = {"out": out}
        self._items = items

    def process(self) -> None:
        item = next(self._items, _END)
        if item is _END:
            self.end()
        elif isinstance(item, Item):
            self.send(item.data, timestamp=item.timestamp, meta=item.meta)
        else:
            self.send(item)


class ProgramStage(Component):
    def __init__(self, program: AnyProgram) -> None:
        self.inputs = input_names(program.input_count)
        self.outputs = {"out": Buffer()}
        self._program = program

    def describe(self, *inputs: PortLayout) -> Mapping[str, PortKind]:
        first = inputs[0]
        if not isinstance(first, Buffer) or not all(isinstance(other, Buffer) for other in inputs):
            raise ArgumentError(
                f"{self._program.name} runs on images, but is given {', '.join(map(repr, inputs))}; "
                "put a stage before it that makes one array"
            )
        result: Any = self._program.result_for(first.shape, first.dtype)
        if not isinstance(result[1], tuple):
            return {"out": Buffer(*result, clear=False)}
        fields = {f"out{number}": Buffer(*layout, clear=False) for number, layout in enumerate(result, 1)}
        return {"out": Bundle(_as_tuple, **fields)}

    def process(self, *frames: Frame) -> None:
        out = self.acquire()
        if (slot := ticket_of(out).slot) and not slot.ring.is_plain:
            results: Any = self.gpu.execute(self._program, *[frame.data for frame in frames])
            for array, values in zip(slot.arrays, results, strict=True):
                array.write(values)
            self.emit(out)
            return
        # The slots' own arrays: `execute` keeps none, so there is nothing to revoke.
        *inputs, result = [each.slot.arrays[0] for each in map(ticket_of, (*frames, out)) if each.slot]
        if not self._program.fills_output:  # A reload may change that.
            result.clear()
        self.gpu.execute(self._program, *inputs, out=result)
        self.emit(out)


def _as_tuple(**arrays: Any) -> tuple[Any, ...]:
    return tuple(arrays.values())


class FunctionStage(Component):
    def __init__(self, function: Callable[..., Any], count: int, out: PortKind) -> None:
        self.inputs = input_names(count)
        self.outputs = {"out": out}
        self._function = function
        self._sends_messages = isinstance(out, Message)

    def process(self, *frames: Frame) -> None:
        inputs = [frame.data for frame in frames]
        if self._sends_messages:
            if (message := self._function(*inputs)) is not None:
                self.send(message)
            return
        out = self.acquire()
        returned = self._function(*inputs, data := out.data)
        if returned is not None and returned is not data:
            raise ArgumentError(
                "a stage's function returned something other than its last argument; write the result "
                "there and return nothing, or give the stage out=Message()"
            )
        self.emit(out)


class FunctionSink(Component):
    def __init__(self, function: Callable[..., object], count: int) -> None:
        self.inputs = input_names(count)
        self.process = function
