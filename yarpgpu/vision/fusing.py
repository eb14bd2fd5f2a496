"""Cuts a row of stages into kernels where that is quickest, and gives each kernel its tile and its launch."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from yarpgpu.errors import ProgramError
from yarpgpu.vision.code import Columns, Slot, Struct, Writer
from yarpgpu.vision.stages import KitKernel, Picture, Sink, Stage, Store, Work, picture_of
from yarpgpu.vision.tuning import Machine, Tile

_MOST_STAGES = 12
_MOST_COPIES = 64
"""How often sampling may repeat the code of the first stage. More takes too long to compile."""


class Placing(NamedTuple):
    """How a frame lies in memory."""

    pitch: int = 0
    """The elements from one row to the next, or 0 if rows follow one another."""
    is_aligned: bool = True
    """It starts on a multiple of 16 bytes."""


class _Group(NamedTuple):
    """One kernel's work."""

    source: Picture
    placing: Placing
    stages: Sequence[Stage]
    sink: Sink
    is_sink_aligned: bool

    @property
    def result(self) -> Picture:
        return self.stages[-1].result if self.stages else self.source

    @property
    def spread(self) -> int:
        """The channels, if the frame is read as one wide channel."""
        is_flat = self.sink.name == "Packed" and all(stage.is_flat for stage in self.stages)
        return self.source.channels if is_flat else 1

    @property
    def pitch(self) -> int:
        return self.placing.pitch or self.source.width * self.source.channels

    @property
    def is_aligned(self) -> bool:
        return self.placing.is_aligned and self.pitch * self.source.dtype.itemsize % 16 == 0


class _Choice(NamedTuple):
    cost: float
    group: _Group
    tile: Tile
    margin: int


def kernels_for(
    work: Work,
    store: Store,
    placings: dict[int, Placing],
    machine: Machine,
    usable: Callable[[str], bool] | None,
) -> Iterator[KitKernel]:
    """`usable` tells which kernels can be had, where not all can. This adds slots to `work`."""
    stages, source = store.value.stages, picture_of(store.value.stored)
    best: dict[int, list[_Choice]] = {0: []}
    # Counting may be a kernel of its own, with no stages.
    last = max(len(stages) + (store.sink.name == "Histogram"), 1)
    for end in range(1, last + 1):
        is_last, ways = end == last, []
        sink = store.sink if is_last else Sink("Packed", stages[end - 1].result.layout)
        is_aligned = not is_last or placings.get(store.slot, Placing()).is_aligned
        for start in range(max(end - _MOST_STAGES, 0), end):
            own = stages[start - 1].result if start else source
            placing = Placing() if start else placings.get(store.value.slot, Placing())
            choice = _choose(_Group(own, placing, stages[start:end], sink, is_aligned), machine, usable)
            if choice and start in best:
                ways.append([*best[start], choice])
        if ways:
            best[end] = min(ways, key=lambda way: sum(choice.cost for choice in way))
    if not (way := best.get(last)):
        raise ProgramError(
            f"no precompiled kernel takes {source}; install a compiler, with `pip install 'yarpgpu[clang]'`"
        )
    slot = store.value.slot
    for choice in way:
        result = store.slot if choice is way[-1] else work.new(choice.group.sink.layout).slot
        yield _kernel(choice, machine, slot, result)
        slot = result


def _choose(group: _Group, machine: Machine, usable: Callable[[str], bool] | None) -> _Choice | None:
    for number, stage in enumerate(group.stages):
        if stage.kind == "pairs" and any(
            each.kind not in ("point", "pairs") for each in group.stages[:number]
        ):
            return None
    for tile in machine.tiles(group.source, group.stages, group.sink, group.spread, group.is_aligned):
        margin = _margin(group, tile)
        if margin is not None and tile.rows <= group.result.height:
            choice = _Choice(_cost(group, tile, machine), group, tile, margin)
            if choice.cost < math.inf and (not usable or usable(_kernel(choice, machine, 0, 0).text)):
                return choice
    return None


def _samples(stage: Stage, columns: int) -> bool:
    return stage.kind == "sample" or (stage.kind == "shrink" and columns == 1)


def _margin(group: _Group, tile: Tile) -> int | None:
    """How many columns on each side the tiles must leave. None if the stages cannot make such tiles."""
    columns, rows, runs = tile.columns, tile.rows, []
    for stage in reversed(group.stages):
        if _samples(stage, columns):
            if columns > 1:
                return None
            break
        run = stage.run(columns, rows)
        if not run:
            return None
        runs.append((stage, run))
        columns, rows = run, columns if stage.kind == "turn" else rows
    margin = 0
    for stage, run in reversed(runs):
        if margin and stage.kind not in ("point", "filter"):
            return None
        if margin or stage.radius:
            piece = min(run, 4)
            margin += math.ceil(stage.radius * group.spread / piece) * piece
            margin = math.ceil(margin / stage.step) + (stage.step > 1)
    return margin


def _cost(group: _Group, tile: Tile, machine: Machine) -> float:
    """In instructions for one element."""
    count: float = group.result.width * group.result.height
    columns, rows, copies, is_scattered = tile.columns, tile.rows, 1.0, False
    cost = machine.launch + machine.byte * group.sink.layout.nbytes
    for number, stage in enumerate(reversed(group.stages)):
        cost += count * stage.work * stage.result.channels * (machine.narrow if stage.is_narrow else 1)
        count *= stage.reads(columns, rows)
        copies *= stage.reads(columns, rows) if number < len(group.stages) - 1 else 1
        if _samples(stage, columns) or stage.kind == "turn":
            columns, rows, is_scattered = 1, 1, True
    source = group.source
    cost += count * (machine.gather * (2 + source.channels) if is_scattered else source.channels)
    cost += machine.byte * source.bpp * min(count, source.width * source.height)
    return math.inf if copies > _MOST_COPIES else cost * (1 if tile.is_tuned else 2)


def _kernel(choice: _Choice, machine: Machine, source: int, result: int) -> KitKernel:
    _, group, tile, margin = choice
    sink, spread, own = group.sink, group.spread, group.source
    writer, lines = Writer(tile.is_tuned, spread), []

    def declare(name: str, struct: Struct, picture: Picture, *before: str) -> None:
        size = [writer.value_of(each) for each in (Columns(picture.width), picture.height)]
        struct = struct._replace(arguments=(*(f"decltype({each})" for each in before), *struct.arguments))
        members = ", ".join([*size, *before, *map(writer.value_of, struct.members)])
        lines.append(f"{writer.type_of(struct)} {name}{{{members}}};")

    has_words = tile.is_tuned and machine.has_words
    image = (own.dtype, own.channels // spread, has_words and group.is_aligned)
    declare("s0", Struct("Image", image, (Slot(source, own.dtype), group.pitch)), own)
    for number, stage in enumerate(group.stages):
        declare(f"s{number + 1}", stage.struct, stage.result, f"s{number}")

    width, height = group.result.width * spread, group.result.height
    unit = sink.layout.dtype.itemsize * (group.result.channels // spread if sink.name == "Packed" else 1)
    has_words &= group.is_sink_aligned and width * unit % math.gcd(16, tile.columns * unit) == 0
    arguments = sink.layout.dtype, has_words, *sink.arguments
    declare("out", Struct(sink.name, arguments, (Slot(result, sink.layout.dtype, True),)), group.result)

    first = min(math.ceil(margin / tile.columns), width // tile.columns)
    end = max((width - margin) // tile.columns, first)
    has_edges = (end - first) * tile.columns < width
    in_rows = tile.is_tuned and machine.runs_in_rows
    flags = ", ".join(str(int(each)) for each in (*tile[:2], height % tile.rows == 0, has_edges, in_rows))
    lines.append(
        f"run<{flags}>(s{len(group.stages)}, out, {writer.value_of(first)}, {writer.value_of(end)});"
    )
    if in_rows:
        across = math.ceil((math.ceil(end / 32) + has_edges) * 32 / tile.block[0])
    else:
        across = math.ceil((end - first) / tile.block[0]) + has_edges
    down = math.ceil(height / tile.rows / tile.block[1])
    counts = sink.name == "Histogram"
    grid = across, min(down, math.ceil(machine.counting_blocks / across)) if counts else down
    note = " | ".join(dict.fromkeys(stage.owner for stage in group.stages)) or sink.name.lower()
    return KitKernel(
        writer.kernel(*lines), writer.values, grid, tile.block, note, "counted" if counts else "filled"
    )
