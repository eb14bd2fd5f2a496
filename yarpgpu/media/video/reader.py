"""Frames and their timestamps, from a video file, a pipe or a camera."""

from __future__ import annotations

import contextlib
import logging
import math
from collections.abc import Callable, Generator
from fractions import Fraction
from pathlib import Path
from typing import Any, TypeAlias

import av

from yarpgpu.base.hostmemory import Array
from yarpgpu.base.pixels import PixelType
from yarpgpu.errors import ImageError
from yarpgpu.media.files import identity, is_camera, is_live
from yarpgpu.media.images import pixel_type
from yarpgpu.media.images.encodings import Coding
from yarpgpu.media.video import DEFAULT_RATE, Camera, Stamp, Track, damage, ffmpeg, fields, live
from yarpgpu.media.video.clock import Clock
from yarpgpu.media.video.livesound import Listener
from yarpgpu.media.video.pictures import Unpacker, colour_of, has_alpha

_log = logging.getLogger(__name__)

Frames: TypeAlias = Generator[tuple[Array, Stamp], None, None]


def read_video(
    path: Path, type: str, *, stopped: Callable[[], bool], on_error: Callable[[ImageError], None], **how: Any
) -> Frames:
    """Yield upright arrays of one size, or raise ImageError. `how` holds the keywords of `_Reader`.

    A live source cannot be read again, so its damaged frames are skipped, and a failure after the first frame
    goes to `on_error` and ends it in good order. It also ends once `stopped()` is true.
    """
    frames = _Reader(path, type, **how).frames()
    if not is_live(path):
        yield from frames
        return
    began = False
    try:
        with contextlib.closing(live.until(stopped, frames)) as pictures:
            for picture in pictures:
                began = True
                yield picture
    except ImageError as error:
        if not began:
            raise
        on_error(error)


def first_frame(path: Path) -> tuple[PixelType, Coding]:
    """The gray, RGB or RGBA type that holds a file's frames whole, and the coding of its YUV."""
    with ffmpeg.explaining(f"cannot read {path}", "check the file"), ffmpeg.open_file(path) as container:
        for frame in container.decode(_video_stream(container)):
            parts, name = frame.format.components, frame.format.name
            kind = "rgba" if has_alpha(frame) else "mono" if len(parts) == 1 else "rgb"
            depth = "_float" if "grayf" in name else "16" if parts[0].bits > 8 else ""
            return pixel_type(kind + depth), colour_of(frame).coding
    raise ImageError(f"{path} holds no frame that can be decoded; check what wrote it")


class _Reader:
    def __init__(
        self, path: Path, type: str, skip_damaged: bool, deinterlace: bool, exact: bool, camera: Camera
    ) -> None:
        self._path, self._pixel, self._camera = path, pixel_type(type), camera
        self._skip_damaged, self._deinterlace, self._exact = skip_damaged or is_live(path), deinterlace, exact
        self._is_camera = is_camera(path)
        self._count = 0
        self._time = Fraction(0)
        self._warnings: set[str] = set()

    def frames(self) -> Frames:
        remedy = "it is no video, or is cut off or damaged, so copy it again"
        if self._is_camera:
            remedy = "check that it is a camera, is plugged in and free, and has this size, rate and format"
        with ffmpeg.explaining(f"cannot read {self._path}", remedy):
            if self._is_camera:
                container = ffmpeg.open_camera(self._path, self._camera)
            else:
                container = ffmpeg.open_file(self._path)
            with container:
                yield from self._decode(container, _video_stream(container))

    def _decode(self, container: Any, stream: Any) -> Frames:
        track = self._track(container, stream)
        tick = Fraction(1, track.ticks)
        clock = Clock(tick)
        usual_duration = round(1 / track.rate / tick) * tick
        heard = [each for each in container.streams.audio if each.codec_context and not track.file]
        listener = Listener(heard) if heard else None
        # AVI holds no presentation times, and those that FFmpeg guesses are in the order of decoding.
        timed = (
            (frame, frame.dts if container.format.name == "avi" else frame.pts, frame.duration)
            for frame in damage.decode(container, stream, self._damaged, listener)
        )
        for frame, pts, ticks in fields.deinterlaced(timed) if self._deinterlace else timed:
            duration = ticks * stream.time_base if ticks > 0 else usual_duration
            time = clock.place(None if pts is None else pts * stream.time_base, duration)
            if not self._count:
                unpack = Unpacker(frame, self._pixel, self._exact)
                # A camera counts from when the computer started, which would put hours of nothing in front.
                origin = time if self._is_camera else 0
                track.colour = colour_of(frame)
                track.yuv = track.colour if self._pixel.is_yuv else track.yuv
                if aspect := stream.sample_aspect_ratio:
                    track.pixel_aspect = 1 / aspect if unpack.transposes else aspect
            self._count, self._time = self._count + 1, time - origin
            if clock.mended:
                self._warn("timestamps repeat or go back", "they are moved forward")
            if (frame.width, frame.height) != unpack.size:
                self._warn("the size changes", "frames are scaled to the size of the first")
            array = unpack(frame)
            track.shape = self._pixel.size(array.shape)[::-1]
            sound = listener and listener.mark()
            yield array, Stamp(self._time, duration, track, None, frame.interlaced_frame, sound)
        if not self._count:
            raise ImageError("it holds no frame that can be decoded; check what wrote it")
        track.last_time = self._time

    def _track(self, container: Any, stream: Any) -> Track:
        rate = Fraction(stream.guessed_rate or stream.average_rate or DEFAULT_RATE)
        length = stream.frames or math.ceil((container.duration or 0) / av.time_base * rate)
        track = Track(rate, stream.time_base.denominator, sources={identity(self._path): self._path})
        if not is_live(self._path):
            track.file, track.length = self._path, length or None
        kept = ("audio", "subtitle") if track.file else ("audio",)
        others = (each for each in container.streams if each.type not in kept and each is not stream)
        extras = [f"{each.type} stream {each.index}" for each in others]
        track.extras = tuple(["chapters"] * bool(container.chapters()) + extras)
        return track

    def _damaged(self, problem: str) -> None:
        if not self._skip_damaged:
            raise ImageError(
                f"{problem}, {self._place()}; copy it again, or skip what is damaged (--skip-damaged)"
            )
        if self._is_camera and problem.startswith("the rest"):
            raise ImageError(f"{problem}, {self._place()}; check that the camera is still plugged in")
        self._warn(problem, "going on with what can be decoded")

    def _warn(self, problem: str, consequence: str) -> None:
        if problem not in self._warnings:
            self._warnings.add(problem)
            _log.warning("%s: %s, first %s; %s", self._path, problem, self._place(), consequence)

    def _place(self) -> str:
        return f"near frame {self._count} ({float(self._time):.2f} s)"


def _video_stream(container: Any) -> Any:
    """The first that is not a cover picture."""
    for stream in container.streams.video:
        if not stream.disposition & av.stream.Disposition.attached_pic:
            if stream.codec_context is None:
                raise ImageError("PyAV has no decoder for its video; convert it to H.264")
            return stream
    raise ImageError("it holds no video; check the name")
