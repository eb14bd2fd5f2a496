"""All that a driver may import, beside `yarpgpu.ptx`. Users hold an `IGPUDevice`, and never meet these."""

from typing import TYPE_CHECKING

from yarpgpu.base import cache
from yarpgpu.base.callers import caller
from yarpgpu.base.dropping import Droppable
from yarpgpu.base.forking import claim, copy_at_fork
from yarpgpu.base.hostmemory import address_of as host_address
from yarpgpu.base.limits import CPU_OPERATIONS, NESTING
from yarpgpu.base.system import at_fork, physical_memory, usable_cores
from yarpgpu.config import Property
from yarpgpu.contract import (
    CHECK_LOG,
    CONTRACT_VERSION,
    CUDA,
    Argument,
    Bytes,
    Call,
    Capabilities,
    Code,
    Compiled,
    CType,
    DeviceDriver,
    Dim3,
    Driver,
    Field,
    FullDriver,
    ImageLayout,
    Indexing,
    KernelInfo,
    Language,
    LanguageError,
    Parameter,
    SourceText,
    Span,
    SupportsCompiling,
    SupportsEvents,
    SupportsExchange,
    SupportsFastLaunch,
    SupportsGraphs,
    SupportsHostMemory,
    SupportsRecovery,
    SupportsRowCopies,
    SupportsTextures,
    Target,
    TextureLayout,
    VariableInfo,
)
from yarpgpu.errors import (
    ArgumentError,
    ConfigError,
    DeviceError,
    Error,
    KernelFault,
    ProgramError,
    SetupError,
    YarpgpuWarning,
)
from yarpgpu.plugins.opening import open_subdevice
from yarpgpu.plugins.options import Options
from yarpgpu.plugins.registry import Drivers
from yarpgpu.plugins.wrapper import Wrapper
from yarpgpu.program.signatures.cxx import name_of, variable_name

if TYPE_CHECKING:  # For the annotations of what a driver offers to users.
    from yarpgpu.compute.interface import IGPUDevice as IGPUDevice
    from yarpgpu.compute.memory.array import DeviceArray as DeviceArray

__all__ = [
    "CHECK_LOG",
    "CONTRACT_VERSION",
    "CPU_OPERATIONS",
    "CUDA",
    "NESTING",
    "Argument",
    "ArgumentError",
    "Bytes",
    "CType",
    "Call",
    "Capabilities",
    "Code",
    "Compiled",
    "ConfigError",
    "DeviceDriver",
    "DeviceError",
    "Dim3",
    "Driver",
    "Drivers",
    "Droppable",
    "Error",
    "Field",
    "FullDriver",
    "ImageLayout",
    "Indexing",
    "KernelFault",
    "KernelInfo",
    "Language",
    "LanguageError",
    "Options",
    "Parameter",
    "ProgramError",
    "Property",
    "SetupError",
    "SourceText",
    "Span",
    "SupportsCompiling",
    "SupportsEvents",
    "SupportsExchange",
    "SupportsFastLaunch",
    "SupportsGraphs",
    "SupportsHostMemory",
    "SupportsRecovery",
    "SupportsRowCopies",
    "SupportsTextures",
    "Target",
    "TextureLayout",
    "VariableInfo",
    "Wrapper",
    "YarpgpuWarning",
    "at_fork",
    "cache",
    "caller",
    "claim",
    "copy_at_fork",
    "host_address",
    "name_of",
    "open_subdevice",
    "physical_memory",
    "span_of",
    "usable_cores",
    "variable_name",
]


def span_of(array: object, place: str) -> Span:
    """The memory of a device array, valid while the array is kept. `place` is what messages call the caller.

    Raises ArgumentError for anything else, for a revoked array, for a view with gaps between its rows, and
    while the thread is recording.
    """
    from yarpgpu.compute.memory.array import checked_span  # A driver starts sooner without the core.

    return checked_span(array, place)
