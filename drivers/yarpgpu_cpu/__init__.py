"""The cpu driver: runs CUDA kernels on the host, from their PTX. docs/cpu-driver.md explains how."""

from yarpgpu_cpu.driver import CpuDriver

__all__ = ["CpuDriver"]
