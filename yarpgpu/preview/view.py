"""What the page shows of a pipeline, as plain data."""

from __future__ import annotations

import contextlib
import time
from typing import Any

import numpy as np

from yarpgpu.base.pixels import PixelType
from yarpgpu.errors import ArgumentError, Error
from yarpgpu.flow import Parameter, Pipeline
from yarpgpu.flow.controls import nodes_of
from yarpgpu.flow.engine.graph import Node
from yarpgpu.flow.stages.encodings import encoding_sent
from yarpgpu.preview import pictures
from yarpgpu.steps import as_plain, literal

_FAULT_SECONDS = 2
"""How long a fault stays on the page."""


class View:
    def __init__(self, pipeline: Pipeline, types: dict[str, PixelType]) -> None:
        self.pipeline, self._types, self._nodes = pipeline, types, nodes_of(pipeline)
        for name in types.keys() - self._nodes.keys():
            raise ArgumentError(f"types names {name!r}, but the pipeline has {', '.join(self._nodes)}")

    def state(self) -> dict[str, Any]:
        pipeline, parameters = self.pipeline, None
        with contextlib.suppress(Error):  # Reading a variable may meet a kernel's fault.
            parameters = pipeline.parameters()
        errors, stages = pipeline.errors(), []
        for name, figures in pipeline.stats().stages.items():
            node = self._nodes[name]
            fault, when = node.tally.fault
            stages.append(
                {
                    "name": name,
                    "senders": [sender.name for sender in _senders(node)],
                    "sends": bool(node.outlets),
                    **{key: getattr(figures, key) for key in ("frames", "age", "dropped", "device_time")},
                    "parameters": parameters and [_control(each) for each in parameters[name]],
                    "error": str(errors.get(name, "")),
                    "fault": fault if time.perf_counter() - when < _FAULT_SECONDS else "",
                }
            )
        gpu = pipeline.gpu
        return {"device": f"{gpu.name}: {gpu.capabilities.description}", "stages": stages}

    def picture(self, stage: str) -> tuple[bytes, str] | None:
        """A JPEG, and its caption. Of a bundle, the first array."""
        data = self.pipeline.peek(stage)
        if data is not None and not isinstance(data, np.ndarray):
            fields = data.values() if isinstance(data, dict) else getattr(data, "__dict__", {}).values()
            data = next(iter(data if isinstance(data, tuple) else fields), None)
        if not isinstance(data, np.ndarray) or not data.size:
            return None
        return pictures.jpeg(data, encoding_sent(self._nodes[stage], self._types).name)

    def set(self, stage: str, name: str, text: str) -> None:
        self.pipeline.set(stage, **{name: literal(text)})


def _senders(node: Node) -> list[Node]:
    return [link.sender for link in node.inlets.values() if link]


def _control(parameter: Parameter) -> dict[str, Any]:
    """Values travel as text, since JSON has no NaN and no 64-bit integers."""
    value = as_plain(parameter.value)
    kind = type(value).__name__ if isinstance(value, int | float) else "text"
    if kind == "int" and any(word in parameter.type for word in ("float", "double")):
        kind = "float"
    if value is None and parameter.value is not None:
        kind, value = "fixed", type(parameter.value).__name__
    text = f"{value:.7g}" if kind == "float" and "double" not in parameter.type else str(value)
    return {"name": parameter.name, "type": parameter.type, "kind": kind, "value": text}
