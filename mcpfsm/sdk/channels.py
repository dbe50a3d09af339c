"""How what an SDK's handler sends reaches its client.

The SDK writes to two channels: that of the message which it is handling, and that of the whole
connection. Both are duck types of its own, `DispatchContext` and `Outbound`.
"""

import asyncio
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import anyio
from mcp.types import CONNECTION_CLOSED, REQUEST_TIMEOUT
from starlette.requests import Request

from ..aio.errors import ConnectionClosed, RequestTimeout, RpcError
from ..aio.server.base import BaseServer
from ..aio.server.call import Call
from ..aio.server.peer import Peer
from ..core.methods import INPUT_METHODS, LOG, PROGRESS
from ..core.violation import LocalProtocolError
from ..core.vocabulary import INVALID_REQUEST, MODERN_VERSIONS, Json, RequestId, member
from .seams import (
    MCPError,
    NoBackChannelError,
    RequestTimeoutError,
    ServerMessageMetadata,
    TransportContext,
)

Params = Mapping[str, Any] | None

#: The channel of the call whose handler is running, or started this task or thread.
call_channel: ContextVar["CallChannel | None"] = ContextVar("mcpfsm.sdk.call", default=None)


def current_call() -> Call:
    """The `Call` that a wrapped tool, prompt, resource or SDK middleware is serving.

    Raises `LookupError` anywhere else, as when the SDK serves the tool natively.
    """
    if (channel := call_channel.get()) is None:
        raise LookupError("There is no call here. Serve this server through mcpfsm.sdk.wrap.")
    return channel.call


def note_tool_error(error: Exception) -> None:
    """A workflow has to know whether its tool failed, or got no answer and may have acted."""
    if (channel := call_channel.get()) is not None:
        channel.call._tool_raised = error


class SessionChannel:
    """To the client of a session, while that lasts. A tool may keep it in `ctx.session`."""

    def __init__(self, server: BaseServer, session_id: str) -> None:
        self._server, self._session_id = server, session_id

    async def send_raw_request(self, method: str, params: Params, opts: Params = None) -> Json:
        if channel := self._channel_of_running_call():
            return await channel.send_raw_request(method, params, opts)
        if (peer := self._server.find_peer(self._session_id)) is None:
            raise NoBackChannelError(method)
        return await _answer_to(method, peer.request(method, _as_json(params)), opts)

    async def notify(self, method: str, params: Params, opts: Params = None) -> None:
        if channel := self._channel_of_running_call():
            await channel.notify(method, params)
        elif peer := self._server.find_peer(self._session_id):
            await _notify(peer, method, params)

    def _channel_of_running_call(self) -> "CallChannel | None":
        """The SDK asks for roots and samplings on the connection's channel, even within a call.

        The call's channel is better: it needs no GET stream, and it also serves a task.
        """
        channel = call_channel.get()
        is_ours = channel is not None and channel.session_channel is self and not channel.is_over
        return channel if is_ours else None


class MessageChannel:
    """The channel of a message that is no `Call`: a notification, or a replayed handshake."""

    can_send_request = True
    progress_token: object = None

    def __init__(
        self,
        session_channel: SessionChannel | None,
        http_request: Request | None,
        request_id: RequestId | None = None,
    ) -> None:
        #: `None` in 2026-07-28, which has no sessions.
        self.session_channel = session_channel
        self.request_id, self._http_request = request_id, http_request
        self.message_metadata = ServerMessageMetadata(request_context=http_request)

    @cached_property
    def cancel_requested(self) -> anyio.Event:
        return anyio.Event()

    @property
    def transport(self) -> TransportContext:
        headers = None if self._http_request is None else self._http_request.headers
        return TransportContext(kind="mcpfsm", can_send_request=True, headers=headers)

    async def send_raw_request(self, method: str, params: Params, opts: Params = None) -> Json:
        if self.session_channel is None:
            raise NoBackChannelError(method)
        return await self.session_channel.send_raw_request(method, params, opts)

    async def notify(self, method: str, params: Params, opts: Params = None) -> None:
        if self.session_channel is not None:
            await self.session_channel.notify(method, params)

    async def progress(
        self, progress: float, total: float | None = None, message: str | None = None
    ) -> None:
        """Nobody waits for this message, so nobody hears of its progress."""


class CallChannel(MessageChannel):
    """The channel of a `Call`. What a tool sends after the call is over goes to the session."""

    is_over = False

    def __init__(
        self, session_channel: SessionChannel | None, http_request: Request | None, call: Call
    ) -> None:
        super().__init__(session_channel, http_request, call.id)
        self.call = call
        self.progress_token = member(call.params, "_meta").get("progressToken")

    async def send_raw_request(self, method: str, params: Params, opts: Params = None) -> Json:
        if self.is_over or (self.call.version in MODERN_VERSIONS and method not in INPUT_METHODS):
            return await super().send_raw_request(method, params, opts)
        if method not in INPUT_METHODS:
            return await _answer_to(method, self.call.peer.request(method, _as_json(params)), opts)
        return await _answer_to(method, self._ask(method, params), opts)

    async def notify(self, method: str, params: Params, opts: Params = None) -> None:
        if self.is_over and self.session_channel is not None:
            await self.session_channel.notify(method, params)
        elif method == PROGRESS and params:
            await self.progress(params["progress"], params.get("total"), params.get("message"))
        elif method == LOG and params and "_meta" not in params:
            with suppress(LocalProtocolError):
                await self.call.log(
                    params["level"], params.get("data"), logger=params.get("logger")
                )
        else:
            await _notify(self.call.peer, method, params)

    async def progress(
        self, progress: float, total: float | None = None, message: str | None = None
    ) -> None:
        # Progress that does not increase is dropped. Natively it does not fail the tool either.
        with suppress(LocalProtocolError):
            if not self.is_over:
                await self.call.progress(progress, total, message)

    async def _ask(self, method: str, params: Params) -> Json:
        name = method.partition("/")[0]
        question: Json = (
            {"method": method, "params": dict(params)} if params else {"method": method}
        )
        try:
            return (await self.call.ask({name: question}))[name]
        except RpcError as error:
            # `ask` wraps the client's own error, which a tool of the SDK expects as it came.
            raise (error.__cause__ or error) from None


def _as_json(params: Params) -> Json | None:
    return None if params is None else dict(params)


async def _notify(peer: Peer, method: str, params: Params) -> None:
    peer.notify(method, _as_json(params))
    await asyncio.sleep(0)
    await peer.wait_for_room()


async def _answer_to(method: str, asking: Awaitable[Json], opts: Params) -> Json:
    """Wait for the client's answer, and fail as the SDK's own channels do."""
    try:
        async with asyncio.timeout((opts or {}).get("timeout")):
            return await asking
    except RpcError as error:
        raise MCPError(error.code, error.message, error.data) from None
    except (RequestTimeout, TimeoutError):
        raise RequestTimeoutError(REQUEST_TIMEOUT, f"Request {method!r} timed out") from None
    except ConnectionClosed:
        raise MCPError(CONNECTION_CLOSED, "Connection closed") from None
    except LocalProtocolError as error:
        raise MCPError(INVALID_REQUEST, str(error)) from None
