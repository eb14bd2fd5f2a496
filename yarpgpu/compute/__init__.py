"""The device that users hold: arrays, argument checks, launches and `execute`, over any driver."""

from yarpgpu.compute.array import DeviceArray
from yarpgpu.compute.device import GPUDevice
from yarpgpu.compute.kernel import Kernel
from yarpgpu.compute.program import Program

__all__ = ["DeviceArray", "GPUDevice", "Kernel", "Program"]
