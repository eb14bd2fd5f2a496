"""The driver contract, over a worker. Programs are loaded again as each new worker first needs them."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from yarpgpu.driver import Argument, Call, Code, Compiled, Dim3, KernelInfo, Property, SourceText, Span
from yarpgpu_isolated.channel.protocol import WorkerStep
from yarpgpu_isolated.handles import RemoteGraph, RemoteKernel, RemoteModule, RemoteVariable
from yarpgpu_isolated.link import WorkerLink
from yarpgpu_isolated.memory import MemoryDriver
from yarpgpu_isolated.supervisor import supervised


class IsolatedDriver(MemoryDriver):
    """Runs `(subdevice NAME)` in a worker process, and goes on in another after a fault, a hang or a kill.

    - A fault is raised to the `caller` that launched the kernel, or to the next if that one has ended.
    - A hang is noticed only while a caller waits or polls.
    - A restart loses device arrays, and what kernels wrote to variables. Earlier events cannot be timed.
    - If the subdevice does not open again, each call tries once more and raises DeviceError. `auto` chooses
      once, so a device that began on a GPU never goes on with the CPU.
    - A launch with no room for local memory is a DeviceError at the next wait, which asks for `trim`.
    - A spare worker shortens a restart, unless faults come faster than workers start.
    """

    def open(self, config: Property) -> None:
        inner = self._open_worker(config)
        self.capabilities = dataclasses.replace(
            inner,
            description=f"{inner.description}, in a worker process",
            packed_launch=False,  # A bare address would not show that its array was lost.
            dlpack_device=None,
            prefers_host_memory=True,  # It is shared, which spares a copy.
            recovers=True,
            survives_fork=False,
        )

    def close(self) -> None:
        try:
            self._close_worker()
        finally:
            self._shared.close()
            self._staging = None

    @supervised
    def compile(self, source: SourceText) -> Compiled:
        compiled: Compiled = self._ready().call("compile", source)
        return compiled

    @supervised
    def load(self, code: Code) -> RemoteModule:
        module = RemoteModule(code)
        self._restore_module(self._ready(), module)
        return module

    def unload(self, module: RemoteModule) -> None:
        parts = [*module.kernels, *(variable.number for variable in module.variables.values())]
        module.variables.clear()
        self._discard(module, "unload", parts)

    @supervised
    def kernel(self, module: RemoteModule, info: KernelInfo) -> RemoteKernel:
        kernel = RemoteKernel(module, info)
        self._restore_kernel(self._ready(), kernel)
        module.kernels.append(kernel.number)
        return kernel

    def max_block_threads(self, kernel: RemoteKernel) -> int:
        return kernel.max_block_threads

    @supervised
    def variable(self, module: RemoteModule, symbol: str) -> Span:
        if symbol not in module.variables:
            variable = RemoteVariable(module, symbol)
            self._restore_variable(self._ready(), variable)
            module.variables[symbol] = variable
        return Span(module.variables[symbol], 0, module.variables[symbol].nbytes)

    @supervised
    def launch(
        self, kernel: RemoteKernel, grid: Dim3, block: Dim3, shared: int, arguments: Sequence[Argument]
    ) -> None:
        link = self._ready()
        translated = self._launch_arguments(link, kernel, grid, block, shared, arguments)
        link.launch((kernel.info.name,), "launch", *translated)

    @supervised
    def make_graph(self, calls: Sequence[Call]) -> RemoteGraph:
        names = dict.fromkeys(call.arguments[0].info.name for call in calls if call.method == "launch")
        graph = RemoteGraph(calls, names)
        self._restore_graph(self._ready(), graph)
        return graph

    @supervised
    def replay(self, graph: RemoteGraph) -> None:
        link = self._ready()
        if graph.link is not link:
            self._restore_graph(link, graph)
        link.launch(graph.names, "replay", graph.number)

    def free_graph(self, graph: RemoteGraph) -> None:
        self._discard(graph, "free_graph")

    def _launch_arguments(
        self,
        link: WorkerLink,
        kernel: RemoteKernel,
        grid: Dim3,
        block: Dim3,
        shared: int,
        arguments: Sequence[Argument],
    ) -> tuple[Any, ...]:
        values = [value if isinstance(value, bytes) else self._range(link, value) for value in arguments]
        if kernel.link is not link:
            self._restore_kernel(link, kernel)
        return kernel.number, grid, block, shared, values

    def _restore_module(self, link: WorkerLink, module: RemoteModule) -> None:
        if module.link is link:
            return
        link.call("load", module.number, module.code)
        for variable in module.variables.values():
            if variable.writes:
                self._look_up(link, variable)
            for offset, data in variable.writes:
                self._upload(link, (variable.number, offset, len(data)), np.frombuffer(data, np.uint8))
        module.link = link

    def _restore_kernel(self, link: WorkerLink, kernel: RemoteKernel) -> None:
        self._restore_module(link, kernel.module)
        kernel.max_block_threads = link.call("kernel", kernel.number, kernel.module.number, kernel.info)
        kernel.link = link

    def _restore_variable(self, link: WorkerLink, variable: RemoteVariable) -> None:
        self._restore_module(link, variable.module)
        if variable.link is not link:
            self._look_up(link, variable)

    def _look_up(self, link: WorkerLink, variable: RemoteVariable) -> None:
        variable.nbytes = link.call("variable", variable.number, variable.module.number, variable.symbol)
        variable.link = link

    def _restore_graph(self, link: WorkerLink, graph: RemoteGraph) -> None:
        steps: list[WorkerStep] = [
            (method, self._launch_arguments(link, *arguments))
            if method == "launch"
            else (method, (*(self._range(link, span) for span in arguments[:2]), *arguments[2:]))
            for method, arguments in graph.calls
        ]
        link.call("make_graph", graph.number, steps)
        graph.link = link
