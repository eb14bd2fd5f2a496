"""The calls that one thread makes inside `with gpu.record()`, written down instead of run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, cast

from yarpgpu.contract import Argument, Call, Dim3, FullDriver, Span
from yarpgpu.errors import ArgumentError


class Launched(NamedTuple):
    entry: Callable[[], Any]
    """Gives the `Entry` as it is now, since a reload changes it."""
    shape: tuple[Dim3, Dim3, int]
    arguments: Sequence[Argument]
    inner: Mapping[int, Span]
    """The arrays in structs, by the offsets of their pointers among the parameters."""


class Recording:
    """Stands in for the driver in `Transfers`."""

    def __init__(self, *, copies_rows: bool) -> None:
        self._copies_rows = copies_rows
        self.steps: list[Call | Launched] = []
        self.leases: set[Any] = set()
        """The leases of all memory that the steps use."""

    def copy(self, destination: Span, source: Span) -> None:
        self.steps.append(Call("copy", (destination, source)))

    def copy_rows(self, destination: Span, source: Span, *rectangle: int) -> None:
        if self._copies_rows:
            self.steps.append(Call("copy_rows", (destination, source, *rectangle)))
        else:  # The contract's default needs only `copy`.
            FullDriver.copy_rows(cast(FullDriver, self), destination, source, *rectangle)

    def clear(self, span: Span) -> None:
        self.steps.append(Call("clear", (span,)))

    def _refuse_host_memory(self, *arguments: object) -> NoReturn:
        raise unrecordable("a copy to or from the host")

    upload = download = _refuse_host_memory


def unrecordable(what: str) -> ArgumentError:
    return ArgumentError(
        f"{what} cannot be recorded, since `record` runs nothing; inside it use only device arrays, "
        "and move this call before or after the `with`"
    )
