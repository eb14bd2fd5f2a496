"""A port on which `yarp rpc` tunes a pipeline."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from typing import Any

from yarpgpu.errors import ArgumentError, Error
from yarpgpu.flow import Parameter, Pipeline
from yarpgpu.media import yarp_bindings as bindings
from yarpgpu.steps import as_plain
from yarpgpu.yarp.ports import Port, port_reader

_HELP = (
    "list: each stage, with its parameters' names, types and values",
    "get [STAGE] [NAME]: one value, or the names and values",
    "set [STAGE] NAME VALUE...: set all these values for the next image, or none",
    "reload [STAGE]: load the programs' files again",
    "stats: each stage's frames, rate, age, device time and drops; times are in seconds",
    "quit: end the module",
)
_LONGEST = 1 << 16
_DEEPEST = 8


class RpcPort(Port):
    """A reply is [ok] and any values, or [fail] and the reason."""

    def __init__(self, name: str, pipeline: Pipeline, quit: Callable[[], None]) -> None:
        self._pipeline, self._quit = pipeline, quit
        self._turn = threading.Lock()
        self._reader = port_reader(self._arrive)
        port = bindings.load().RpcServer()
        port.setReader(self._reader)
        super().__init__(name, port)

    def close(self) -> None:
        with self._turn:  # A command under way gets its reply.
            pass
        self._port.close()

    def _arrive(self, connection: Any) -> None:
        yarp = self._yarp
        command, reply = yarp.Bottle(), yarp.Bottle()
        with self._turn:
            try:
                if connection.getSize() > _LONGEST or not command.read(connection):
                    connection.requestDrop()  # Its unread bytes would be taken for the next message.
                    raise ArgumentError(f"that is no Bottle of up to {_LONGEST} bytes; send `help`")
                words = _items(command)
                status, values = "many" if words[:1] == ["help"] else "ok", self._answer(*words or [""])
            except Error as error:
                status, values = "fail", [str(error)]
            reply.addVocab32(yarp.encode(status))
            _fill(reply, values)
            if (writer := connection.getWriter()) is not None:
                reply.write(writer)

    def _answer(self, verb: Any, *words: Any) -> list[Any]:
        match [verb, *words]:
            case ["help", *_]:
                return [*_HELP]
            case ["list"]:
                stages = self._pipeline.parameters().items()
                return [[name, *([p.name, p.type, _shown(p)] for p in own)] for name, own in stages if own]
            case ["get", *names] if len(names) < 3:
                return self._get(names)
            case ["set", _, _, *_]:
                self._set(words)
            case ["reload", *stage] if len(stage) < 2:
                self._pipeline.reload(*map(str, stage))
            case ["stats"]:
                keys = ("frames", "rate", "age", "device_time", "dropped")
                return [
                    [name, *([key, value] for key in keys if (value := getattr(figures, key)) is not None)]
                    for name, figures in self._pipeline.stats().stages.items()
                ]
            case ["quit"]:
                self._quit()
            case _:
                usage = next((line for line in _HELP if line.split()[0].strip(":") == verb), None)
                raise ArgumentError(f"write {usage}" if usage else f"{verb!r} is no command; send `help`")
        return []

    def _get(self, names: list[Any]) -> list[Any]:
        stages = self._pipeline.parameters()
        everything = [each for own in stages.values() for each in own]
        if not names:
            return [[name, *([p.name, _shown(p)] for p in own)] for name, own in stages.items() if own]
        if len(names) == 1 and not any(each.name == names[0] for each in everything):
            with contextlib.suppress(ArgumentError):
                return [[p.name, _shown(p)] for p in self._parameters(str(names[0]))]
        stage = str(names[0]) if len(names) > 1 else self._owner(names[0])
        own = self._parameters(stage)
        if not (found := [each for each in own if each.name == names[-1]]):
            there_are = ", ".join(each.name for each in own) or "none"
            raise ArgumentError(f"{stage} has no parameter {names[-1]!r}; it has {there_are}")
        return [_shown(found[0])]

    def _set(self, words: tuple[Any, ...]) -> None:
        stage, pairs = (str(words[0]), words[1:]) if len(words) % 2 else (self._owner(words[0]), words)
        values = dict(zip(map(str, pairs[::2]), pairs[1::2], strict=True))
        # Anyone on the network may call, and a calibration's value is a path.
        if any(name.rpartition(".")[2] == "calibration" for name in values):
            raise ArgumentError("a port cannot name files; start the module with another calibration")
        self._pipeline.set(stage, **{name: None if each == "none" else each for name, each in values.items()})

    def _parameters(self, stage: str) -> list[Parameter]:
        return [Parameter(name, "", value) for name, value in self._pipeline.get(stage).items()]

    def _owner(self, name: object) -> str:
        stages = {stage: [each.name for each in own] for stage, own in self._pipeline.parameters().items()}
        owners = [stage for stage, names in stages.items() if name in names]
        if len(owners) > 1:
            raise ArgumentError(f"several stages have {name}; put {' or '.join(owners)} before it")
        if not owners:
            offers = "; ".join(f"{stage} has {', '.join(names)}" for stage, names in stages.items() if names)
            raise ArgumentError(f"there is no parameter {name!r}; {offers or 'the programs have none'}")
        return owners[0]


def _shown(parameter: Parameter) -> Any:
    if (plain := as_plain(parameter.value)) is not None:
        return plain
    return "none" if parameter.value is None else type(parameter.value).__name__


def _items(bottle: Any, depth: int = 0) -> list[Any]:
    if depth > _DEEPEST:
        raise ArgumentError(f"lists are nested over {_DEEPEST} deep; flatten them")
    return [_item(bottle.get(index), depth) for index in range(bottle.size())]


def _item(value: Any, depth: int) -> Any:
    if value.isList():
        return _items(value.asList(), depth + 1)
    if value.isBool():
        return value.asBool()
    if value.isFloat64() or value.isFloat32():
        return value.asFloat64()
    if value.isInt8() or value.isInt16() or value.isInt32() or value.isInt64():
        return value.asInt64()
    return value.asString() if value.isString() else value.toString()


def _fill(bottle: Any, values: list[Any]) -> None:
    for value in values:
        if isinstance(value, list):
            _fill(bottle.addList(), value)
        elif isinstance(value, int) and abs(value) < 1 << 63:
            (bottle.addInt32 if abs(value) < 1 << 31 else bottle.addInt64)(int(value))
        elif isinstance(value, float):
            bottle.addFloat64(value)
        else:
            bottle.addString(str(value).encode(errors="replace").decode())
