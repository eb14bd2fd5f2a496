"""The driver contract, over an OpenGL context on a thread of its own."""

from __future__ import annotations

import dataclasses
import json
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from yarpgpu.driver import (
    Argument,
    Bytes,
    Call,
    Capabilities,
    Code,
    Compiled,
    ConfigError,
    DeviceError,
    Dim3,
    KernelInfo,
    Property,
    SetupError,
    SourceText,
    Span,
    SupportsCompiling,
    SupportsEvents,
    SupportsFastLaunch,
    SupportsGraphs,
    SupportsRecovery,
    Target,
    YarpgpuWarning,
    claim,
    physical_memory,
)
from yarpgpu_opengl.context import egl, gl, memory
from yarpgpu_opengl.context.dock import Dock
from yarpgpu_opengl.context.memory import GlBuffer, GlRange, Staging
from yarpgpu_opengl.context.worker import Worker
from yarpgpu_opengl.dispatcher import Dispatcher, draws_well
from yarpgpu_opengl.launch import GlLaunch, Limits
from yarpgpu_opengl.module import GlKernel, GlModule, GlVariable
from yarpgpu_opengl.raster import Rasteriser
from yarpgpu_opengl.shaders.glsl import COMPUTE, FRAGMENT, Shader
from yarpgpu_opengl.shaders.loops import LoopWatch

_VIDEO_MEMORY_KIB = 0x9047

_opening = threading.Lock()


class _Event(threading.Event):
    """The worker thread sets it once the GPU has finished the work before it."""

    time = 0.0

    def reach(self) -> None:
        self.time = time.perf_counter()
        self.set()


class OpenGLDriver(SupportsCompiling, SupportsFastLaunch, SupportsGraphs, SupportsEvents, SupportsRecovery):
    """Runs GLSL compute and fragment shaders on OpenGL 4.3 or newer, with no window."""

    options = frozenset({"index", "context", "fragments"})
    languages = (FRAGMENT, COMPUTE)

    def __init__(self) -> None:
        self._context: Any = None
        self._upload: Callable[[GlRange, Bytes], None] = memory.upload
        self._download: Callable[[Bytes, GlRange], None] = memory.download
        self._is_docked = False
        self._last: tuple[tuple[Any, ...], GlLaunch] | None = None
        self._owned: set[Any] = set()
        """The objects that `close` releases. In a shared context they would outlive the device."""
        self._spare: tuple[Code, GlModule] | None = None
        """What `compile` built last, which `load` is about to ask for."""

    def open(self, config: Property) -> None:
        index, self._shared_with = _choose(config)
        fragments = str(config.get("fragments", "auto")).lower()
        if fragments not in ("auto", "draw", "compute"):
            raise ConfigError(f"(fragments {fragments}) is unknown; use draw, compute or auto")
        try:
            import moderngl
        except ImportError as error:
            raise SetupError(f"moderngl does not import ({error}); run pip install '.[opengl]'") from None
        claim("OpenGL")
        self._worker = Worker()
        try:
            self._worker.call(self._start, moderngl, index, fragments)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._worker.stop(self._release_all)

    def allocate(self, nbytes: int) -> GlBuffer:
        if nbytes > (self.capabilities.memory_bytes or nbytes):
            raise DeviceError(f"OpenGL has no room for {nbytes:,} bytes; use a smaller array")
        return GlBuffer(self._worker.call(self._allocate, nbytes), self._worker, self._shared_with)

    def free(self, buffer: GlBuffer) -> None:
        self._worker.post(self._release, buffer.native)

    def upload(self, destination: Span, source: Bytes) -> None:
        if isinstance(destination.buffer, GlVariable):
            destination.buffer.write(destination.offset, source)
        else:
            self._worker.post(self._upload, GlRange.of(destination), source)

    def download(self, destination: Bytes, source: Span) -> None:
        if isinstance(source.buffer, GlVariable):
            self.synchronize()
            source.buffer.read(source.offset, destination)
        else:
            self._worker.call(self._download, destination, GlRange.of(source))

    def copy(self, destination: Span, source: Span) -> None:
        self._worker.post(memory.copy, GlRange.of(destination), GlRange.of(source))

    def clear(self, span: Span) -> None:
        self._worker.post(memory.clear, GlRange.of(span))

    def compile(self, source: SourceText) -> Compiled:
        if not source.fmad:
            message = f"fmad=False has no effect on {source.name}; in GLSL, declare the results `precise`"
            warnings.warn(message, YarpgpuWarning, stacklevel=2)
        module = self._worker.call(self._build, Shader(source))
        fields = dataclasses.replace(source, defines=dict(source.defines), origins=())
        data = json.dumps(dataclasses.asdict(fields)).encode()
        code = Code(source.language, data, source.name, is_repeatable=True)
        if self._spare:
            self.unload(self._spare[1])
        self._spare = code, module
        kernels = tuple(kernel.info for kernel in module.kernels.values())
        return Compiled(code, kernels, tuple(variable.info for variable in module.variables.values()))

    def load(self, code: Code) -> GlModule:
        if self._spare and self._spare[0] == code:
            module, self._spare = self._spare[1], None
            return module
        return self._worker.call(self._build, Shader(SourceText(**json.loads(code.data))))

    def unload(self, module: GlModule) -> None:
        self._worker.post(self._release, module)

    def kernel(self, module: GlModule, info: KernelInfo) -> GlKernel:
        return module.kernels[info.symbol]

    def variable(self, module: GlModule, symbol: str) -> Span:
        variable = module.variables[symbol]
        return Span(variable, 0, variable.info.size)

    def prepare_launch(self, kernel: GlKernel, block: Dim3, arguments: Sequence[Argument]) -> bool:
        return False  # Mesa and NVIDIA both finish compiling when a shader first runs.

    def launch(
        self, kernel: GlKernel, grid: Dim3, block: Dim3, shared: int, arguments: Sequence[Argument]
    ) -> None:
        self._post(self._check(kernel, grid, arguments))

    def round_trip(
        self,
        kernel: GlKernel,
        grid: Dim3,
        block: Dim3,
        arguments: Sequence[Argument],
        frames: Sequence[tuple[Span, Bytes]],
        *,
        clear: bool,
    ) -> None:
        """One job for the worker. Without a bus to cross, a draw needs no buffers around its textures."""
        launch = self._check(kernel, grid, arguments)
        variables = launch.variables()
        places = memory.in_place(frames) if launch.is_drawn and not self._is_docked else None

        def execute() -> None:  # It keeps the frames alive, even if the caller is interrupted.
            *inputs, (result, destination) = frames
            if places:
                launch.run(variables, self._staging, self._rasteriser, places)
                return
            for span, source in inputs:
                self._upload(GlRange.of(span), source)
            if clear:
                memory.clear(GlRange.of(result))
            launch.run(variables, self._staging, self._rasteriser)
            self._download(destination, GlRange.of(result))

        self._worker.call(execute)

    def synchronize(self) -> None:
        self._worker.call(gl.Finish)

    def make_graph(self, calls: Sequence[Call]) -> list[GlLaunch | Call]:
        """Checks the launches now, so that a replay is never refused halfway."""

        def checked(kernel: GlKernel, grid: Dim3, block: Dim3, shared: int, arguments: Any) -> GlLaunch:
            return GlLaunch(kernel, grid, arguments, self._limits)

        return [checked(*call.arguments) if call.method == "launch" else call for call in calls]

    def replay(self, graph: list[GlLaunch | Call]) -> None:
        for step in graph:
            if isinstance(step, GlLaunch):
                self._post(step)
            else:
                getattr(self, step.method)(*step.arguments)

    def start_download(self, destination: Bytes, source: Span) -> _Event:
        self._worker.post(self._download, destination, GlRange.of(source))
        return self.record_event(timed=False)

    def record_event(self, *, timed: bool) -> _Event:
        event = _Event()
        # A job of its own, so that its failure is known before the event is set.
        self._worker.post(gl.Finish)
        self._worker.post(event.reach)
        return event

    def event_done(self, event: _Event) -> bool:
        done = event.is_set()
        self._worker.raise_failure()
        return done

    def wait_for_event(self, event: _Event) -> None:
        event.wait()

    def seconds_between(self, start: _Event, end: _Event) -> float:
        return end.time - start.time

    def has_failed(self) -> bool:
        return self._worker.lost

    def _check(self, kernel: GlKernel, grid: Dim3, arguments: Sequence[Argument]) -> GlLaunch:
        call = kernel, grid, *arguments
        if self._last is None or self._last[0] != call:
            self._last = call, GlLaunch(kernel, grid, arguments, self._limits)
        return self._last[1]

    def _post(self, launch: GlLaunch) -> None:
        self._worker.post(launch.run, launch.variables(), self._staging, self._rasteriser)

    # The rest runs on the worker.

    def _start(self, moderngl: Any, index: int | None, fragments: str) -> None:
        loader = egl.EglContext(*self._shared_with) if self._shared_with else egl.headless(index)
        with _opening:
            # moderngl makes each new context its default, which the application may be relying on.
            default = moderngl._store.default_context
            self._context = context = moderngl.create_context(430, standalone=True, context=loader)
            moderngl._store.default_context = default
        info = context.info
        self._draws = draws_well(info["GL_RENDERER"]) if fragments == "auto" else fragments == "draw"
        self._rasteriser = Rasteriser(context) if self._draws else Dispatcher(context)
        self._staging, self._limits = Staging(context), Limits.query()
        self._owned |= {self._staging, self._rasteriser}
        self._loops = LoopWatch(context) if "llvmpipe" in info["GL_RENDERER"] else None
        if self._loops:
            self._owned.add(self._loops)
        memory_bytes = gl.integer(_VIDEO_MEMORY_KIB) << 10
        if gl.GetError() or not memory_bytes:  # The query is an extension, of GPUs with memory of their own.
            memory_bytes = physical_memory()
        elif dock := Dock.make():
            self._owned.add(dock)
            self._upload, self._download = dock.upload, dock.download
            self._is_docked = True
        self.capabilities = Capabilities(
            f"{info['GL_RENDERER']} (OpenGL {info['GL_VERSION']})",
            Target(tuple(language.name for language in self.languages), "opengl"),
            max_block_threads=info["GL_MAX_COMPUTE_WORK_GROUP_INVOCATIONS"],
            max_block=info["GL_MAX_COMPUTE_WORK_GROUP_SIZE"],
            max_grid=info["GL_MAX_COMPUTE_WORK_GROUP_COUNT"],
            max_shared_bytes=0,  # A shader fixes its shared memory, and the compiler checks that.
            memory_bytes=memory_bytes,
            compiles=self.languages,
            survives_fork=False,
            prefers_host_memory=False,
            maps_host=False,
        )

    def _allocate(self, nbytes: int) -> Any:
        native = self._context.buffer(reserve=nbytes, dynamic=True)
        if gl.GetError():
            native.release()
            raise DeviceError(
                f"OpenGL has no room for {nbytes:,} bytes; drop some arrays, or use a smaller one"
            )
        self._owned.add(native)
        return native

    def _build(self, shader: Shader) -> GlModule:
        module = GlModule(self._context, shader, draws=self._draws, loops=self._loops)
        self._owned.add(module)
        return module

    def _release(self, owned: Any) -> None:
        self._owned.discard(owned)
        owned.release()

    def _release_all(self) -> None:
        if self._context is not None:
            try:
                gl.Finish()
                while self._owned:
                    self._owned.pop().release()
            finally:
                self._context.release()


def _choose(config: Mapping[str, Any]) -> tuple[int | None, egl.Handles | None]:
    """The device's index, and the caller's context if that is to be shared."""
    index, kind = config.get("index"), config.get("context", "headless")
    if index is not None and (isinstance(index, bool) or not str(index).isdecimal()):
        raise ConfigError(f"(index {index}) is not an EGL device's number; give one whole number, from 0")
    if str(kind).lower() == "headless":
        return None if index is None else int(index), None
    if str(kind).lower() != "shared":
        raise ConfigError(f"(context {kind}) is unknown; use headless or shared")
    if index is not None:
        raise ConfigError(f"(context shared) is on the application's GPU; leave out (index {index})")
    handles = egl.current()
    if handles is None:
        raise DeviceError(
            "(context shared), but this thread has no EGL context; open the window first, and have it use "
            "EGL in place of GLX (for SDL and pygame, set SDL_VIDEO_X11_FORCE_EGL=1)"
        )
    return None, handles
