"""Takes the elements of adjacent pixels apart into vectors, and puts them together again.

The plain form is one wide access and one shuffle, which AArch64 has instructions for. AVX2 shuffles well
only within 16-byte *pieces* of a register, and LLVM often misses that for three channels of bytes. So there
each vector is made of pieces that lie apart in memory, such that no element has to leave its piece.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from yarpgpu_cpu.llvm import PTR, IrBuilder, IrType, IrValue, integer

_PIECE_BITS = 128


def load_columns(
    b: IrBuilder, pointer: IrValue, type_: IrType, count: int, *, backwards: bool
) -> Callable[[int], IrValue]:
    """Load `count` elements for each lane. Returns a function from an element's number to its vector."""
    order = range(type_.lanes)[:: -1 if backwards else 1]
    if _goes_by_pieces(b, type_, count):
        piece = type_.times(_PIECE_BITS // type_.bits)
        starts = range(0, type_.lanes // piece.lanes * count, count)[:: -1 if backwards else 1]
        rows = [
            b.join([b.load(piece, b.offset(pointer, 16 * (at + n))) for at in starts]) for n in range(count)
        ]
        columns = _unzip(b, rows)
        return lambda n: _within(b, columns[n], None, range(piece.lanes)[::-1]) if backwards else columns[n]
    if count in (2, 4) and count * type_.bits <= 32 and not backwards:
        # As shifts, these fold into the extension that usually follows.
        words = b.load(integer(count * type_.bits, type_.lanes), pointer)
        return lambda n: b.resize(b.op("lshr", words, n * type_.bits), type_.bits)
    whole = b.load(type_.times(type_.lanes * count), pointer)
    return lambda n: b.shuffle(whole, None, [lane * count + n for lane in order])


def call_for_column(
    b: IrBuilder, pointer: IrValue, type_: IrType, count: int, n: int, *, backwards: bool
) -> IrValue:
    """As `load_columns`, for one column, in a function that all such loads share. It compiles sooner."""
    name = f"column.{type_.mangled}.{n}.of.{count}" + ".backwards" * backwards
    if name not in b.declarations:
        own, at = b.another(), IrValue(PTR, "%at")
        b.define(name, own, [at], load_columns(own, at, type_, count, backwards=backwards)(n))
    return b.call(type_, name, pointer)


def zipped(b: IrBuilder, columns: list[IrValue], *, backwards: bool) -> IrValue:
    """One vector with each lane's elements side by side."""
    type_, count = columns[0].type, len(columns)
    order = range(type_.lanes)[:: -1 if backwards else 1]
    if not _goes_by_pieces(b, type_, count) or backwards:
        return b.shuffle(
            b.join(columns), None, [n * type_.lanes + lane for lane in order for n in range(count)]
        )
    size, rows = _PIECE_BITS // type_.bits, _zip(b, columns)
    return b.join([b.shuffle(row, None, range(at, at + size)) for at in order[::size] for row in rows])


def _goes_by_pieces(b: IrBuilder, type_: IrType, count: int) -> bool:
    fills_pieces = type_.bits == 8 and type_.lanes in (16, 32)
    return b.shuffles_in_pieces and fills_pieces and count in (3, 6, 8, 12)


def _within(b: IrBuilder, x: IrValue, y: IrValue | None, places: Sequence[int]) -> IrValue:
    """The same shuffle in each piece. `places` count through a piece of `x`, and then one of `y`."""
    size, lanes = len(places), x.type.lanes
    shuffled = b.shuffle(
        x, y, [at + place % size + place // size * lanes for at in range(0, lanes, size) for place in places]
    )
    # An empty statement hides each shuffle from the next. LLVM would take minutes to merge them, badly.
    return b.assign(x.type, f'call {x.type} asm "", "=x,0"({shuffled}) nounwind willreturn memory(none)')


def _blend(b: IrBuilder, vectors: list[IrValue], sources: list[int]) -> IrValue:
    """Each place of a piece from the vector that `sources` names for it."""
    result, size = vectors[0], len(sources)
    for n in range(1, len(vectors)):
        result = _within(
            b, result, vectors[n], [place + size * (source == n) for place, source in enumerate(sources)]
        )
    return result


def _unzip(b: IrBuilder, rows: list[IrValue]) -> list[IrValue]:
    """With an odd count, a column's elements have different places in their rows, so blends collect them."""
    count, size = len(rows), _PIECE_BITS // rows[0].type.bits
    if count == 1:
        return rows
    if count % 2 == 0:
        halves = list(zip(_unzip(b, rows[: count // 2]), _unzip(b, rows[count // 2 :]), strict=True))
        return [_within(b, x, y, range(odd, 2 * size, 2)) for odd in (0, 1) for x, y in halves]
    columns = []
    for n in range(count):
        rows_and_places = [divmod(at, size) for at in range(n, count * size, count)]
        sources = [row for row, _ in sorted(rows_and_places, key=lambda pair: pair[1])]
        columns.append(_within(b, _blend(b, rows, sources), None, [place for _, place in rows_and_places]))
    return columns


def _zip(b: IrBuilder, columns: list[IrValue]) -> list[IrValue]:
    """The inverse of `_unzip`."""
    count, size = len(columns), _PIECE_BITS // columns[0].type.bits
    if count == 1:
        return columns
    if count % 2 == 0:
        pairs = list(zip(columns[: count // 2], columns[count // 2 :], strict=True))
        turns = [at // 2 + at % 2 * size for at in range(2 * size)]
        return [
            row
            for half in (turns[:size], turns[size:])
            for row in _zip(b, [_within(b, x, y, half) for x, y in pairs])
        ]
    placed = [
        _within(b, column, None, sorted(range(size), key=lambda lane: (lane * count + n) % size))
        for n, column in enumerate(columns)
    ]
    return [
        _blend(b, placed, [(row * size + place) % count for place in range(size)]) for row in range(count)
    ]
