"""Writes frames to a video file, at their own timestamps."""

from __future__ import annotations

import contextlib
import io
import logging
import math
import os
import threading
from fractions import Fraction
from pathlib import Path
from typing import Any

import av

from yarpgpu.base.hostmemory import Array
from yarpgpu.base.pixels import PixelType
from yarpgpu.errors import Error, ImageError
from yarpgpu.media.files import WRITTEN_VIDEOS, Replacement, make_folder, refuse_overwrite, unfinished
from yarpgpu.media.video import Colour, Stamp, Track, ffmpeg
from yarpgpu.media.video.clock import Clock
from yarpgpu.media.video.pictures import FramePacker, has_alpha
from yarpgpu.media.video.sound import Sound

_log = logging.getLogger(__name__)

_CONTAINERS = {".m4v": "mp4", ".mkv": "matroska", ".ts": "mpegts"}
_FIXED_TICKS = {"matroska": 1000, "webm": 1000, "mpegts": 90000}
_ENCODERS = {"webm": "libvpx-vp9", "avi": "mpeg4"}
_ENCODER_OPTIONS = {
    "libx264": {"crf": "18", "preset": "veryfast"},
    "libx264rgb": {"crf": "18", "preset": "veryfast"},
    "libx265": {"crf": "20", "preset": "veryfast", "x265-params": "log-level=none:bframes=0"},
    "libvpx": {"crf": "10", "b": "50M", "auto-alt-ref": "0"},  # Hidden frames cannot have alpha.
    "libvpx-vp9": {"crf": "24", "cpu-used": "5", "row-mt": "1"},
    "mjpeg": {"qmin": "2", "qmax": "2"},
    "mpeg4": {"qmin": "2", "qmax": "2"},
}
# Each frame reaches the file whole and with all that a player needs, since no room may be left for an index.
_RECORDING_OPTIONS = {
    "flush_packets": "1",
    "movflags": "hybrid_fragmented+delay_moov",
    "frag_duration": "1",
    "cluster_size_limit": "1",
}
_START_SIZE = 256
_HDR_CURVES = (16, 18)  # PQ and HLG


class VideoWriter:
    """Writes a hidden file, which `finish` renames. Always call `close`. Failures are ImageErrors.

    Matroska and WebM round times to 1 ms, and MPEG-TS to 1/90,000 s. AVI starts at 0 and has one rate. Where
    a format cannot name the matrix (AVI, VP8), colours are converted to BT.601. A full disk loses the frames
    that the encoder still holds.
    """

    def __init__(
        self, path: Path, *, codec: str | None = None, crf: float | None = None, exact: bool = False
    ) -> None:
        """With `exact`, storing 16 bits or floats in fewer than 16 bits is an ImageError."""
        self._exact = exact
        self.is_recording = False
        """Set this before the first frame if the frames cannot be read again. `close` then keeps the file."""
        self.pixel: PixelType | None = None
        """Set this before the first frame if the frames are not gray, RGB or RGBA."""
        self._path = path
        self._kind = _CONTAINERS.get(path.suffix.lower(), path.suffix.lower()[1:])
        self._lock = threading.RLock()  # A process that has to end closes it from another thread.
        self._file: Replacement | None = None
        self._container: Any = None
        self._sound: Sound | None = None
        self._durations: dict[int, int] = {}
        self._last: Stamp | None = None
        self._moved = self._closed = False
        self._count = 0
        self._may_flush = False
        """Whether every packet that the encoder gave has been written, and it may give more."""
        self._whole_size: int | None = 0
        """A recording's size after its last whole frame. None once the file has been completed."""
        self._start = b""
        """A recording's first bytes. Some FFmpegs point them at an index that they then fail to write."""
        with self._explaining():
            if path.suffix.lower() not in WRITTEN_VIDEOS:
                raise ImageError(f"its suffix names no video format; use {', '.join(WRITTEN_VIDEOS)}")
            self._codec = _encoder(codec or _ENCODERS.get(self._kind, "libx264"))
            self._options = dict(_ENCODER_OPTIONS.get(self._codec.name, {}))
            if crf is not None:
                self._options["crf"] = f"{crf:g}"

    def write(self, array: Array, stamp: Stamp) -> None:
        with self._lock, self._explaining():
            if stamp.interlaced:
                raise ImageError(
                    "the input is interlaced, and would be shown as if it were not; deinterlace it "
                    "(--deinterlace), or write its frames to a folder"
                )
            if self._last is None:
                self._open(array, stamp)
            frame = self._pack(array)
            self._last = stamp
            time, tick = stamp.time + self._shift, self._tick
            duration = max(1, round(stamp.duration / tick))
            placed = self._clock.place(math.floor(time / tick + Fraction(1, 2)) * tick, duration * tick)
            if abs(placed - time) > Fraction(1, 1000) and not self._moved:
                self._moved = True
                _log.warning("%s cannot hold the timestamp %.4f s exactly; .mp4 can", self._path, time)
            frame.pts, frame.time_base = int(placed / tick), tick
            self._durations[frame.pts] = duration
            self._encode(frame)

    def finish(self) -> None:
        with self._lock, self._explaining():
            if (last := self._last) is None or self._file is None:
                raise ImageError("there is no frame to write; check the input")
            self._flush(last)
            self._end_file()
            # A full disk may show only now, and after a power cut the name must not lead to half a file.
            with self._file.partial.open("r+b") as file:  # Windows syncs only what is open for writing.
                os.fsync(file.fileno())
            self._file.commit()
            self._file = None

    def close(self, error: BaseException | None = None) -> None:
        """Delete an unfinished video, but keep a recording, and add its path to the message of `error`."""
        with self._lock:
            file, self._file = self._file, None
            kept = self._salvage(file.partial) if file and self.is_recording and self._container else 0
            with contextlib.suppress(av.FFmpegError, OSError):
                self._end_file()
            if self._sound:
                self._sound.close()
            if file and kept:
                frames = "first frame is" if kept == 1 else f"first {kept} frames are"
                where = f"the recording's {frames} kept in {file.keep_beside()}"
                if isinstance(error, Error):
                    error.args = (f"{error} ({where})",)
                else:
                    _log.warning("%s", where)
            elif file:
                file.discard()
            unfinished.pop(self.close, None)

    def _salvage(self, partial: Path) -> int:
        """Leave a playable file, and return how many frames it has."""
        with contextlib.suppress(av.FFmpegError, OSError):
            if self._may_flush and self._last:
                self._flush(self._last)
        with contextlib.suppress(av.FFmpegError, OSError):
            self._end_file()
        if self._whole_size is None:
            return self._count
        try:
            with partial.open("r+b") as raw:
                raw.truncate(self._whole_size)
                raw.write(self._start)
            with ffmpeg.open_file(partial) as file:
                return sum(packet.stream.type == "video" for packet in ffmpeg.packets(file))
        except (av.FFmpegError, OSError):
            return max(self._count - 1, 0)  # A muxer holds the last one back.

    def _flush(self, last: Stamp) -> None:
        self._encode(None)
        if self._sound:
            is_whole = last.time == last.track.last_time  # Then sound may outlast the frames.
            self._sound.write_until(None if is_whole else last.time + last.duration + self._shift)
            self._sound.finish()

    def _end_file(self) -> None:
        if self._container and not self._closed:
            self._closed = True
            self._container.close()
            self._whole_size = None

    def _explaining(self) -> contextlib.AbstractContextManager[None]:
        return ffmpeg.explaining(f"cannot write {self._path}", "check the codec and its options")

    def _open(self, array: Array, first: Stamp) -> None:
        track, kind = first.track, self._kind
        refuse_overwrite(self._path, track.sources)
        # AVI has a rate and no timestamps. MPEG-4 Part 2 has 16 bits for its ticks.
        ticks = _FIXED_TICKS.get(kind, track.ticks)
        ticks = 60000 if self._codec.name == "mpeg4" and ticks > 65535 else ticks
        self._tick = 1 / track.rate if kind == "avi" else Fraction(1, ticks)
        self._clock = Clock(self._tick)
        self._choose_coding(array, track)
        self._shift = -first.time if first.time < 0 or kind == "avi" else Fraction(0)
        if self._shift:
            _log.warning("%s cannot start at %.3f s, and starts at 0", self._path, first.time)
        if track.extras:
            _log.warning("%s leaves out the input's %s", self._path, ", ".join(track.extras))

        make_folder(self._path.parent)
        self._file = Replacement(self._path)
        unfinished[self.close] = None
        options = {
            # Otherwise the lead-in of the sound, which lies before 0, pushes every frame back.
            "avoid_negative_ts": "disabled",
            "mpegts_copyts": "1",
            # MP4 gives the start in these units, which are milliseconds by default.
            "movie_timescale": str(ticks * math.ceil(1000 / ticks)),
            **(_RECORDING_OPTIONS if self.is_recording else {}),
        }
        self._container = av.open(ffmpeg.url(self._file.partial), "w", format=kind, container_options=options)
        self._stream = self._add_stream(self._container, track)
        if source := track.file or first.sound:
            self._sound = Sound(source, self._container, self._shift, self.is_recording)
        self._container.start_encoding()

    def _choose_coding(self, array: Array, track: Track) -> None:
        """Encode a trial frame, since FFmpeg silently drops what a codec or a container cannot hold."""
        name = f"{self._codec.name} in {self._path.suffix}"
        self._pack = FramePacker(array, self._codec, track, self.pixel)
        if self._exact and array.dtype.itemsize > 1 and self._pack.bits < 16:
            raise ImageError(
                f"{name} would cut the {array.dtype} result to {self._pack.bits} bits; write .mkv with the "
                "codec ffv1, or allow the loss with --convert (`convert` in a pipeline file)"
            )
        frame, aspect = self._trial(track)
        if not self._pack.is_read_right(frame):
            self._pack.colour = self._pack.colour._replace(colorspace=Colour().colorspace, color_range=1)
        self._pack.keeps_alpha &= has_alpha(frame)
        if track.colour.color_trc in _HDR_CURVES and frame.color_trc != track.colour.color_trc:
            raise ImageError(f"{name} cannot say that its colours are HDR; write .mp4 or .mkv")
        if (wanted := self._aspect(track)) and abs((aspect or 1) / wanted - 1) > 0.005:
            width, height = self._pack.size
            raise ImageError(
                f"{name} would lose the {wanted.numerator}:{wanted.denominator} shape of its pixels; write "
                f".mp4, or make them square with resize --size {round(width * wanted)}x{height}"
            )

    def _trial(self, track: Track) -> tuple[Any, Fraction | None]:
        """Write a test card into memory. Return it as it is read back, and its aspect."""
        memory = io.BytesIO()
        with av.open(memory, "w", format=self._kind) as container:
            stream = self._add_stream(container, track)
            card = self._pack.test_card()
            card.pts, card.time_base = 0, self._tick
            container.mux(stream.encode(card) + stream.encode(None))
        memory.seek(0)
        with contextlib.suppress(av.FFmpegError), av.open(memory, format=self._kind) as container:
            for stream in (stream for stream in container.streams.video if stream.codec_context):
                decoder = ffmpeg.decoder_of(stream)
                for packet in (*ffmpeg.packets(container), None):
                    for frame in decoder.decode(packet):
                        if self._pack.shows_the_card(frame):
                            return frame, stream.sample_aspect_ratio
        raise ImageError(
            f"{self._path.suffix} does not support {self._codec.name}, and the video would not play right; "
            "write .mkv, or leave the codec out"
        )

    def _aspect(self, track: Track) -> Fraction | None:
        """The pixels' aspect ratio, or None if a program has changed the frame's proportions."""
        width, height = self._pack.size
        is_alike = track.pixel_aspect and abs(track.shape[0] * width / track.shape[1] - height) < 1
        return track.pixel_aspect if is_alike else None

    def _add_stream(self, container: Any, track: Track) -> Any:
        width, height = self._pack.size
        stream = container.add_stream(self._codec.name, track.rate, self._options)
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = width, height, self._pack.format.name
        encoder.time_base = stream.time_base = self._tick
        encoder.thread_type = "AUTO"
        # With reordered frames at a variable rate, MP4 gets a wrong length and MPEG-TS a wrong start.
        encoder.max_b_frames = 0
        for name, value in self._pack.colour._asdict().items():
            setattr(encoder, name, value)
        if aspect := self._aspect(track):
            encoder.sample_aspect_ratio = aspect
        try:
            encoder.open()
        except av.FFmpegError as error:
            raise ImageError(
                f"{self._codec.name} does not start for {width}x{height} frames ({error.strerror}); "
                "choose another size, codec or crf"
            ) from error
        if "crf" in encoder.options:  # FFmpeg hands back the options that it did not use.
            raise ImageError(f"{self._codec.name} has no crf; leave it out")
        return stream

    def _encode(self, frame: Any) -> None:
        """None flushes the encoder."""
        self._may_flush = False
        for packet in self._stream.encode(frame):
            packet.duration = self._durations.pop(packet.pts, 0)
            if self._sound:
                self._sound.write_until(packet.pts * packet.time_base)
            self._container.mux(packet)
            self._count += 1
            if self.is_recording and self._file:
                self._whole_size = self._file.partial.stat().st_size
                if len(self._start) < _START_SIZE:
                    with self._file.partial.open("rb") as file:
                        self._start = file.read(_START_SIZE)
        self._may_flush = frame is not None


def _encoder(name: str) -> Any:
    with contextlib.suppress(ValueError):
        if (codec := av.Codec(name, "w")).type == "video":
            return codec
    raise ImageError(f"PyAV has no video encoder {name!r}; use one such as libx264, libx265 or ffv1")
