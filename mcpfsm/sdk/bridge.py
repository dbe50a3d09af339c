"""Hands the client's messages to an SDK's handlers, as its own transports would."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any

from starlette.requests import Request

from ..aio.driver import logger
from ..aio.errors import RpcError
from ..aio.server.base import BaseServer
from ..aio.server.call import Call
from ..core.connection import ConnectionState
from ..core.session import Session
from ..core.violation import LocalProtocolError
from ..core.vocabulary import (
    HANDSHAKE_VERSIONS,
    META_CAPABILITIES,
    META_CLIENT_INFO,
    META_VERSION,
    MODERN,
    MODERN_VERSIONS,
    Json,
    member,
)
from .channels import CallChannel, MessageChannel, call_channel
from .http import HttpSide
from .scopes import Lifespan, in_cancel_scope
from .seams import (
    Connection,
    Envelope,
    Internals,
    MCPError,
    ServerRunner,
    SingleRunner,
    dump,
    event_to_notification,
    modern_error_data,
)
from .sessions import HostedSessions, Runner


class SdkBridge:
    """Runs the wrapped server's lifespan, and its handler for each request and notification."""

    def __init__(self, server: BaseServer, internals: Internals) -> None:
        self._server, self._internals = server, internals
        self.http = HttpSide(internals)
        self._lifespan = Lifespan(self._running)
        self._sessions = HostedSessions(server, self._new_runner)
        server.on_startup(self._lifespan.start)
        server.on_shutdown(self._lifespan.stop)
        server.on_ready(self._on_ready)
        # Not `on_close`, which would also run a hook after every 2026-07-28 POST.
        server.close_hooks.append(self._sessions.close)

    async def serve(self, call: Call) -> Json:
        return await in_cancel_scope(partial(self._serve, call))

    async def notify(self, method: str, session: Session, params: Json) -> None:
        await in_cancel_scope(partial(self._notify, method, session, params))

    async def _serve(self, call: Call) -> Json:
        http_request = self._enter_transport(call)
        try:
            if call.version in MODERN_VERSIONS:
                return await self._serve_sessionless(call, http_request)
            return await self._serve_in_session(call, http_request)
        except Exception as exception:
            error = dump(modern_error_data(exception))  # It logs what is no error of the protocol.
            raise RpcError(error["code"], error["message"], error.get("data")) from exception

    async def _serve_sessionless(self, call: Call, http_request: Request | None) -> Json:
        channel = CallChannel(None, http_request, call)
        # Each resource of a listen comes as a subscribe, which the SDK has only in a handshake.
        version = HANDSHAKE_VERSIONS[-1] if call.method == "resources/subscribe" else MODERN
        if "_meta" not in call.params:  # The read that decides whether a listen hears an update.
            call.params["_meta"] = {META_VERSION: MODERN, META_CAPABILITIES: {}}
        envelope = version, call.client_info or None, call.client_capabilities
        runner = self._new_single_runner(envelope, channel)
        try:
            return await _run(runner, channel)
        finally:
            await runner.close()

    async def _serve_in_session(self, call: Call, http_request: Request | None) -> Json:
        hosted = self._sessions.of(call.session)
        hosted.calls_running += 1
        try:
            await hosted.catch_up(call.session, http_request)
            return await _run(hosted.runner, CallChannel(hosted.channel, http_request, call))
        finally:
            hosted.calls_running -= 1
            # A task may begin after its session has ended, and no hook is left to close this.
            if call.session.state is ConnectionState.CLOSED and not hosted.calls_running:
                await self._sessions.close(call.session)

    async def _notify(self, method: str, session: Session, params: Json) -> None:
        http_request = self._enter_transport(None)
        if session.agreement is None:
            meta = member(params, "_meta")
            envelope = MODERN, meta.get(META_CLIENT_INFO), meta.get(META_CAPABILITIES)
            channel = MessageChannel(None, http_request)
            runner = self._new_single_runner(envelope, channel)
            try:
                await runner.on_notify(channel, method, params)
            finally:
                await runner.close()
            return
        hosted = self._sessions.of(session)
        try:
            await hosted.catch_up(session, http_request)
        except MCPError as refusal:
            logger.info("Dropped %s: the wrapped server refuses the client: %r", method, refusal)
        else:
            channel = MessageChannel(hosted.channel, http_request)
            await hosted.runner.on_notify(channel, method, params or None)

    def _on_ready(self, session: Session) -> None:
        """In a task, since requests wait for this hook and the SDK's handler may ask for roots."""
        self._sessions.of(session).start_task(self._notify_initialized(session))

    async def _notify_initialized(self, session: Session) -> None:
        try:
            await self.notify("notifications/initialized", session, {})
        except Exception:
            logger.exception("The wrapped server failed on a new session.")

    def _enter_transport(self, call: Call | None) -> Request | None:
        """Set up this task's context, and return what the SDK's handler gets as `ctx.request`."""
        call_channel.set(None)
        request, transport = self.http.request(), None
        if request is not None:
            transport = "streamable-http"
        elif call is not None and call.headers:  # Those of `Client(server, headers=...)`.
            headers = [(name.encode(), value.encode()) for name, value in call.headers.items()]
            request = Request({"type": "http", "method": "POST", "path": "/", "headers": headers})
        elif self._server.has_one_client:
            transport = "stdio"
        self._internals.set_transport(transport)
        return request

    def _new_runner(self, connection: Connection) -> Runner:
        return ServerRunner(self._internals.lowlevel, connection, self._lifespan.state)

    def _new_single_runner(self, envelope: Envelope, channel: MessageChannel) -> SingleRunner:
        return SingleRunner(self._internals.lowlevel, self._lifespan.state, envelope, channel)

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[Any]:
        lowlevel = self._internals.lowlevel
        async with lowlevel.lifespan(lowlevel) as state, AsyncExitStack() as stack:
            self._server.configure()  # A lifespan may add handlers and extensions.
            if bus := self._internals.bus():
                stack.callback(bus.subscribe(self._announce))
            stack.push_async_callback(self._sessions.close_all)
            if self._server.redis_url is not None:
                stack.callback(asyncio.create_task(self._sessions.close_idle_for_ever()).cancel)
            yield state

    def _announce(self, event: Any) -> None:
        notification = dump(event_to_notification(event, {}))
        uri = notification["params"].get("uri")
        with suppress(LocalProtocolError):  # The change of a list that this server does not have.
            self._server.announce(notification["method"], None if uri is None else {"uri": uri})


async def _run(runner: Runner, channel: CallChannel) -> Json:
    call = channel.call
    params = call.params
    if call.task_id is not None:  # The task is mcpfsm's, and the SDK is to see an ordinary call.
        params = {key: value for key, value in params.items() if key != "task"}
    call_channel.set(channel)
    try:
        return await runner.on_request(channel, call.method, params or None)
    finally:
        channel.is_over = True
