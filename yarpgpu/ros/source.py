"""A bag's image topic, as a pipeline's source."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Callable, Generator
from fractions import Fraction
from typing import Any

from yarpgpu.base.hostmemory import Array
from yarpgpu.base.pixels import pixel_type
from yarpgpu.errors import ArgumentError, ImageError
from yarpgpu.flow.stages.component import node_of
from yarpgpu.flow.stages.recordings import Recording
from yarpgpu.media.images import Keep, encodings, recode
from yarpgpu.media.images.failures import reading
from yarpgpu.media.video import DEFAULT_RATE
from yarpgpu.ros import messages
from yarpgpu.ros.messages import COMPRESSED, IMAGE, INFO, SECOND, BagStamp
from yarpgpu.ros.reading import Bag, parsed
from yarpgpu.ros.scanning import Channel, Record
from yarpgpu.vision.calibration import Calibration

_log = logging.getLogger(__name__)

_TRIES = 10
"""A topic is refused if this many of its first messages are all unreadable."""


class BagSource(Recording[BagStamp]):
    """Sends an Image or CompressedImage topic of a ROS 1 .bag, a ROS 2 folder, or a .mcap or .db3 file.

    Frames have the bag's own encoding, or are converted to a pixel `type`. A frame's `timestamp` is its
    header's stamp, and its `meta` is a BagStamp. `info` names the CameraInfo topic, if that is not the
    `camera_info` beside `topic`. `frames`, `seconds`, `loop`, `speed` and `exact` are as in VideoSource.

    It reads the first frame at once, and raises ImageError or ArgumentError. Later, a message that is
    unreadable or unlike the first leaves a gap in the sequence numbers, and damage ends the source. Each is
    an ImageError for `on_error`. Without that, the pipeline raises the first once all frames have arrived.
    """

    topic: str
    type: str
    """The frames' pixel type."""
    size: tuple[int, int]
    """The frames' width and height."""
    rate: float
    """The topic's mean frames a second."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        topic: str | None = None,
        type: str | None = None,
        *,
        info: str | None = None,
        frames: int | None = None,
        seconds: float | None = None,
        loop: bool = False,
        speed: float | None = None,
        exact: bool = False,
        on_error: Callable[[ImageError], None] | None = None,
    ) -> None:
        super().__init__(path, type, frames, seconds, loop, speed)
        self._bag = bag = Bag(self._path)
        self._files, self._on_error = bag.files, on_error or self._raise_later
        self._said: set[str] = set()
        self._images = self._choose(topic, (IMAGE, COMPRESSED), "image", "topic")
        self.topic = self._images[0].topic
        beside = messages.info_topic(self.topic)
        self._infos = [each for each in +bag.counts if (each.topic, each.type) == (beside, INFO)]
        if info is not None:
            self._infos = self._choose(info, (INFO,), "CameraInfo", "info")
        self._info = self._first(self._infos, parsed) if self._infos else None

        self._gap = self._mean_gap(sum(bag.counts[each] for each in self._images))
        self.rate = float(1 / self._gap)
        # All topics of a bag loop with one period, so that they stay in step.
        most = max(count for each, count in bag.counts.items() if each.type in (IMAGE, COMPRESSED))
        self._period = Fraction(bag.nanoseconds, SECOND) + self._mean_gap(most)
        self._wanted, self._keep = self._pixel, Keep(exact, exact)
        _, stamp = self._first(self._images, lambda record: self._picture(record, self._info))
        self._pixel = pixel_type(stamp.encoding)
        self.type, self.size = self._pixel.name, stamp.size

    @property
    def calibration(self) -> Calibration | None:
        """From the first CameraInfo. None if there is none, or if it says that the camera is uncalibrated."""
        if self._info is None or not messages.info_fields(self._info, self.size)["k"].any():
            return None
        return Calibration.of(self._info)

    def _mean_gap(self, count: int) -> Fraction:
        nanoseconds = self._bag.nanoseconds // (count - 1) if count > 1 else 0
        return Fraction(nanoseconds or round(SECOND / DEFAULT_RATE), SECOND)

    def _choose(self, topic: str | None, types: tuple[str, ...], kind: str, keyword: str) -> list[Channel]:
        counts = {each: count for each, count in self._bag.counts.items() if count and each.type in types}
        chosen = [each for each in counts if topic is None or each.topic.strip("/") == str(topic).strip("/")]
        if len({each.topic for each in chosen}) == 1:
            return chosen
        if not counts:
            others = ", ".join(sorted({each.topic for each in self._bag.counts})) or "none"
            raise self._bag.damage or ArgumentError(
                f"{self._path} has no {kind} messages; its topics are: {others}"
            )
        problem = f"several {kind} topics" if chosen else f"no {kind} topic {topic!r}"
        listed = ", ".join(f"{each.topic} ({count} messages)" for each, count in sorted(counts.items()))
        raise ArgumentError(f"{self._path} has {problem}; choose one with {keyword}: {listed}")

    def _first(self, channels: list[Channel], read: Callable[[Record], Any]) -> Any:
        errors = []
        with contextlib.closing(self._bag.records(channels)) as records:
            for _, record in zip(range(_TRIES), records, strict=False):
                try:
                    with self._reading(record):
                        return read(record)
                except ImageError as error:
                    errors.append(error)
        raise (
            errors[0]
            if errors
            else ImageError(f"{self._path} lists {channels[0].topic}, but holds none of it")
        )

    def _reading(self, record: Record) -> contextlib.AbstractContextManager[None]:
        seconds, rest = divmod(record.nanoseconds, SECOND)
        return reading(f"{record.channel.topic} at {seconds}.{rest:09} s in {self._path}")

    def _read(self) -> Generator[tuple[Array, BagStamp], None, None]:
        info = self._info
        with contextlib.closing(self._bag.records([*self._images, *self._infos])) as records:
            while not self.stopping:
                try:
                    record = next(records, None)
                except ImageError as error:
                    self._on_error(error)
                    return
                if record is None:
                    return
                try:
                    with self._reading(record):
                        if record.channel.type == INFO:
                            info = parsed(record)
                            continue
                        array, stamp = self._picture(record, info)
                        self._check_alike(stamp)
                except ImageError as error:
                    node_of(self).outlet(None).count += record.channel.type != INFO
                    self._on_error(error)
                else:
                    yield array, stamp

    def _picture(self, record: Record, info: Any) -> tuple[Array, BagStamp]:
        message = parsed(record)
        array, encoding = messages.pixels_of(message)
        pixel = pixel_type(encoding)
        size = encodings.check(array, pixel)
        if self._wanted and self._wanted != pixel:
            array, encoding = (
                recode(array, pixel, self._wanted, self._keep),
                messages.encoding_of(self._wanted, self._type),
            )
        header = message.header
        stamped = header.stamp.sec * SECOND + header.stamp.nanosec
        time = Fraction(stamped or record.nanoseconds, SECOND)
        delay = Fraction(record.nanoseconds, SECOND) - time
        where = header.frame_id, self.topic
        return array, BagStamp(time, self._gap, delay, bool(stamped), *where, encoding, size, info)

    def _check_alike(self, stamp: BagStamp) -> None:
        found, first = (*stamp.size, pixel_type(stamp.encoding).name), (*self.size, self.type)
        if found != first:
            raise ImageError("it is {}x{} {}, and the first frame is {}x{} {}".format(*found, *first))

    def _moment(self, stamp: BagStamp) -> Fraction:
        """A camera's clock may jump, so the pace is the recorder's, as in ROS's players."""
        return stamp.time + stamp.delay

    def _raise_later(self, error: ImageError) -> None:
        """To raise it now would abandon the frames that are under way."""
        if str(error) not in self._said:  # A loop meets it in each lap.
            self._said.add(str(error))
            _log.error("%s", error)
        control = node_of(self).control
        with control.lock:
            if not control.failed:
                control.error = control.error or error
