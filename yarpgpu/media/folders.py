"""Decodes and encodes many image files on several threads, with a bounded number in memory."""

from __future__ import annotations

import collections
import contextvars
import functools
import logging
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeAlias

from yarpgpu.base.hostmemory import Array
from yarpgpu.base.system import usable_cores
from yarpgpu.errors import ImageError
from yarpgpu.media.files import image_suffix, make_folder, refuse_overwrite
from yarpgpu.media.images import Keep, Pictures, write_image

_log = logging.getLogger(__name__)

Getter: TypeAlias = Callable[[], Pictures]
Opener: TypeAlias = Callable[[Path, Keep | None], Pictures]

_MOST_THREADS = 16


def default_threads() -> int:
    return min(usable_cores(), _MOST_THREADS)


def read_ahead(
    groups: Iterable[tuple[tuple[Path, ...], Keep | None]],
    openers: Sequence[Opener],
    threads: int | None = None,
) -> Generator[list[Getter], None, None]:
    """For each group of files in turn, yield functions that return their pictures or raise ImageError."""
    threads = threads or default_threads()
    pool = ThreadPoolExecutor(threads, "yarpgpu-decode")

    # Each frame of a sequence is the second input of one group, and the first of the next.
    @functools.lru_cache(2)
    def start(opener: Opener, path: Path, keep: Keep | None) -> Getter:
        if path.is_file():
            return pool.submit(contextvars.copy_context().run, opener, path, keep).result
        # A pipe may block for ever, and only the main thread hears Ctrl-C.
        return functools.cache(functools.partial(opener, path, keep))

    started: collections.deque[list[Getter]] = collections.deque()
    try:
        for group, keep in groups:
            started.append([start(*each, keep) for each in zip(openers, group, strict=True)])
            if len(started) > threads:
                yield started.popleft()
        while started:
            yield started.popleft()
    finally:
        pool.shutdown(cancel_futures=True)


class ImageWriter:
    """Writes files on other threads. `on_done` is called for each in order, on the caller's thread."""

    def __init__(self, on_done: Callable[[ImageError | None], None], threads: int | None = None) -> None:
        self._on_done = on_done
        self._threads = threads or default_threads()
        self._pool = ThreadPoolExecutor(self._threads, "yarpgpu-encode")
        self._started: collections.deque[Future[None]] = collections.deque()

    def write(self, path: Path, image: Array) -> None:
        """The caller must not change `image` afterwards. Blocks while all threads are busy."""
        self._started.append(self._pool.submit(write_image, path, image))
        while self._started and (len(self._started) > self._threads or self._started[0].done()):
            self._collect()

    def finish(self) -> None:
        while self._started:
            self._collect()

    def close(self) -> None:
        """Wait for the writes under way, so that every file is whole."""
        self._pool.shutdown()

    def _collect(self) -> None:
        try:
            self._started.popleft().result()
        except ImageError as error:
            self._on_done(error)
        else:
            self._on_done(None)


class FrameWriter:
    """Writes a sequence into a folder, as 000000.png and so on. The first failure raises ImageError."""

    def __init__(
        self, folder: Path, kind: str, *, skip_existing: bool = False, threads: int | None = None
    ) -> None:
        self._folder, self._suffix, self._skip_existing = folder, image_suffix(kind), skip_existing
        self._writer = ImageWriter(raise_error, threads)
        self._stems: set[str] = set()
        self._next: Path | None = None

    def write(self, image: Array, number: int, stem: str | None, inputs: Mapping[object, Path]) -> None:
        """The caller must not change `image` afterwards. A frame from an image file is named after `stem`."""
        if self._next is None:
            make_folder(self._folder)
        path, after = (self._folder / f"{n:06}{self._suffix}" for n in (number, number + 1))
        if stem:
            path = self._folder / (stem + self._suffix)
            if stem in self._stems:
                raise ImageError(f"two images would both be written to {path}; rename one")
            self._stems.add(stem)
        elif after == self._next:
            raise ImageError(f"two frames would both be written to {path}; send only one, or write a video")
        self._next = after
        refuse_overwrite(path, inputs)
        if not (self._skip_existing and path.exists()):
            self._writer.write(path, image)

    def finish(self) -> None:
        self._writer.finish()
        if self._next and not self._stems and self._next.exists():
            _log.warning("%s and any frames after it are left from an earlier run", self._next)

    def close(self) -> None:
        self._writer.close()


def raise_error(error: ImageError | None) -> None:
    if error:
        raise error
