"""Ends a run on Ctrl-C, `kill` or a closed terminal, even while a kernel hangs."""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator

from yarpgpu.media import files

_log = logging.getLogger(__name__)

_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]
_QUIET_SECONDS = 1.5
_PATIENCE_SECONDS = 4


class Terminated(KeyboardInterrupt):
    """Raised for SIGTERM, SIGHUP and Windows' Ctrl-Break, so that partial files get removed."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.status = 128 + number


class Signals:
    """Inside `with`, each signal raises an exception. If the block still does not end, the process exits.

    Python runs signal handlers only between calls, and some drivers cannot stop a kernel, so a thread listens
    too. `patient` leaves that thread out, for a run whose kernels are in other processes.
    """

    def __init__(self, *, patient: bool = False) -> None:
        self._patient = patient
        self._wind_down: list[Callable[[], object]] = []
        self._cleanup = contextlib.ExitStack()
        self._left = threading.Event()
        self._advanced = 0.0

    def __enter__(self) -> Signals:
        if threading.current_thread() is threading.main_thread():
            # What `nohup` has ignored stays ignored.
            heard = [number for number in _SIGNALS if signal.getsignal(number) not in (signal.SIG_IGN, None)]
            if not self._patient:
                self._start_listening(heard)
            for number in heard:
                self._cleanup.callback(signal.signal, number, signal.signal(number, self._handle))
        return self

    def __exit__(self, *error: object) -> None:
        self._left.set()
        self._cleanup.close()

    @contextlib.contextmanager
    def winding_down(self, stop: Callable[[], object] | None) -> Iterator[None]:
        """Inside this block, the first signal calls `stop` instead of raising."""
        self._wind_down = [stop] if stop else []
        try:
            yield
        finally:
            self._wind_down = []

    def advance(self) -> None:
        """Note that a frame is done, so that a slow shutdown is not mistaken for a hang."""
        self._advanced = time.monotonic()

    def _handle(self, number: int, frame: object) -> None:
        if not self._wind_down:
            raise KeyboardInterrupt if number == signal.SIGINT else Terminated(number)
        self._wind_down.pop()()

    def _start_listening(self, heard: list[signal.Signals]) -> None:
        reader, writer = socket.socketpair()  # Windows takes no pipe here.
        writer.setblocking(False)
        self._cleanup.enter_context(writer)
        self._cleanup.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno()))
        threading.Thread(
            target=self._listen, args=(reader, heard), name="yarpgpu-signals", daemon=True
        ).start()

    def _listen(self, reader: socket.socket, heard: list[signal.Signals]) -> None:
        with reader:
            number = next((byte[0] for byte in iter(lambda: reader.recv(1), b"") if byte[0] in heard), None)
            self.advance()
            if number is None or self._left.wait(_QUIET_SECONDS):
                return
            _log.warning("stopping; work that runs %d more seconds is abandoned", _PATIENCE_SECONDS)
            while (left := self._advanced + _PATIENCE_SECONDS - time.monotonic()) > 0:
                if self._left.wait(left):
                    return
            try:
                for tidy in reversed(list(files.unfinished)):
                    tidy()
                _log.error("interrupted" if number == signal.SIGINT else "terminated")
            finally:
                os._exit(128 + number)
