"""Runs a chain on a sequence of frames. Decoding, the device and encoding work at the same time."""

from __future__ import annotations

import collections
import contextlib
import itertools
import logging
import math
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import yarpgpu
from yarpgpu.base.hostmemory import Array
from yarpgpu.cli.common.recipe import Recipe
from yarpgpu.cli.common.report import Failures, progress
from yarpgpu.cli.common.signals import Signals
from yarpgpu.cli.runs.inputs import InputReader, readers_for
from yarpgpu.cli.runs.jobs import Choices, Clip
from yarpgpu.cli.runs.stills import to_store
from yarpgpu.compute.image.frames import several
from yarpgpu.errors import ArgumentError, ImageError
from yarpgpu.media import files, sequences
from yarpgpu.media.folders import FrameWriter
from yarpgpu.media.images import Keep, holds_depth
from yarpgpu.media.images.encodings import USUAL, plain
from yarpgpu.media.video import Camera, Stamp

_log = logging.getLogger(__name__)

StampedInputs: TypeAlias = Generator[tuple[tuple[Array, ...], Stamp], None, None]


def run_clip(
    gpu: yarpgpu.IGPUDevice,
    recipe: Recipe,
    clip: Clip,
    choices: Choices,
    failures: Failures,
    signals: Signals,
) -> int:
    """Return how many frames were written."""
    stop = threading.Event()
    is_live = not clip.groups and any(map(files.is_live, clip.inputs))
    inputs = sequences.limited(_read(recipe, clip, choices, stop, failures), choices.frames, choices.seconds)
    stamps: collections.deque[Stamp] = collections.deque()

    def feed(first: Sequence[tuple[tuple[Array, ...], Stamp]]) -> Iterator[Any]:
        with contextlib.closing(inputs):
            for arrays, stamp in itertools.chain(first, inputs):
                stamps.append(stamp)
                yield arrays if len(arrays) > 1 else arrays[0]

    count = 0
    with contextlib.ExitStack() as stack:
        outputs = [
            _open_output(recipe, number, each, choices, is_live, stack)
            for number, each in enumerate((clip, *clip.others))
        ]
        stack.enter_context(signals.winding_down(stop.set if is_live else None))
        bar = stack.enter_context(progress("frame", choices.frames, clip.output.name))
        # Only a video's first frame says what its YUV means.
        first = list(itertools.islice(inputs, 1)) if recipe.takes_yuv else []
        recipe.follow(first[0][1].track.yuv.coding if first else USUAL, clip.inputs[0])
        results = gpu.stream(recipe.on_device if recipe.for_each else recipe.program, feed(first))
        stack.enter_context(contextlib.closing(results))
        stack.callback(stop.set)
        for result in results:
            stamp = stamps.popleft()
            if not count:
                bar.total = _expected(stamp, choices, consecutive=recipe.input_count > len(clip.inputs))
            for (write, _), array in zip(outputs, several(result), strict=True):
                write(array, stamp)
            count += 1
            bar.update()
            signals.advance()
        if not count:
            wanted = "two" if recipe.input_count == 2 else recipe.input_count
            needs = f"; {recipe.name} needs {wanted}" if recipe.input_count > len(clip.inputs) else ""
            raise ImageError(f"{clip.output} was not written, for lack of frames{needs}")
        for _, finish in outputs:
            finish()
    return count


def _expected(first: Stamp, choices: Choices, consecutive: bool) -> int | None:
    length = first.track.length and first.track.length - consecutive
    timed = math.ceil((choices.seconds or 0) * first.track.rate)
    return min(filter(None, (length, timed, choices.frames)), default=None)


def _open_output(
    recipe: Recipe, number: int, clip: Clip, choices: Choices, is_live: bool, stack: contextlib.ExitStack
) -> tuple[Callable[[Array, Stamp], None], Callable[[], None]]:
    """Return a function that writes a frame, and one that completes the output."""
    if clip.makes_video:
        from yarpgpu.media.video.writer import VideoWriter

        writer = VideoWriter(clip.output, codec=choices.codec, crf=choices.crf, exact=not choices.convert)
        writer.is_recording = is_live
        stack.push(lambda kind, error, trace: writer.close(error))

        def encode(array: Array, stamp: Stamp) -> None:
            pixel = recipe.result_type((array.shape, array.dtype), number)
            writer.pixel = pixel if pixel and plain(pixel) != pixel else None
            if pixel and pixel.is_yuv and stamp.track.yuv.coding != recipe.coding:
                matrix, is_full = recipe.coding
                stamp.track.yuv = stamp.track.colour._replace(
                    colorspace=1 if matrix == "bt709" else 6, color_range=1 + is_full
                )
            writer.write(array, stamp)

        return encode, writer.finish
    if clip.frame_suffix:
        folder = FrameWriter(
            clip.output,
            clip.frame_suffix,
            skip_existing=choices.skip_existing,
            threads=choices.threads,
        )
        stack.callback(folder.close)
        numbers = itertools.count()

        def write(array: Array, stamp: Stamp) -> None:
            array = to_store(recipe, array, clip.output / f"*{clip.frame_suffix}", number)
            folder.write(array, next(numbers), stamp.stem, stamp.track.sources)

        return write, folder.finish
    files.make_folder(clip.output.parent)
    if not files.is_raw(clip.output):
        return (
            lambda array, stamp: yarpgpu.write_image(
                clip.output, to_store(recipe, array, clip.output, number)
            ),
            lambda: None,
        )
    file = stack.enter_context(stack.enter_context(files.replacing(clip.output)).open("wb"))

    def append(array: Array, stamp: Stamp) -> None:
        file.write(to_store(recipe, array, clip.output, number).tobytes())

    return append, file.flush


def _read(
    recipe: Recipe, clip: Clip, choices: Choices, stop: threading.Event, failures: Failures
) -> StampedInputs:
    readers = readers_for(recipe, choices.raw)
    is_deep = clip.makes_video or holds_depth(clip.frame_suffix or clip.output.suffix)
    keep = Keep(alpha=not choices.convert, depth=is_deep and not choices.convert)
    if clip.groups:
        yield from sequences.read_images(
            clip.groups,
            recipe.input_types[0][0],
            choices.fps,
            failures,
            choices.threads,
            lambda image: recipe.results_for(image.shape, image.dtype)[0][0],
            keep,
            openers=readers,
        )
        return
    from yarpgpu.media.video.reader import read_video

    with contextlib.ExitStack() as stack:

        def frames_of(path: Path, reader: InputReader) -> Iterator[tuple[Array, Any]]:
            if len(clip.inputs) > 1 and not files.is_video(path):
                still = reader(path, keep)
                if still.first.total == 1:
                    return itertools.repeat((still.first.pixels, None))
                return ((picture.pixels, None) for picture in still)
            frames = read_video(
                path,
                reader.type_for(path),
                stopped=stop.is_set,
                on_error=failures,
                skip_damaged=choices.skip_damaged,
                deinterlace=choices.deinterlace,
                exact=not choices.convert,
                camera=Camera(choices.camera_size, choices.fps, choices.camera_format),
            )
            return stack.enter_context(contextlib.closing(frames))

        sources = list(map(frames_of, clip.inputs, readers))
        if len(sources) > 1:
            yield from _side_by_side(clip, sources, recipe.takes_sequence)
            return
        recent: collections.deque[Array] = collections.deque(maxlen=recipe.input_count)
        for array, stamp in sources[0]:
            recent.append(array)
            if len(recent) == recipe.input_count:
                yield tuple(recent), stamp


def _side_by_side(clip: Clip, sources: list[Iterator[tuple[Array, Any]]], are_alike: bool) -> StampedInputs:
    """Match the frames of several inputs. The times and the sound come from the last that is a video."""
    for frames in itertools.zip_longest(*sources):
        if any(frame is None for frame in frames):
            for path, source, frame in zip(clip.inputs, sources, frames, strict=True):
                if frame and not files.is_live(path) and not isinstance(source, itertools.repeat):
                    _log.warning("%s is the longer input, and its end is left out", path)
            return
        arrays, stamps = tuple(array for array, _ in frames), [stamp for _, stamp in frames if stamp]
        if are_alike and len({array.shape for array in arrays}) > 1:
            sizes = (f"{array.shape[1]}x{array.shape[0]}" for array in arrays)
            raise ArgumentError(f"the inputs' sizes are {' and '.join(sizes)}; resize one first")
        stamps[-1].track.yuv = stamps[0].track.yuv
        yield arrays, stamps[-1]._replace(interlaced=any(stamp.interlaced for stamp in stamps))
