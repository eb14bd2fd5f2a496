"""A thread that reloads a program when its files change.

It polls, which is the same on every file system, network mounts and containers included, and does not care
how an editor saves.
"""

from __future__ import annotations

import atexit
import contextlib
import logging
import threading
import time
import warnings
import weakref
from collections.abc import Iterator
from pathlib import Path

from yarpgpu.base.system import at_fork
from yarpgpu.compute.code.loaded import Edit, LiveCode
from yarpgpu.compute.session.session import Session
from yarpgpu.errors import Error, YarpgpuWarning
from yarpgpu.program.sources.inputs import FileStamp, Inputs

POLL_SECONDS = 0.1
PATIENCE_SECONDS = 1.0
"""How long a file may be missing or empty in the middle of being saved."""

_log = logging.getLogger(__name__)
_running: set[Watch] = set()
"""The watches that run. It has no lock, since a signal handler or a forked child could find that taken."""
at_fork(after_in_child=_running.clear)


class Watch:
    """Refers to the code only weakly, and ends when that is dropped or its device is closed."""

    def __init__(self, code: LiveCode) -> None:
        self.session = weakref.ref(code.session)
        self._stopped = stopped = threading.Event()
        self._code = weakref.ref(code, lambda _: stopped.set())
        self._seen: dict[Path, FileStamp | None] = {}
        self._seen_since = 0.0
        name = f"yarpgpu watch {code.revision.base.name}"
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        _running.add(self)
        self._thread.start()

    def stop(self) -> None:
        """On return nothing more is reloaded or reported. Waits for a compilation under way."""
        self._stopped.set()
        if threading.current_thread() is not self._thread and self._thread.is_alive():
            self._thread.join()

    def _run(self) -> None:
        try:
            self._poll()
        finally:
            _running.discard(self)

    def _poll(self) -> None:
        pause = POLL_SECONDS
        while not self._stopped.wait(pause):
            code = self._code()
            if code is None or code.session.closed:
                return
            start = time.thread_time()
            inputs = code.inputs
            has_settled = self._has_settled(inputs)
            # However many headers there are, looking at them takes at most 1% of the interpreter.
            pause = max(POLL_SECONDS, 100 * (time.thread_time() - start))
            if has_settled:
                try:
                    self._reload(code)
                except Exception:  # The user's on_error may raise, and the watch must go on.
                    _log.exception("while watching %s", code.revision.base.name)
                if self._stopped.is_set():
                    code.inputs = inputs  # The edit may have been dropped, and a later watch has to see it.
            del code

    def _has_settled(self, inputs: Inputs) -> bool:
        """Whether the files have changed, and then stayed as they are for a while."""
        now = inputs.now()
        if now != self._seen:
            self._seen, self._seen_since = now, time.monotonic()
            return False
        changed = [stamp for path, stamp in now.items() if stamp != inputs.stamps[path]]
        if not all(stamp and stamp.size for stamp in changed):
            return time.monotonic() - self._seen_since >= PATIENCE_SECONDS
        return bool(changed)

    def _reload(self, code: LiveCode) -> None:
        try:
            while not self._stopped.is_set():
                edit = self._prepare(code)
                if edit is None or _is_outdated(code.inputs) or self._commit(code, edit):
                    return
        except Error as error:
            if self._stopped.is_set() or code.session.closed or _is_outdated(code.inputs):
                return
            if code.on_error:
                code.on_error(error)
            else:
                # This bypasses the warnings registry, so that a repeated mistake is shown again.
                message = f"{error}\nThe program keeps its old code."
                warnings.warn_explicit(message, YarpgpuWarning, code.revision.base.name, 0, module=__name__)

    def _prepare(self, code: LiveCode) -> Edit | None:
        if not code.session.capabilities.compiles:
            return code.prepare()
        with self._turn(code.session) as has_turn:  # The driver's own compiler needs the lock.
            return code.prepare() if has_turn else None

    def _commit(self, code: LiveCode, edit: Edit) -> bool:
        with self._turn(code.session) as has_turn:
            if not has_turn or edit.revision == code.revision:
                return True
            code.check_nothing_lost(edit)
            return code.commit(edit)

    @contextlib.contextmanager
    def _turn(self, session: Session) -> Iterator[bool]:
        """Take the lock, or yield False once stopped, since the lock's holder may be waiting in `stop`."""
        while not session.lock.acquire(timeout=POLL_SECONDS):
            if self._stopped.is_set():
                yield False
                return
        try:
            yield not self._stopped.is_set()
        finally:
            session.lock.release()


def watch_of(code: LiveCode) -> Watch | None:
    return next(
        (each for each in list(_running) if each._code() is code and not each._stopped.is_set()), None
    )


def _is_outdated(inputs: Inputs) -> bool:
    """Whether the files changed again while they were compiled. The next look at them will notice."""
    return inputs.now() != inputs.stamps


@atexit.register  # A compiler must not be running while the process unloads it.
def stop_watching(session: Session | None = None) -> None:
    """End the watches of one device, or all."""
    for watch in list(_running):
        if session is None or watch.session() is session:
            watch.stop()
