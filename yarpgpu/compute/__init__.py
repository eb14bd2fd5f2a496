"""The device that users hold: arrays, argument checks, launches and `execute`, over any driver."""

from yarpgpu.compute.interface import IGPUDevice
from yarpgpu.compute.launch.kernel import Kernel
from yarpgpu.compute.memory.array import DeviceArray
from yarpgpu.compute.memory.textures import Texture
from yarpgpu.compute.program import Program

__all__ = ["DeviceArray", "IGPUDevice", "Kernel", "Program", "Texture"]
