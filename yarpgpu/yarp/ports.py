"""A port that receives images and one that sends them, each with its envelope."""

from __future__ import annotations

import collections
import logging
import os
import re
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from yarpgpu.base.hostmemory import Array
from yarpgpu.errors import ArgumentError, DeviceError
from yarpgpu.media import yarp_bindings as bindings
from yarpgpu.media import yarp_images as images
from yarpgpu.media.images import recode
from yarpgpu.media.memory import Allocate, new_frame
from yarpgpu.yarp import wire

_log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
"""How long to wait for an image before seeing whether to stop."""

_NAME_SERVER_SECONDS = 3.0
# Between these YARP only reorders, drops or averages channels. It would wrap deeper pixels around, and it
# ends the process when asked to convert some others.
_CONVERTIBLE = frozenset({"mono", "rgb", "bgr", "rgba", "bgra"})
_STRICT_BACKLOG = 4


class Received(NamedTuple):
    pixels: Array
    envelope: Any
    """A yarp.Bottle, or None where the sender set none."""
    timestamp: float
    """The time of the envelope's Stamp, or else the time of arrival on YARP's clock."""
    type: str
    arrival: float
    """By `time.perf_counter`."""


class Port:
    """Opens and closes a port, and says why one does not open."""

    def __init__(self, name: str, port: Any) -> None:
        self.name = name
        self._port = port
        self._yarp = yarp = bindings.load()
        yarp.Network.init()
        # Where no server was ever configured the check passes, and ports open that nobody can find.
        if not (
            yarp.Network.getNameServerContact().isValid() and yarp.Network.checkNetwork(_NAME_SERVER_SECONDS)
        ):
            raise DeviceError(
                f"cannot open {name}: the YARP name server {yarp.Network.getNameServerName()} does not "
                "answer; start `yarpserver`, or find a running one with `yarp detect --write`"
            )
        if not port.open(name):
            if yarp.Network.exists(name := os.environ.get("YARP_PORT_PREFIX", "") + name):
                raise DeviceError(f"the port {name} is in use; stop its owner, or choose another name")
            raise DeviceError(f"cannot open {name}; `yarp check` tests the network")
        self.name = port.getName()  # YARP_PORT_PREFIX and YARP_RENAME may have changed it.

    def close(self) -> None:
        self._port.interrupt()
        self._port.close()

    def _connect(self, source: str, destination: str, carrier: str) -> None:
        if not self._yarp.Network.connect(source, destination, carrier):
            raise DeviceError(
                f"cannot connect {source} to {destination} over {carrier}; `yarp name list` shows the ports"
            )


class Receiver(Port):
    """Holds the newest image, or with `strict` makes the sender wait.

    A typed BufferedPort would be shorter, but it converts any pixels without a word, and ends the process on
    a message that is no image. With no `kind`, it takes images of any type as they come.
    """

    def __init__(self, name: str, kind: images.ImageKind | None, *, strict: bool) -> None:
        yarp = bindings.load()
        bindings.check_reading()
        self.skipped = 0
        """Images that a newer one replaced."""
        self.allocate: Allocate = new_frame
        """Gives the memory that an image is received into."""
        self._kind = kind
        self._strict = strict
        self._waiting: collections.deque[Received] = collections.deque()
        self._changed = threading.Condition()
        self._closed = False
        self._said: set[str] = set()
        self._reader = port_reader(self._arrive)
        port = yarp.Port()
        port.setReader(self._reader)
        super().__init__(name, port)

    def connect(self, remote: str, carrier: str) -> None:
        self._connect(remote, self.name, carrier)

    def read(self, timeout: float) -> Received | None:
        with self._changed:
            if not self._changed.wait_for(lambda: self._waiting, timeout):
                return None
            self._changed.notify_all()
            return self._waiting.popleft()

    def rest(self) -> list[Received]:
        """The images that have arrived by now, and not been read."""
        with self._changed:
            return [self._waiting.popleft() for _ in range(len(self._waiting))]

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        super().close()

    def _arrive(self, connection: Any) -> None:
        """Runs on the connection's own thread, which alone can pair a message with its envelope."""
        sender = connection.getRemoteContact().getName()
        message = wire.WireMessage(connection)
        try:
            found = self._read_image(message, sender)
            message.skip_rest()
        except EOFError:
            return
        if found is None:
            return
        envelope = bindings.envelope_of(connection)  # Not earlier: over mjpeg it is inside the image.
        stamped = None if envelope is None else _stamped_time(envelope)
        timestamp = self._yarp.now() if stamped is None else stamped
        pixels, kind = found
        if not images.holds(kind.pixel, pixels.shape, pixels.dtype):
            self._warn_once(
                f"{sender} sends {pixels.shape[1]}x{len(pixels)} images, which cannot be {kind.pixel.name}; "
                "they are dropped. YUV needs an even width, and 4:2:0 has 3 rows for every 2 of the picture"
            )
            return
        pixels = recode(pixels, kind.carried, kind.pixel)
        received = Received(pixels, envelope, timestamp, kind.pixel.name, time.perf_counter())
        with self._changed:
            if self._strict:
                self._changed.wait_for(lambda: self._closed or len(self._waiting) < _STRICT_BACKLOG)
            else:
                self.skipped += len(self._waiting)
                self._waiting.clear()
            self._waiting.append(received)
            self._changed.notify_all()

    def _read_image(self, message: wire.WireMessage, sender: str) -> tuple[Array, images.ImageKind] | None:
        if (header := message.header()) is not None:
            vocab = images.vocab_of_code(header.code)
            if not (header.width and header.height and self._takes(vocab, sender)):
                return None
            given = images.BY_VOCAB[vocab]
            if (pixels := message.pixels(header, given.pixel, self.allocate)) is not None:
                kind = self._kind or given
                return pixels if vocab == kind.vocab else self._converted(pixels, given, kind), kind
        self._warn_once(f"{self.name} ignores messages from {sender} that are not images")
        return None

    def _converted(self, pixels: Array, given: images.ImageKind, wanted: images.ImageKind) -> Array:
        image, result = given.new(), wanted.new()
        image.resize(pixels.shape[1], len(pixels))
        images.view(image, self.name)[...] = pixels
        result.copy(image)
        return images.view(result, self.name)

    def _takes(self, given: str, sender: str) -> bool:
        known = images.BY_VOCAB.get(given)
        wanted = self._kind or known
        if wanted is None:
            self._warn_once(f"{sender} sends {given} images; they are dropped. Send one of {images.NAMES}")
            return False
        if given == wanted.vocab:
            return True
        given_name = known.pixel.name if known else given
        mismatch = f"{sender} sends {given_name} images, and {self.name} takes {wanted.pixel.name}"
        if not {given, wanted.vocab} <= _CONVERTIBLE:
            self._warn_once(f"{mismatch}; they are dropped. Connect a port that sends {wanted.pixel.name}")
            return False
        self._warn_once(f"{mismatch}; they are converted")
        return True

    def _warn_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            _log.warning("%s", message)


class Sender(Port):
    """Sends in the background. A reader that is still busy misses an image, unless `strict` waits for it.

    The bindings have no BufferedPort for a FlexImage. Two such images take turns on a plain port, so there
    all readers miss an image while one is busy.
    """

    def __init__(
        self, name: str, kind: images.ImageKind, *, strict: bool, stopping: Callable[[], bool]
    ) -> None:
        self._stopping = stopping
        self._kind = kind
        self._strict = strict
        self._turns = [kind.new(), kind.new()] if kind.class_name == images.FLEX else []
        self._reordered: tuple[Array, Array] | None = None
        """What the caller fills and what is sent, where those differ."""
        yarp = bindings.load()
        port = yarp.Port() if self._turns else getattr(yarp, f"BufferedPort{kind.class_name}")()
        if self._turns:
            port.enableBackgroundWrite(True)
        super().__init__(name, port)

    def connect(self, remote: str, carrier: str) -> None:
        self._connect(self.name, remote, carrier)

    def prepare(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """The port's own memory for the next image, to be filled before `write`."""
        if not images.holds(self._kind.pixel, shape, dtype):
            kind = images.kind_holding(shape, dtype)
            remedy = f"give the port type={kind.pixel.name!r}" if kind else f"ports carry {images.NAMES}"
            raise ArgumentError(
                f"{self.name} sends {self._kind.pixel.name} images, "
                f"and got {dtype} with shape {shape}; {remedy}"
            )
        image = self._turns[0] if self._turns else self._port.prepare()
        if (image.height(), image.width()) != shape[:2]:
            image.resize(shape[1], shape[0])
            image.zero()  # The padding is sent too.
        sent = images.view(image, self.name)
        if self._kind.carried == self._kind.pixel:
            return sent.reshape(shape)
        self._reordered = np.empty_like(sent), sent
        return self._reordered[0].reshape(shape)

    def write(self, envelope: Any, sequence: int, timestamp: float) -> None:
        """Send the prepared image with `envelope` if that is one of YARP's, or else with a new Stamp."""
        if not bindings.is_a(envelope, "Portable"):
            envelope = self._yarp.Stamp(sequence % 2**31, timestamp)
        if self._reordered:
            given, sent = self._reordered
            sent[...] = recode(given, self._kind.pixel, self._kind.carried)
        self._port.setEnvelope(envelope)
        if self._strict:
            self.flush()
        if not self._turns:
            self._port.write(self._strict and not self._stopping())
        elif not self._port.isWriting():
            self._port.write(self._turns[0])
            self._turns.reverse()

    def flush(self) -> None:
        """Poll until the last image is sent. YARP's own wait cannot be interrupted, and a reader may be
        frozen.
        """
        while self._port.isWriting() and not self._stopping():
            time.sleep(0.0005)


def check_name(name: object) -> str:
    """YARP would read what follows a space as a carrier."""
    if not isinstance(name, str) or not re.fullmatch(r"/[!-~]+", name):
        raise ArgumentError(f"{name!r} is not a port's name; start it with / and leave out spaces: /bw/in")
    return name


def port_reader(arrive: Callable[[Any], None]) -> Any:
    def read(self: Any, connection: Any) -> bool:
        try:
            if connection.isValid():
                arrive(connection)
        except Exception:  # An exception that reached C++ would abort the process.
            _log.exception("a message was lost")
        return True

    return type("Reader", (bindings.load().PortReader,), {"read": read})()


def _stamped_time(envelope: Any) -> float | None:
    """A Stamp is a count and a time, and a Header adds a frame's name. A whole time reads as an integer."""
    count, seconds = envelope.get(0), envelope.get(1)
    is_stamp = count.isInt32() and (seconds.isFloat64() or seconds.isInt32() or seconds.isInt64())
    return float(seconds.asFloat64()) if is_stamp else None
