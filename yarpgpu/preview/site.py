"""The preview's HTTP side. The page asks for everything, so with no page open nothing runs."""

from __future__ import annotations

import asyncio
import logging
import re
import secrets
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import resources
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from yarpgpu.errors import Error
from yarpgpu.preview.view import View

_FILES = {"": "text/html", "page.css": "text/css", "page.js": "text/javascript"}
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:[0-9]{1,5})?")
"""Any port, since `ssh -L` may change it."""
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_LONGEST_BODY = 1 << 16
_RESTS_PER_PICTURE = 2
"""After a picture, its thread rests this many times as long as it worked."""

_log = logging.getLogger(__name__)
_log.addFilter(lambda record: not (record.exc_info and "Http" in type(record.exc_info[1]).__name__))


class Site:
    """The token is in the path. A cookie would also go to every other port of the machine."""

    def __init__(self, view: View) -> None:
        self.token = secrets.token_urlsafe(18)
        self._view = view
        self._painter = ThreadPoolExecutor(1, "yarpgpu-preview pictures")
        self._callers = ThreadPoolExecutor(2, "yarpgpu-preview calls")
        self._rested = 0.0

    async def serve(self, listener: socket.socket, closed: asyncio.Event) -> None:
        app = web.Application(middlewares=[self._guard], client_max_size=_LONGEST_BODY)
        root = f"/{self.token}/"
        app.add_routes(web.get(root + name, self._file) for name in _FILES)
        app.add_routes([web.get(root + "state", self._state), web.get(root + "picture", self._picture)])
        app.add_routes([web.post(root + "set", self._set), web.post(root + "reload", self._reload)])
        runner = web.AppRunner(
            app, access_log=None, logger=_log, shutdown_timeout=0.1, handler_cancellation=True
        )
        await runner.setup()
        with self._painter, self._callers:
            try:
                await web.SockSite(runner, listener).start()
                await closed.wait()
            finally:
                await runner.cleanup()

    @web.middleware  # type: ignore[untyped-decorator]
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        host, token = request.headers.get("Host", ""), request.raw_path[1:].partition("/")[0]
        response: web.StreamResponse
        if not _OWN_HOST.fullmatch(host) or request.headers.get("Origin") not in (None, f"http://{host}"):
            response = web.Response(status=403, text="The preview answers only its own page on 127.0.0.1.")
        elif not (token.isascii() and secrets.compare_digest(token, self.token)):
            response = web.Response(status=403, text="Open the whole address that the preview printed.")
        else:
            try:
                response = await handler(request)
            except Error as error:
                response = web.Response(status=400, text=str(error).encode(errors="replace").decode())
        response.headers.update(_HEADERS)
        return response

    async def _file(self, request: web.Request) -> web.Response:
        name = request.path.rpartition("/")[2]
        body = (resources.files("yarpgpu.preview") / (name or "page.html")).read_bytes()
        return web.Response(body=body, content_type=_FILES[name], charset="utf-8")

    async def _state(self, request: web.Request) -> web.Response:
        return web.json_response(await self._call(self._view.state))

    async def _picture(self, request: web.Request) -> web.Response:
        loop, stage = asyncio.get_running_loop(), request.query.get("stage", "")
        if (made := await loop.run_in_executor(self._painter, self._paint, stage)) is None:
            return web.Response(status=204)
        return web.Response(body=made[0], content_type="image/jpeg", headers={"X-Caption": made[1]})

    def _paint(self, stage: str) -> tuple[bytes, str] | None:
        """However many pages are open, pictures take a bounded share of one core."""
        time.sleep(max(0, self._rested - time.monotonic()))
        began = time.thread_time()
        try:
            return self._view.picture(stage)
        finally:
            self._rested = time.monotonic() + _RESTS_PER_PICTURE * (time.thread_time() - began)

    async def _set(self, request: web.Request) -> web.Response:
        form = await request.post()
        await self._call(self._view.set, *(str(form.get(key, "")) for key in ("stage", "name", "value")))
        return web.Response(status=204)

    async def _reload(self, request: web.Request) -> web.Response:
        await self._call(self._view.pipeline.reload)
        return web.Response(status=204)

    async def _call(self, function: Callable[..., Any], *arguments: str) -> Any:
        """On another thread, since the pipeline may wait for the device or a compiler."""
        return await asyncio.get_running_loop().run_in_executor(self._callers, function, *arguments)
