"""`(device cuda)`: NVIDIA GPUs, through cuda-bindings or PyCUDA. See docs/cuda-driver.md."""

from yarpgpu_cuda.driver import CudaDriver

__all__ = ["CudaDriver"]
