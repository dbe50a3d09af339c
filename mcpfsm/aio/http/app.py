"""A `Server` as an ASGI application."""

import asyncio
import inspect
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, NoReturn, overload

from ...http.headers import Headers
from ...http.server.access import AccessDenied
from ...http.server.endpoint import Endpoint
from ..driver import logger
from ..server.base import PRINCIPAL, BaseServer
from ..tracing import Tracer, open_recorder, recording_exit
from . import asgi
from .asgi import Receive, Scope, Send
from .endpoint_runner import EndpointRunner

if TYPE_CHECKING:
    from .redis import RedisStore


class HttpApp:
    """The MCP endpoint, at whatever path it is mounted: `Route("/mcp", HttpApp(server))`.

    Loopback is the only `Host` and `Origin` served, besides `allowed_hosts` and `allowed_origins`.
    `principal`, plain or async, names the caller from the ASGI scope, once the host application has
    authenticated it; a session then belongs to that caller alone. A caller whom it does not name
    gets 401, unless `allow_anonymous`, and it may raise `AccessDenied` to refuse in its own way.
    A session lasts until it has been idle for `idle_timeout` seconds, and keeps up to
    `max_session_bytes` of what its client sent.
    Past `max_bytes_in_flight` of unfinished requests, more get 503. With a `redis` URL, workers
    share their sessions and tasks. `trace` is a file to record the traffic in.
    """

    def __init__(
        self,
        server: BaseServer,
        *,
        allowed_hosts: Iterable[str] = (),
        allowed_origins: Iterable[str] = (),
        principal: Callable[[Scope], Awaitable[str | None] | str | None] | None = None,
        allow_anonymous: bool = False,
        idle_timeout: float = 30 * 60,
        max_sessions: int = 100_000,
        max_session_bytes: int = 16 * 1024,
        max_bytes_in_flight: int | None = None,
        redis: str | None = None,
        trace: str | os.PathLike[str] | None = None,
    ) -> None:
        self._server, self._principal = server, principal
        self._allow_anonymous = allow_anonymous
        self._new_endpoint = partial(
            Endpoint,
            allowed_hosts=_listed(allowed_hosts),
            allowed_origins=_listed(allowed_origins),
            idle_timeout=idle_timeout,
            max_sessions=max_sessions,
            max_session_bytes=max_session_bytes,
            max_bytes_in_flight=max_bytes_in_flight,
        )
        self._new_store: Callable[[], RedisStore | None] = lambda: None
        # Each start makes an endpoint and a store. These two only report a bad option at once.
        self._new_endpoint(server.config)
        if redis is not None:
            from .redis import store

            name = server.config.name
            self._new_store = partial(store.RedisStore, redis, name, idle_timeout, max_sessions)
            self._new_store()
            server.redis_url = redis
        self._recorder = None if trace is None else open_recorder(trace)
        #: The runner of the latest start. Once stopped, it answers 503.
        self._runner: EndpointRunner | None = None
        self._running: AsyncExitStack | None = None
        self._starting = asyncio.Lock()
        self._serve_http = server.around_http(self._serve_exchange)

    # Starlette's `add_route` takes an ASGI application, but is typed as taking only a function of a
    # request. The second form is there for it, and says that nothing can come of such a call.
    @overload
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None: ...

    @overload
    def __call__(self, request: object, /) -> NoReturn: ...

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:  # type: ignore[misc]
        if scope["type"] == "http":
            await self._serve_http(scope, receive, send)
        elif scope["type"] == "lifespan":
            await self._follow_lifespan(receive, send)
        else:
            await send({"type": "websocket.close"})

    async def _serve_exchange(self, scope: Scope, receive: Receive, send: Send) -> None:
        runner = self._runner or await self._start_without_lifespan()
        runner.use_running_loop()
        exchange = runner.endpoint.open(scope["method"], Headers._from_bytes([*scope["headers"]]))
        try:
            if self._principal is None:
                exchange.principal = scope.get(PRINCIPAL)
            elif exchange.wants_body:
                try:
                    exchange.principal = await self._admit(self._principal(scope))
                except AccessDenied as denial:
                    runner.endpoint.deny(exchange, denial)
            await asgi.serve(runner, exchange, scope, receive, send)
        finally:
            if not exchange.finished:
                runner.endpoint.disconnect(exchange)
                runner.tick_soon()

    def run(self, port: int, host: str = "127.0.0.1") -> None:
        """Serve `/mcp`, `/healthz` and `/readyz` until SIGTERM, SIGINT or SIGHUP, then drain.

        Off the main thread there are no signals, so it serves until the process ends.
        Raises `OSError` if it cannot listen there.
        """
        from .runner import run

        run(self, host, port, self._server.beside_http)

    @asynccontextmanager
    async def lifespan(self, host: object = None) -> AsyncIterator[None]:
        """Start up, and later drain and shut down: `Starlette(lifespan=app.lifespan)`."""
        await self._start()
        try:
            yield
        finally:
            await self._stop()

    async def is_ready(self) -> bool:
        """Whether to send requests here: not while draining, nor while Redis is out of reach."""
        return await (self._runner or await self._start_without_lifespan()).is_ready()

    async def drain(self) -> None:
        """Refuse new work with 503, end the streams, and wait for the requests in flight.

        Those that outlast the server's `drain_timeout` are cancelled, and answered with an error.
        """
        await (self._runner or await self._start_without_lifespan()).drain()

    async def _admit(self, named: Awaitable[str | None] | str | None) -> str | None:
        principal = await named if inspect.isawaitable(named) else named
        # An empty name is what a lookup with a default gives to every stranger.
        if principal in (None, "") and not self._allow_anonymous:
            raise AccessDenied
        return principal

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

    async def _start_without_lifespan(self) -> EndpointRunner:
        """Frameworks do not pass the lifespan on to what they mount, so a request starts us.

        What starts here serves every caller, so it must not inherit the first one's context.
        """
        return await asyncio.create_task(self._start(), context=Context())

    async def _start(self) -> EndpointRunner:
        async with self._starting, AsyncExitStack() as stack:
            if self._running is not None and self._runner is not None:
                return self._runner
            server, store, recorder = self._server, self._new_store(), self._recorder
            if recorder is not None:
                stack.enter_context(recording_exit(recorder))
            if store is not None:
                await store.check()
            await stack.enter_async_context(server.running())
            endpoint = self._new_endpoint(
                server.config,
                clock=lambda: runner.loop.time(),
                worker_name=store.worker if store else None,
                tracer_for=partial(Tracer, recorder, server.config.limits) if recorder else None,
                reports_closed=lambda is_sessionless: (
                    server.closes_sessionless if is_sessionless else bool(server.close_hooks)
                ),
            )
            runner: EndpointRunner = EndpointRunner(server, endpoint, store)
            if store is None:
                server.change_logs.add(endpoint.log_change_for)
                stack.callback(server.change_logs.discard, endpoint.log_change_for)
            else:
                stack.push_async_callback(_cancel, asyncio.create_task(store.run(runner)))
            server.audiences.add(runner.announce)
            stack.callback(server.audiences.discard, runner.announce)
            server.peer_finders.add(runner.find_peer)
            stack.callback(server.peer_finders.discard, runner.find_peer)
            server.session_enders.add(runner.end_session)
            stack.callback(server.session_enders.discard, runner.end_session)
            server.session_counters.add(endpoint.count_sessions)
            stack.callback(server.session_counters.discard, endpoint.count_sessions)
            stack.push_async_callback(runner.close)
            stack.push_async_callback(server.drain_jobs)
            stack.push_async_callback(runner.drain)
            self._running, self._runner = stack.pop_all(), runner
            return runner

    async def _stop(self) -> None:
        if self._running is not None:
            running, self._running = self._running, None
            await running.aclose()


def _listed(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
