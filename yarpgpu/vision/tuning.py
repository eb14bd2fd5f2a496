"""How a kernel's pixels are dealt to threads, and what things cost, on a GPU and on a CPU.

None of it changes a result. The figures come from benchmarks/cpu_vision.py and gpu_vision.py.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from yarpgpu.vision.stages import Picture, Sink, Stage


class Tile(NamedTuple):
    """The pixels of one thread."""

    columns: int
    rows: int
    block: tuple[int, int]
    is_tuned: bool = True


class Machine(NamedTuple):
    """Costs are in instructions for one element."""

    name: str
    tiles: Callable[[Picture, Sequence[Stage], Sink, int, bool], Iterator[Tile]]
    """From the best down, for a source, stages, a sink, the flat frame's channels, and aligned rows."""
    has_words: bool
    launch: float
    byte: float
    gather: float
    counting_blocks: int
    narrow: float = 1
    """What is left of a narrow stage's cost."""
    runs_in_rows: bool = False
    """Threads run 32 at a time along a row of the grid, and not side by side."""


def _gpu_tiles(
    source: Picture, stages: Sequence[Stage], sink: Sink, spread: int, is_aligned: bool
) -> Iterator[Tile]:
    """A thread writes up to 16 bytes of a row. With more, each store of a warp has gaps, and is slower."""
    kinds, names = {stage.kind for stage in stages}, {stage.struct.name for stage in stages}
    result = stages[-1].result if stages else source
    unit = result.bpp // spread if sink.name == "Packed" else result.dtype.itemsize
    columns = 1 << max(16 // max(unit, source.dtype.itemsize), 1).bit_length() - 1
    if is_aligned and "sample" not in kinds:
        if "turn" in kinds:
            yield Tile(4, 4, (16, 8))
        elif "shrink" in kinds:
            yield Tile(4, 1, (32, 8))
        elif names & {"Across", "Down", "Median"}:
            is_light = unit <= 2 and "Median" not in names and max(stage.step for stage in stages) == 1
            is_tall = is_light and max(stage.radius for stage in stages) > 1
            yield Tile(8 if is_light else 4, 8 if is_tall else 4, (32, 4))
        elif sink.name == "Histogram":
            yield Tile(16 // source.dtype.itemsize, 4 if result.channels == 1 else 1, (32, 8))
        else:
            is_even = sink.name == "To420" or any(stage.is_even for stage in stages)
            yield Tile(columns, 2 if is_even or columns == 1 else 1, (32, 4) if is_even else (32, 8))
    yield Tile(1, 4 if sum(stage.kind in ("sample", "shrink") for stage in stages) < 2 else 2, (32, 8))
    yield Tile(1, 1, (32, 8), is_tuned=False)


def _cpu_tiles(
    source: Picture, stages: Sequence[Stage], sink: Sink, spread: int, is_aligned: bool
) -> Iterator[Tile]:
    """Neighbouring threads are the lanes of a vector, so they take neighbouring pixels."""
    kinds, names = {stage.kind for stage in stages}, {stage.struct.name for stage in stages}
    row, result = (1024 if sink.name == "Histogram" else 128, 1), stages[-1].result if stages else source
    if "turn" in kinds:
        yield Tile(1, 8 if result.bpp <= 2 else 4, (32, 16))
    elif not kinds & {"sample", "shrink"}:
        if sink.name == "To420" or any(stage.is_even for stage in stages):
            yield Tile(2, 2, row)
        elif any(stage.step > 1 for stage in stages):
            yield Tile(1, 4 if source.channels == 1 else 2, row)
        elif names & {"Down", "Median"} or (sink.name == "Histogram" and source.channels == 1):
            if "Down" in names and all(stage.is_narrow for stage in stages):
                yield Tile(1, 8, row)
            yield Tile(1, 4, row)
    elif "Resize" in names and "Remap" not in names:
        yield Tile(1, 4, row)
    yield Tile(1, 1, row)
    yield Tile(1, 1, row, is_tuned=False)


GPU = Machine("GPU", _gpu_tiles, has_words=True, launch=6e7, byte=7, gather=2, counting_blocks=528)
CPU = Machine(
    "CPU",
    _cpu_tiles,
    has_words=False,
    launch=2e6,
    byte=2,
    gather=12,
    counting_blocks=64,
    narrow=0.25,
    runs_in_rows=True,
)
