"""The preview's thread, from start to close."""

from __future__ import annotations

import asyncio
import contextlib
import socket
import sys
import threading
from collections.abc import Mapping

from yarpgpu.base.messages import describe
from yarpgpu.base.pixels import pixel_type
from yarpgpu.errors import ArgumentError, SetupError
from yarpgpu.flow import Pipeline
from yarpgpu.preview.view import View


class Preview:
    """Serves a page with each stage's picture, parameters, figures and errors, until `close` or the end of
    `with`.

    It listens on 127.0.0.1, at `port` or a free one, and prints `url` to standard error unless `quiet`.
    Whoever has that address can see the frames and change the parameters. Close it before the device.

    `types` gives pixel types by component, for BGR, YUV or Bayer frames that come from your own code.
    Raises SetupError without aiohttp, and ArgumentError if the port is taken.
    """

    url: str
    """The page's address, with a token that is new each time."""

    def __init__(
        self,
        pipeline: Pipeline,
        *,
        port: int = 0,
        types: Mapping[str, str] | None = None,
        quiet: bool = False,
    ) -> None:
        if not isinstance(pipeline, Pipeline):
            raise ArgumentError(f"Preview: got {describe(pipeline)}; pass a flow.Pipeline")
        if type(port) is not int or not 0 <= port < 1 << 16:
            raise ArgumentError(f"Preview: port is {port!r}; pass a number up to 65535")
        try:
            from yarpgpu.preview.site import Site
        except ImportError as error:
            raise SetupError(
                f"the preview needs aiohttp ({error}); install it with `pip install '.[preview]'` in a clone "
                "of yarpgpu"
            ) from None
        site = Site(View(pipeline, {name: pixel_type(each) for name, each in (types or {}).items()}))
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            raise ArgumentError(
                f"the preview cannot listen on port {port} ({error.strerror}); choose another"
            ) from None
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/{site.token}/"
        self._loop, self._closed = asyncio.new_event_loop(), asyncio.Event()

        def serve() -> None:
            with listener, contextlib.closing(self._loop):
                self._loop.run_until_complete(site.serve(listener, self._closed))

        self._thread = threading.Thread(target=serve, name="yarpgpu-preview", daemon=True)
        self._thread.start()
        if not quiet:
            print(f"Preview: {self.url}", file=sys.stderr, flush=True)

    def close(self) -> None:
        """Blocks until the page's last call to the pipeline has returned."""
        with contextlib.suppress(RuntimeError):  # It is closed already.
            self._loop.call_soon_threadsafe(self._closed.set)
        self._thread.join()

    def __enter__(self) -> Preview:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
