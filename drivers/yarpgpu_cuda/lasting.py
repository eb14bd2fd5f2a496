"""Memory that frees itself, on any thread, whether or not its device is still open."""

from __future__ import annotations

import logging
import weakref
from collections.abc import Callable
from typing import Any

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
        weakref.finalize(self, _free, binding, binding.free_host, memory).atexit = False


class Lent:
    """Takes over device memory that another library may hold for longer than the device is open."""

    def __init__(self, binding: Binding, memory: Memory) -> None:
        weakref.finalize(self, _free, binding, binding.free, memory).atexit = False


def _free(binding: Binding, free: Callable[[Any], None], memory: Memory) -> None:
    try:
        binding.push()
        try:
            free(memory.owner)
        finally:
            binding.pop()
    except binding.error as error:
        _log.info("memory was not freed: %s", error)
