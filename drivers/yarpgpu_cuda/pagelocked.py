"""Page-locked host memory that frees itself, on any thread, whether or not its device is still open."""

from __future__ import annotations

import logging
import weakref

from yarpgpu_cuda.binding import Binding, Memory

_log = logging.getLogger(__name__)


class PageLocked:
    """The base of a NumPy array: pass it to `np.asarray`. Making one needs the context to be current."""

    def __init__(self, binding: Binding, nbytes: int) -> None:
        self.address, memory = binding.allocate_host(nbytes)
        self.mapped = Memory(memory.address)
        """The same bytes, as kernels address them."""
        self.__array_interface__ = {
            "version": 3,
            "shape": (nbytes,),
            "typestr": "|u1",
            "data": (self.address, False),
        }
        # Not at exit: other exit handlers may still read the array.
        weakref.finalize(self, _free, binding, memory).atexit = False


def _free(binding: Binding, memory: Memory) -> None:
    try:
        binding.push()
        try:
            binding.free_host(memory.owner)
        finally:
            binding.pop()
    except binding.error as error:
        _log.info("page-locked memory was not freed: %s", error)
