"""A `Server` as an ASGI application."""

import asyncio
import math
import os
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from itertools import count

from ...core.vocabulary import Json
from ..driver import logger
from ..server import Server
from ..tracing import Tracer, open_recorder
from .asgi import Receive, Refusal, Scope, Send, Unavailable, headers_of, read_body
from .endpoint import Endpoint
from .exchange import Exchange
from .origins import AllowList
from .sessions import Sessions

#: Announcements that wait to be published. While Redis lags, any more are lost.
_UNPUBLISHED = 10_000
_FLUSH_SECONDS = 1.0


class HttpApp:
    """The MCP endpoint, at whatever path it is mounted: `Route("/mcp", HttpApp(server))`.

    Loopback is the only `Host` and `Origin` served, besides `allowed_hosts` and `allowed_origins`.
    `principal` names the caller from the ASGI scope, once the host application has authenticated
    it; a session then belongs to that caller alone. A session lasts until it has been idle for
    `idle_timeout` seconds, and keeps up to `max_session_bytes` of what its client sent. With a
    `redis` URL, workers share their sessions. `trace` is a file to record the traffic in.
    """

    def __init__(
        self,
        server: Server,
        *,
        allowed_hosts: Iterable[str] = (),
        allowed_origins: Iterable[str] = (),
        principal: Callable[[Scope], str | None] | None = None,
        idle_timeout: float = 30 * 60,
        max_sessions: int = 100_000,
        max_session_bytes: int = 16 * 1024,
        redis: str | None = None,
        trace: str | os.PathLike[str] | None = None,
    ) -> None:
        if not (0 < idle_timeout < math.inf and max_sessions > 0 and max_session_bytes > 0):
            raise ValueError("idle_timeout, max_sessions and max_session_bytes are positive.")
        self._server, self._principal = server, principal
        self._allowed = AllowList(allowed_hosts, allowed_origins)
        self._sessions = Sessions(server, idle_timeout, max_sessions, redis, self._tracer_for)
        self._endpoint = Endpoint(server, self._sessions, max_session_bytes, self._tracer_for)
        self._methods = ("POST", "GET", "DELETE") if self._endpoint.has_sessions else ("POST",)
        self._recorder = None if trace is None else open_recorder(trace)
        self._numbers = count(1)
        self._unpublished: asyncio.Queue[Json] = asyncio.Queue(_UNPUBLISHED)
        self._running: AsyncExitStack | None = None
        self._starting = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._follow_lifespan(receive, send)
            return
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        if self._running is None and not self._endpoint.draining:
            await self._start()  # Frameworks do not pass the lifespan on to what they mount.
        headers, method = headers_of(scope), scope["method"]
        exchange = Exchange(next(self._numbers), headers, receive, send)
        try:
            self._allowed.check(headers)
            if method not in self._methods:
                allow = ", ".join(self._methods)
                raise Refusal(405, f"Use {allow}.", headers=[(b"allow", allow.encode())])
            principal = self._principal_in(scope)
            if method == "POST":
                body = await read_body(receive, headers, self._server.config.limits.message_bytes)
                if body is not None:
                    await self._endpoint.post(exchange, headers, body, principal)
            elif method == "GET":
                await self._endpoint.get(exchange, headers, principal)
            else:
                await self._endpoint.delete(exchange, headers, principal)
        except Refusal as refusal:
            await exchange.conclude(refusal.status, refusal.body(), refusal.headers)

    def run(self, port: int, host: str = "127.0.0.1") -> None:
        """Serve `/mcp` on uvicorn until SIGTERM or SIGINT, then drain.

        Raises `OSError` if it cannot listen there.
        """
        from .runner import run

        run(self, host, port)

    @asynccontextmanager
    async def lifespan(self, host: object = None) -> AsyncIterator[None]:
        """Start up, and later drain and shut down: `Starlette(lifespan=app.lifespan)`."""
        await self._start()
        try:
            yield
        finally:
            await self._stop()

    async def drain(self) -> None:
        """Refuse new work with 503, end the streams, and wait for the requests in flight.

        Those that outlast the server's `drain_timeout` are cancelled, and answered with an error.
        """
        self._endpoint.draining = True
        channels = self._endpoint.channels()
        for channel in channels:
            channel.shutdown("the server is shutting down")
        await asyncio.gather(*(channel.drained() for channel in channels))

    def _principal_in(self, scope: Scope) -> str | None:
        principal = self._principal(scope) if self._principal else None
        if not isinstance(principal, str | None):
            raise TypeError(f"A principal is a str or None, not {type(principal).__name__}.")
        return principal

    def _tracer_for(self, label: str) -> Tracer | None:
        if self._recorder is None:
            return None
        return Tracer(self._recorder, self._server.config.limits, label)

    # Starting and stopping.

    async def _follow_lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        try:
            await self._start()
        except Exception as error:
            logger.exception("A startup hook failed.")
            await send({"type": "lifespan.startup.failed", "message": str(error)})
            return
        await send({"type": "lifespan.startup.complete"})
        try:
            await receive()
        finally:
            await self._stop()
        await send({"type": "lifespan.shutdown.complete"})

    async def _start(self) -> None:
        async with self._starting, AsyncExitStack() as stack:
            if self._running is not None:
                return
            await stack.enter_async_context(self._server.running())
            store, self._unpublished = self._sessions.store, asyncio.Queue(_UNPUBLISHED)
            for chore in (store.run(self._hear), self._sessions.keep_live_ones(), self._publish()):
                stack.push_async_callback(_cancel, asyncio.create_task(chore))
            self._server.audiences.add(self._announce)
            stack.callback(self._server.audiences.discard, self._announce)
            self._running, self._endpoint.draining = stack.pop_all(), False

    async def _stop(self) -> None:
        stack = self._running
        if stack is not None:
            async with stack:
                await self.drain()
                self._running = None
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._unpublished.join(), _FLUSH_SECONDS)

    # Announcements, which have to reach the streams of every worker.

    def _announce(self, method: str, params: Json | None, principal: str | None) -> None:
        self._endpoint.announce(method, params, principal)
        if self._sessions.store.shared:
            with suppress(asyncio.QueueFull):
                note: Json = {"announce": method, "params": params, "principal": principal}
                self._unpublished.put_nowait(note)

    async def _publish(self) -> None:
        while True:
            note = await self._unpublished.get()
            with suppress(Unavailable):
                await self._sessions.store.publish(note)
            self._unpublished.task_done()

    async def _hear(self, note: Json | None) -> None:
        if note is not None and "announce" in note:
            self._endpoint.announce(note["announce"], note["params"], note.get("principal"))
        else:
            await self._sessions.hear(note)


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
