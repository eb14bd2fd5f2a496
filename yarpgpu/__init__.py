"""YARP-style GPU devices: one cubin runs on a GPU or, vectorised, on a CPU.

`__all__` is the public API. Driver authors also use `yarpgpu.driver`.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from yarpgpu.errors import (
    ArgumentError,
    ConfigError,
    DeviceError,
    Error,
    ImageError,
    KernelFault,
    ProgramError,
    SetupError,
    YarpgpuWarning,
)

if TYPE_CHECKING:
    from yarpgpu.base.meter import Meter
    from yarpgpu.base.rows import frame
    from yarpgpu.compute import DeviceArray, Kernel, Program, Texture
    from yarpgpu.compute.interface import IGPUDevice
    from yarpgpu.config import Bottle, Property, Value
    from yarpgpu.contract import DeviceDriver
    from yarpgpu.dev.computation import Compute
    from yarpgpu.dev.pingpong import PingPong
    from yarpgpu.dev.polydriver import PolyDriver, open
    from yarpgpu.media.images import read_image, write_image
    from yarpgpu.plugins.registry import Drivers

__all__ = [
    "ArgumentError",
    "Bottle",
    "Compute",
    "ConfigError",
    "DeviceArray",
    "DeviceDriver",
    "DeviceError",
    "Drivers",
    "Error",
    "IGPUDevice",
    "ImageError",
    "Kernel",
    "KernelFault",
    "Meter",
    "PingPong",
    "PolyDriver",
    "Program",
    "ProgramError",
    "Property",
    "SetupError",
    "Texture",
    "Value",
    "YarpgpuWarning",
    "frame",
    "open",
    "read_image",
    "write_image",
]

# Imported on first use, so that reading a config or printing the command's help does not wait for NumPy.
_HOMES = {
    "dev.computation": ("Compute",),
    "compute": ("DeviceArray", "Kernel", "Program", "Texture"),
    "config": ("Bottle", "Property", "Value"),
    "compute.interface": ("IGPUDevice",),
    "dev.polydriver": ("PolyDriver", "open"),
    "plugins.registry": ("Drivers",),
    "contract": ("DeviceDriver",),
    "media.images": ("read_image", "write_image"),
    "base.meter": ("Meter",),
    "base.rows": ("frame",),
    "dev.pingpong": ("PingPong",),
}

if not TYPE_CHECKING:  # A type checker that saw `__getattr__` would accept any misspelt name.

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"{__name__}.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
