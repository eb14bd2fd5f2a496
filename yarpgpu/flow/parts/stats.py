"""What a pipeline has done so far."""

from __future__ import annotations

import statistics
from collections import deque
from dataclasses import dataclass

_COLUMNS = [
    "stage",
    "frames",
    "per second",
    "latency ms",
    "device ms",
    "dropped",
    "bytes up",
    "bytes down",
    "allocations",
]


@dataclass(frozen=True)
class LinkStats:
    """The frames of one link. `sent` is the sum of the other counts, and at the end none is queued."""

    policy: str
    sent: int
    delivered: int
    dropped: int
    queued: int


@dataclass(frozen=True)
class StageStats:
    """The work of one component. Times are host seconds, and include any device work that it waits for."""

    frames: int
    """The frames processed or, for a source, sent."""
    rate: float
    """Frames a second, between the first frame and the last."""
    latency: float
    """The mean time from the source to the end of this component's `process`."""
    max_latency: float
    dropped: int
    """The frames dropped on this component's input links, or after faults."""
    faults: int
    """The frames dropped because a kernel failed."""
    uploaded: int
    """Bytes copied to the device."""
    downloaded: int
    allocations: int
    """Requests for device memory since the component's `start` returned. The rings do not count."""
    age: float = 0.0
    """The latency of the newest frame."""
    device_time: float | None = None
    """A frame's time in a program's or function's stage, by the device's clock: the median of the last five
    samples, which are a quarter of a second apart. None for other components, and before the first sample."""


@dataclass(frozen=True)
class Stats:
    """What `Pipeline.stats` returns. Printing it gives a table, and `stats[name]` one component's figures."""

    stages: dict[str, StageStats]
    """By the components' names."""
    links: dict[str, LinkStats]
    """By names such as "camera.out -> bw.in"."""

    def __getitem__(self, name: str) -> StageStats:
        return self.stages[name]

    def __str__(self) -> str:
        rows = [_COLUMNS]
        for name, stage in self.stages.items():
            device = "-" if stage.device_time is None else f"{stage.device_time * 1e3:,.3f}"
            times = f"{stage.rate:,.1f}", f"{stage.latency * 1e3:,.2f}", device
            counts = stage.dropped, stage.uploaded, stage.downloaded, stage.allocations
            rows.append([name, f"{stage.frames:,}", *times, *(f"{count:,}" for count in counts)])
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        return "\n".join(
            "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows
        )


class Tally:
    """The running sums behind `StageStats`."""

    __slots__ = (
        *("age", "device_times", "fault", "faults", "first"),
        *("frames", "last", "max_latency", "total_latency"),
    )

    def __init__(self) -> None:
        self.frames = self.faults = 0
        self.first = self.last = self.total_latency = self.max_latency = self.age = 0.0
        self.device_times: deque[float] = deque(maxlen=5)
        self.fault = ("", 0.0)
        """The last fault that dropped a frame, and its time."""

    def count(self, born: float, now: float) -> None:
        if not self.frames:
            self.first = now
        self.frames += 1
        self.last = now
        self.age = age = now - born
        self.total_latency += age
        if age > self.max_latency:
            self.max_latency = age

    def count_many(self, frames: int, oldest: float, newest: float, now: float) -> None:
        """For frames that were handled together. Their births are taken to be evenly spread."""
        self.count(oldest, now)
        self.frames += frames - 1
        self.age = now - newest
        self.total_latency += frames * (now - (oldest + newest) / 2) - (now - oldest)

    @property
    def device_time(self) -> float | None:
        return statistics.median(times) if (times := list(self.device_times)) else None

    @property
    def rate(self) -> float:
        return (self.frames - 1) / (self.last - self.first) if self.last > self.first else 0.0
