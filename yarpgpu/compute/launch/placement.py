"""Gives each array of a launch its memory on the device. The rules for arrays that overlap are here alone.

- One NumPy array that is passed twice is one buffer.
- Different NumPy arguments may overlap only if the kernel writes to neither. Device arguments always may.
- An input that overlaps an output is copied first, and so is one that the kernel uses as scratch space.
- Outputs may not overlap each other.
- A device array with gaps between its rows is packed first, and copied back if the kernel may write to it. It
  is one buffer if passed twice, and if written it may not overlap another argument.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from yarpgpu.base.hostmemory import Array, address_of, as_bytes, is_packed, native, overlap
from yarpgpu.compute.launch.arguments import HostArgument, PaddedArgument
from yarpgpu.compute.launch.plan import Output, Plan
from yarpgpu.compute.launch.structs import Struct, fields_of
from yarpgpu.compute.memory.array import DeviceArray, storage_of
from yarpgpu.compute.memory.textures import texels_of
from yarpgpu.compute.memory.transfers import Transfers
from yarpgpu.compute.memory.values import check_writable
from yarpgpu.contract import Argument, Span
from yarpgpu.errors import ArgumentError


def place(
    transfers: Transfers, checked: Sequence[Any], plan: Plan | None, *, are_new: bool
) -> list[Argument]:
    """`checked` has a value for each parameter, and then the inputs that a plan changes in place."""
    arguments = list(checked)
    outputs = [checked[port.parameter] for port in plan.outputs] if plan else []
    check_apart(outputs)
    targets = [] if are_new else outputs
    frames = {port.parameter for port in plan.ports} if plan else set()
    if PaddedArgument in map(type, checked):
        _place_padded(transfers, arguments)
    _place_arguments(transfers, arguments, frames, targets)
    if plan is None:
        return arguments
    if plan.streaming:
        transfers.allow_direct_access()
    for index, _, is_changed in plan.inputs:
        is_apart = not any(share_memory(checked[index], target) for target in targets)
        arguments[index] = _send(transfers, checked[index], copy=is_changed or not is_apart)
    for port in plan.outputs:
        source = None if port.source is None else arguments[port.source]
        arguments[port.parameter] = _receive(transfers, checked[port.parameter], port, source, is_new=are_new)
    return arguments[: len(plan.values)] + plan.trailing


def check_apart(outputs: Sequence[Array | DeviceArray]) -> None:
    if any(itertools.starmap(share_memory, itertools.combinations(outputs, 2))):
        raise ArgumentError(
            "out: the arrays overlap, so one result would overwrite another; pass separate ones"
        )


def _place_padded(transfers: Transfers, arguments: list[Any]) -> None:
    uses: dict[object, list[int]] = {}
    arrays: list[tuple[int, Any]] = []
    for index, argument in enumerate(arguments):
        if isinstance(argument, PaddedArgument):
            uses.setdefault(storage_of(argument.array).identity(), []).append(index)
        if isinstance(argument, PaddedArgument | HostArgument):
            arrays.append((index, argument.array))
        elif isinstance(argument, Struct):
            arrays += ((index, array) for array in fields_of(argument).pointers.values())
        elif isinstance(argument, DeviceArray | np.ndarray):
            arrays.append((index, argument))
    for same in uses.values():
        view, const, where = min((arguments[index] for index in same), key=lambda use: use.const)
        if not const and any(index not in same and share_memory(view, other) for index, other in arrays):
            raise ArgumentError(
                f"{where}: the view has gaps between its rows and overlaps another argument, and the kernel "
                "may write to it; pass the very same view twice, or a copy() of one"
            )
        span = storage_of(view).packed_copy(transfers)
        if not const:
            transfers.write_backs.append(partial(storage_of(view).fill, transfers, span))
        for index in same:
            arguments[index] = span


def _place_arguments(
    transfers: Transfers, arguments: list[Any], frames: set[int], targets: list[Any]
) -> None:
    uses: dict[object, list[int]] = {}
    for index, argument in enumerate(arguments):
        if isinstance(argument, HostArgument):
            uses.setdefault(_identity(argument.array), []).append(index)
        elif isinstance(argument, Struct):
            for array in fields_of(argument).pointers.values():
                storage_of(array).use(transfers)
            if transfers.recording:
                transfers.recording.leases.update(
                    texels_of(t)[0] for t in fields_of(argument).textures.values()
                )
            arguments[index] = fields_of(argument).record.tobytes()
        elif isinstance(argument, DeviceArray) and index not in frames:
            arguments[index] = storage_of(argument).use(transfers)
    # If an array is passed several times, a use that writes to it decides how it is copied.
    leaders = [
        max((arguments[index] for index in same), key=lambda use: (_is_written(use), not use.const))
        for same in uses.values()
    ]
    for leader in filter(_is_written, leaders):
        check_writable(leader.array, leader.place)
    for first, second in itertools.combinations(leaders, 2):
        if (_is_written(first) or _is_written(second)) and overlap(first.array, second.array):
            raise ArgumentError(
                f"{second.place}: the array overlaps that of {first.place}, and the kernel may write to one; "
                "pass the very same array twice, a copy, or slices of a device array"
            )
    for leader, same in zip(leaders, uses.values(), strict=True):
        span = _send_argument(
            transfers, leader, any(share_memory(leader.array, target) for target in targets)
        )
        for index in same:
            arguments[index] = span


def _send(transfers: Transfers, array: Array | DeviceArray, *, copy: bool) -> Span:
    if isinstance(array, np.ndarray):
        return transfers.private_copy(array) if copy else transfers.read_only(array)
    held = storage_of(array)
    return held.packed_copy(transfers) if copy or held.padded else held.use(transfers)


def _receive(transfers: Transfers, array: Any, port: Output, source: Span | None, *, is_new: bool) -> Span:
    if isinstance(array, DeviceArray):
        held, is_callers = storage_of(array), not is_new
        span = held.use(transfers)
        if held.padded:
            is_kept = port.start not in ("filled", "counted") and source is None
            span = held.packed_copy(transfers) if is_kept else transfers.scratch(held.nbytes)
            transfers.write_backs.append(partial(held.fill, transfers, span))
    elif port.start == "kept" and not is_new and source is None:
        span, is_callers = transfers.read_write(array), True
    else:
        span, is_callers = transfers.write_only(array)
    if source is not None:
        transfers.driver.copy(span, source)
    elif port.clears[is_callers and not is_new]:
        transfers.driver.clear(span)
    return span


def _send_argument(transfers: Transfers, argument: HostArgument, is_under_output: bool) -> Span:
    array = argument.array
    if argument.const:
        return _send(transfers, array, copy=is_under_output)
    if array.flags.writeable:
        return transfers.read_write(array)
    packed = np.asarray(array, native(array.dtype), order="C")
    span = transfers.private_copy(packed)
    transfers.afterwards(partial(_check_unchanged, packed, span, transfers, argument.place))
    return span


def share_memory(first: Array | DeviceArray, second: Array | DeviceArray) -> bool:
    if isinstance(first, DeviceArray):
        return storage_of(first).overlaps(storage_of(second) if isinstance(second, DeviceArray) else second)
    return storage_of(second).overlaps(first) if isinstance(second, DeviceArray) else overlap(first, second)


def _identity(array: Array) -> object:
    layout = array.nbytes if is_packed(array) else (array.shape, array.strides, array.dtype)
    return address_of(array), layout


def _is_written(argument: HostArgument) -> bool:
    return not argument.const and argument.array.flags.writeable


def _check_unchanged(before: Array, span: Span, transfers: Transfers, place: str) -> None:
    after = np.empty_like(before)
    transfers.download(after, span)
    if before.dtype.names:  # Copies of records leave out their padding.
        changed = any(before[name].tobytes() != after[name].tobytes() for name in before.dtype.names)
    else:
        changed = not np.array_equal(as_bytes(before), as_bytes(after))
    if changed:
        raise ArgumentError(f"{place}: the kernel wrote to a read-only array; pass a writable one")
