"""Lets a reader's caller choose the memory of new frames, so that a GPU can fetch them with no copy."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TypeAlias

import numpy as np

from yarpgpu.base.hostmemory import Array

Allocate: TypeAlias = Callable[[tuple[int, ...]], Array]

_allocate: ContextVar[Allocate | None] = ContextVar("allocate", default=None)


def new_frame(shape: tuple[int, ...]) -> Array:
    """Bytes with any contents."""
    allocate = _allocate.get()
    return allocate(shape) if allocate else np.empty(shape, np.uint8)


@contextlib.contextmanager
def frames_from(allocate: Allocate | None) -> Iterator[None]:
    outer = _allocate.set(allocate)
    try:
        yield
    finally:
        _allocate.reset(outer)
