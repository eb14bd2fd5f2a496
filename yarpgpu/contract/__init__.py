"""What a driver must provide, and the data that it is given. `yarpgpu.driver` shows it to plugins."""

# `yarpgpu.driver` has the one list of exports.
# mypy: implicit-reexport
# ruff: noqa: F401

from yarpgpu.base.hostmemory import Bytes
from yarpgpu.contract.images import ImageLayout
from yarpgpu.contract.languages import CUDA, Language, LanguageError
from yarpgpu.contract.methods import (
    CHECK_LOG,
    CONTRACT_VERSION,
    Argument,
    Call,
    Capabilities,
    DeviceDriver,
    Driver,
    Span,
)
from yarpgpu.contract.model import (
    Code,
    CType,
    Dim3,
    Field,
    Indexing,
    KernelInfo,
    Parameter,
    Target,
    VariableInfo,
)
from yarpgpu.contract.protocols import (
    FullDriver,
    SupportsCompiling,
    SupportsEvents,
    SupportsExchange,
    SupportsFastLaunch,
    SupportsGraphs,
    SupportsHostMemory,
    SupportsRecovery,
    SupportsRowCopies,
    SupportsTextures,
)
from yarpgpu.contract.text import Compiled, SourceText
from yarpgpu.contract.textures import TextureLayout
