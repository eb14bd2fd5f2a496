"""One worker process, as its parent sees it: how it starts, what it says, and whether it has stalled."""

from __future__ import annotations

import contextlib
import logging
import os
import queue
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from yarpgpu.driver import DeviceError, KernelFault, caller
from yarpgpu_isolated.channel import linux
from yarpgpu_isolated.channel.mailbox import SLOTS
from yarpgpu_isolated.channel.protocol import Board, WorkerStep
from yarpgpu_isolated.channel.shared import Pages
from yarpgpu_isolated.refusals import Refusals

# Not multiprocessing, which would import the user's __main__ again.
_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[4:]; from yarpgpu_isolated.worker import main; main()"
_START_SECONDS = 60.0
_EXIT_SECONDS = 10.0
_CHECK_SECONDS = 0.02
_MOST_HELD = 64


class Surroundings(NamedTuple):
    """`sys.path` and the environment when the device opened, so that each later worker is like the first."""

    path: list[str]
    environment: dict[str, str]

    @classmethod
    def now(cls) -> Surroundings:
        path = [os.path.realpath(entry) for entry in sys.path]
        # NumPy would start a thread for each core, which the worker has no use for.
        return cls(path, {"OPENBLAS_NUM_THREADS": "1", **os.environ})


class WorkerLost(Exception):
    """Raised by every use of a link after its worker has failed."""

    def __init__(self, fault: KernelFault) -> None:
        self.fault = fault


class WorkerLink:
    """Handles belong to the link that made them, and are lost with it."""

    def __init__(self, surroundings: Surroundings, timeout: float | None) -> None:
        self.timeout = timeout
        self.spin_seconds = 0.0
        """How long to poll for a reply before sleeping."""
        self.in_step = True
        """False during an exchange, and for good if an exception has cut one short."""
        self.fault: KernelFault | None = None
        self.refusals = Refusals()
        self.launched: dict[str, None] = {}
        """The names of the kernels that may still be running."""
        self.callers: dict[int, threading.Thread] = {}
        """Those who launched them, by their `id`."""
        self._latest = 0
        self.launches = 0
        """How many launches and replays there have been."""
        self.pending_events: set[int] = set()
        self.adopted: set[int] = set()
        """The blocks of shared memory that the worker has, by address."""
        self.warnings: list[Warning] = []
        self._held: list[WorkerStep] = []
        self._replies: list[tuple[str, Any]] = []
        pages = Pages.new(Board.NBYTES)
        self._board = Board(pages, create=True)
        self._board.clock[0] = time.monotonic() + _START_SECONDS
        self._since = 0.0
        """When the present wait began."""
        self._socket, theirs = socket.socketpair()
        with theirs, pages.file:
            self._process, self._keeper = _start(surroundings, theirs.fileno(), pages.file.fileno())

    def hold(self, name: str, *arguments: Any) -> None:
        """Queue a step that is not urgent. It goes with the next message."""
        self._held.append((name, arguments))
        if len(self._held) > _MOST_HELD:
            self._exchange(wants_reply=False)

    def post(self, name: str, *arguments: Any) -> None:
        """Send a step now, so that the device works while the parent prepares the next."""
        self._held.append((name, arguments))
        self._exchange(wants_reply=False)

    def call(self, name: str, *arguments: Any, descriptor: int | None = None) -> Any:
        self._held.append((name, arguments))
        self._exchange(wants_reply=True, descriptor=descriptor)
        kind, value = self._replies.pop()
        if kind == "error":
            raise value
        return value

    def launch(self, names: Iterable[str], step: str, *arguments: Any) -> None:
        """Post a launch or a replay of the named kernels."""
        who = caller()
        self.callers[id(who)] = who
        if id(who) != self._latest:
            self._latest = id(who)
            self._held.append(("launch_for", (id(who),)))
        for name in names:
            self.launched[name] = None
        self.launches += 1
        self.post(step, *arguments)

    def note_idle(self) -> None:
        """All launches have ended."""
        self.launched.clear()
        self.callers.clear()

    def culprit(self) -> threading.Thread | None:
        """The caller whose launches were running when the worker failed."""
        return self.callers.get(self._board.launcher[0])

    def listen(self, event: int, waiting_since: float) -> None:
        """Take in what the worker has said so far, while waiting for an event. Does not block."""
        self._begin()
        self._since = waiting_since
        self._listen(event=event)
        self.in_step = True

    def kill(self, reason: str) -> None:
        self.fault = self.fault or KernelFault(reason)
        self._process.kill()

    def bury(self) -> None:
        """Wait until the worker is gone, and can write to no host array any more."""
        self._socket.close()
        vars(self).pop("_board", None)  # Lost handles keep the link alive, but need no board.
        self._keeper.join(_EXIT_SECONDS)

    def disown(self) -> None:
        """In a forked child, which must neither speak to the worker nor end it."""
        self._process.returncode = 0
        self._socket.close()

    def _begin(self) -> None:
        if not self.in_step:
            self.fault = self.fault or KernelFault("an earlier call was interrupted")
        if self.fault:
            self._held.clear()
            raise WorkerLost(self.fault)
        self.in_step = False

    def _exchange(self, *, wants_reply: bool, descriptor: int | None = None) -> None:
        self._begin()
        if self._process.returncode is not None:
            self._listen()
        if descriptor is not None:
            with contextlib.suppress(ConnectionError):  # Listening finds out what became of the worker.
                rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", descriptor)
                self._socket.sendmsg([b"."], [rights], socket.MSG_NOSIGNAL)
        self._since = time.monotonic()
        thread = threading.current_thread().ident  # Unlike `get_ident`, this lists one that C started.
        self._board.requests.send((self._held, wants_reply, thread), self._listen, _CHECK_SECONDS)
        self._held.clear()
        if wants_reply:
            # Waking from sleep takes a good part of the time that a GPU needs for a frame.
            receive, end = self._board.reports.receive, self._since + self.spin_seconds
            while not self._replies and time.monotonic() < end:
                if message := receive(0):
                    self._take(*message)
            while not self._replies:
                self._listen(_CHECK_SECONDS)
        self.in_step = True

    def _listen(self, seconds: float = 0, event: int | None = None) -> None:
        # Read these before the mailbox, so that an answer which is already there counts as in time.
        has_ended, now = self._process.returncode is not None, time.monotonic()
        for _ in range(SLOTS):  # No more than it holds now, since a kernel may print for ever.
            if not (message := self._board.reports.receive(seconds)):
                break
            self._take(*message)
            if self._replies:
                return
            seconds = 0
        if has_ended:
            raise self._lose(self.fault or self._death())
        is_waiting = event is None or event in self.pending_events
        if is_waiting and self.timeout and now > max(self._board.clock[0], self._since) + self.timeout:
            raise self._lose(
                self._blame(
                    f"{' or '.join(self.launched) or 'the worker process'} was stopped after "
                    f"{self.timeout:g} s. It may never end; if it is only slow, raise (timeout SECONDS)"
                )
            )

    def _take(self, kind: str, value: Any) -> None:
        match kind:
            case "reply" | "error":
                self._replies.append((kind, value))
            case "done":
                self.pending_events.difference_update(value)
            case "refused":
                self.refusals.add(*value)
            case "failed":
                raise self._lose(value)
            case "print":
                print(value, end="")
            case "warning":
                self.warnings.append(value)  # It may be raised as an error, so not in mid-exchange.
            case "log":
                name, level, text = value
                logging.getLogger(name).log(level, "%s", text)

    def _death(self) -> KernelFault:
        status = self._process.returncode
        if status < 0:
            how = f"was ended by signal {-status} ({signal.strsignal(-status)})"
        else:
            how = f"exited with status {status}"
        during = f", with {' and '.join(self.launched)} launched" if self.launched else ""
        return self._blame(f"the worker process {self._process.pid} {how}{during}")

    def _blame(self, message: str) -> KernelFault:
        kernel = next(iter(self.launched)) if len(self.launched) == 1 else None
        return KernelFault(message, kernel=kernel, idle=not self.launched)

    def _lose(self, fault: KernelFault) -> WorkerLost:
        self.fault = fault
        return WorkerLost(fault)


def _start(surroundings: Surroundings, *descriptors: int) -> tuple[subprocess.Popen[bytes], threading.Thread]:
    """A worker dies with the thread that started it, so it gets a thread that lives as long as it does."""
    # The thread gets copies, since after Ctrl-C the caller's numbers may soon be those of other files.
    channel, board = map(linux.duplicate, descriptors)
    passed = channel.fileno(), board.fileno()
    # -u also reaches C's stdout, where a GPU's printf would otherwise lie in a buffer until the kill.
    command = [sys.executable, "-u", "-c", _BOOTSTRAP, *map(str, (os.getpid(), *passed))]
    started: queue.SimpleQueue[subprocess.Popen[bytes] | Exception] = queue.SimpleQueue()

    def keep() -> None:
        try:
            with channel, board:
                process = subprocess.Popen(
                    [*command, *surroundings.path],
                    stdin=subprocess.DEVNULL,
                    pass_fds=passed,
                    env=surroundings.environment,
                    start_new_session=True,  # Ctrl-C at the terminal is for the parent.
                )
        except Exception as error:
            started.put(error)
        else:
            started.put(process)
            process.wait()

    keeper = threading.Thread(target=keep, name="yarpgpu-isolated", daemon=True)
    keeper.start()
    process = started.get()
    if isinstance(process, Exception):
        raise DeviceError(f"a worker process does not start from {sys.executable!r} ({process}); check that")
    return process, keeper
