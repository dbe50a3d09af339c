"""Running an `HttpApp` on uvicorn, so that a signal drains it."""

import asyncio
import gc
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import AbstractAsyncContextManager, contextmanager
from functools import partial
from typing import Any, Protocol

import uvicorn

from ...http import rules
from ...http.headers import JSON
from ...http.server.refusal import Refusal
from ...system import new_fast_event_loop, stop_signals
from ..main_loop import run_to_end
from ..server.base import Asgi
from . import protocol
from .asgi import Receive, Scope, Send

PATH = "/mcp"
#: A probe names the worker by its address and has no credentials, so these are served to anybody.
_HEALTH_PATH, _READINESS_PATH = "/healthz", "/readyz"
#: Longer than clients and load balancers keep a connection, so that they are the ones to close it.
_KEEP_ALIVE_SECONDS = 75
#: After the drain, how long an open connection is kept for a request that is already on its way.
_LAST_REQUEST_SECONDS = 1
#: After that, how long a slow reader has to take its last answer.
_LAST_WRITE_SECONDS = 2


class App(Protocol):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None: ...

    def lifespan(self) -> AbstractAsyncContextManager[None]: ...

    async def is_ready(self) -> bool: ...

    async def drain(self) -> None: ...


class _DrainingServer(uvicorn.Server):
    """uvicorn waits for every response before it tells the application, and streams never end."""

    def __init__(self, app: App, beside: Callable[[Asgi], Asgi]) -> None:
        config = uvicorn.Config(
            self._route,
            interface="asgi3",
            http=protocol.Protocol,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=2 * _LAST_WRITE_SECONDS,
        )
        super().__init__(config)
        self._app, self._other_paths = app, beside(self._serve_other_path)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        # The stock method raises the signal again afterwards, which would undo a clean exit.
        if threading.current_thread() is threading.main_thread():
            for number in stop_signals():
                signal.signal(number, self.handle_exit)
        yield

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for listener in self.servers:
            listener.close()
        await self._app.drain()
        # A client whose connection closes under its request cannot know that it was never read.
        # So one that is using its connection gets a reply, which tells it to open another.
        loop = asyncio.get_running_loop()
        give_up = loop.time() + _LAST_REQUEST_SECONDS
        while self.server_state.connections and loop.time() < give_up and not self.force_exit:
            await asyncio.sleep(0.02)
        loop.call_later(_LAST_WRITE_SECONDS, self._abort_connections)
        await super().shutdown(sockets)

    def _abort_connections(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self.should_exit:
            send = partial(_send_and_close, send)
        is_endpoint = scope["path"].removesuffix("/") == PATH
        await (self._app if is_endpoint else self._other_paths)(scope, receive, send)

    async def _serve_other_path(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"].removesuffix("/")
        if path == _READINESS_PATH and (self.should_exit or not await self._app.is_ready()):
            await _reply(send, 503, "text/plain", b"not ready\n")
        elif path in (_HEALTH_PATH, _READINESS_PATH):
            await _reply(send, 200, "text/plain", b"ok\n")
        else:
            refusal = Refusal(rules.PATH, f"The MCP endpoint is {PATH}.")
            await _reply(send, refusal.status, JSON, refusal.body())


async def _reply(send: Send, status: int, content_type: str, body: bytes) -> None:
    headers = [(b"content-length", b"%d" % len(body)), (b"content-type", content_type.encode())]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


async def _send_and_close(send: Send, event: MutableMapping[str, Any]) -> None:
    if event["type"] == "http.response.start":
        event["headers"] = [*event["headers"], (b"connection", b"close")]
    await send(event)


def run(app: App, host: str, port: int, beside: Callable[[Asgi], Asgi]) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, port), family=family) as listener:
        # At the stock threshold, a few requests in flight are enough to start a collection.
        gc.set_threshold(max(gc.get_threshold()[0], 20_000))
        run_to_end(new_fast_event_loop(), _serve(app, beside, listener))


async def _serve(app: App, beside: Callable[[Asgi], Asgi], listener: socket.socket) -> None:
    server = _DrainingServer(app, beside)
    host, port = listener.getsockname()[:2]
    with server.capture_signals():
        async with app.lifespan():
            shown = f"[{host}]" if ":" in host else host
            print(f"Serving MCP at http://{shown}:{port}{PATH}", file=sys.stderr, flush=True)
            await server.serve([listener])
