"""Running an `HttpApp` on uvicorn, so that a signal drains it."""

from __future__ import annotations

import gc
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import uvicorn

from ...system import STOP_SIGNALS, new_fast_event_loop
from ..main_loop import run_to_end
from .asgi import Receive, Refusal, Scope, Send, reply
from .cork import CorkedProtocol

if TYPE_CHECKING:
    from .app import HttpApp

PATH = "/mcp"
#: Longer than clients and load balancers keep a connection, so that they are the ones to close it.
_KEEP_ALIVE_SECONDS = 75
#: After the drain, how long a slow reader has to take its last answer.
_LAST_WRITE_SECONDS = 2


class _DrainingServer(uvicorn.Server):
    """uvicorn waits for every response before it tells the application, and streams never end."""

    app: HttpApp

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        # The stock method raises the signal again afterwards, which would undo a clean exit.
        for number in STOP_SIGNALS:
            signal.signal(number, self.handle_exit)
        yield

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for listener in self.servers:
            listener.close()
        await self.app.drain()
        await super().shutdown(sockets)


def run(app: HttpApp, host: str, port: int) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, port), family=family) as listener:
        # At the stock threshold, a few requests in flight are enough to start a collection.
        gc.set_threshold(max(gc.get_threshold()[0], 20_000))
        run_to_end(new_fast_event_loop(), _serve(app, listener))


async def _serve(app: HttpApp, listener: socket.socket) -> None:
    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"].removesuffix("/") == PATH:
            await app(scope, receive, send)
        else:
            await reply(send, 404, Refusal(404, f"The MCP endpoint is {PATH}.").body())

    config = uvicorn.Config(
        route,
        http=CorkedProtocol,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_LAST_WRITE_SECONDS,
    )
    server = _DrainingServer(config)
    server.app = app
    host, port = listener.getsockname()[:2]
    with server.capture_signals():
        async with app.lifespan():
            shown = f"[{host}]" if ":" in host else host
            print(f"Serving MCP at http://{shown}:{port}{PATH}", file=sys.stderr, flush=True)
            await server.serve([listener])
