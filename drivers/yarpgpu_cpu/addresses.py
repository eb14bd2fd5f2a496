"""The addresses that kernels see. None is a host address, so every access has to pass a bounds check.

    0 .. 2^32     windows of 2 MiB: 0 the parameters, odd ones shared variables, even ones local frames
    2^36 ..       functions
    2^40 ..       slots of 1 TiB, one for each buffer, module variable and `malloc` block

An address means the same in every state space, which makes `cvta` a move. An object starts well inside
its window or slot, so an overrun in either direction still names it, and at a different depth in each, so
that no round offset leads from one object into the next.
"""

WINDOW_SHIFT = 21
WINDOW_COUNT = 1 << 32 - WINDOW_SHIFT
MAX_WINDOW_BYTES = 512 << 10

FUNCTIONS = 1 << 36

SLOT_SHIFT = 40
SLOT_COUNT = 1 << 20
CONSTANT_FLAG = 1 << 60
"""Set in the address of a `__constant__` variable."""

_GOLDEN = 0x9E3779B1


def window_start(index: int) -> int:
    return (index << WINDOW_SHIFT) + (256 + index * _GOLDEN % 1021 << 10)


def slot_start(slot: int) -> int:
    return (slot << SLOT_SHIFT) + (1 << 37) + (slot * _GOLDEN % (1 << 29) << 8)


def slot_of(address: int) -> int:
    return address >> SLOT_SHIFT & SLOT_COUNT - 1


def function_address(index: int) -> int:
    return FUNCTIONS + 16 * index
