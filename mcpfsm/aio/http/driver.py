"""A client's connection over Streamable HTTP: asyncio and httpx2 around a `ClientEndpoint`."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

import httpx2

from ...core.config import ClientConfig
from ...core.wire import printable
from ...http import Abort, ClientEndpoint, ClientExchange
from ..client.driver import Callbacks, ClientDriver
from ..errors import ConnectionClosed
from .auth import WatchedAuth
from .remote import Connections, Remote, body_of, events_of

#: httpx2 can swallow a cancellation, so it is repeated this often until it takes.
_CANCEL_AGAIN_SECONDS = 1.0
_CANNOT_CONNECT = (httpx2.ConnectError, httpx2.ConnectTimeout)


class HttpDriver(ClientDriver):
    def __init__(self, config: ClientConfig, callbacks: Callbacks, remote: Remote) -> None:
        super().__init__(config, callbacks)
        self._address, self._auth = remote.address, remote.auth
        self._endpoint = ClientEndpoint(
            self.dispatcher, clock=self._loop.time, address=self._address
        )
        self._connections = Connections(remote)
        self._exchanges: dict[ClientExchange, asyncio.Task[None]] = {}
        self._poll_timer: asyncio.TimerHandle | None = None
        #: Set after each poll, for those who wait for something to change in the endpoint.
        self._polled = asyncio.Event()
        self._is_disconnected = False
        self._is_reading = True
        self._stream_gaps = 0

    @property
    def is_in_doubt(self) -> bool:
        return self._endpoint.is_in_doubt

    async def may_have_expired(self) -> bool:
        if not self.is_in_doubt:
            return self.expired
        await self._until(lambda: not self.is_in_doubt or self._is_disconnected)
        return self.expired or not self._endpoint._has_passed_check

    async def connect(self) -> None:
        """There is nothing to set up before the first POST."""

    def flush(self) -> None:
        if self._is_disconnected:
            return
        endpoint, events = self._endpoint, []
        for item in endpoint.poll():
            if isinstance(item, ClientExchange):
                self._begin(item)
            elif isinstance(item, Abort):
                self._abort(item.exchange)
            else:
                events.append(item)
        self._poll_at(endpoint.deadline)
        self._polled.set()
        if events:
            self.feed(events)
        if self._stream_gaps != endpoint.stream_gaps:
            self._stream_gaps = endpoint.stream_gaps
            self.on_gap()
        if self.stream_refusal is None and (status := endpoint.stream_refusal):
            reason = f"{self._address} offers no stream for changes: it answered HTTP {status}"
            self.stream_refusal = ConnectionClosed(reason)
            self.stream_refusal.status = status
            self.on_stream_refused()
        if endpoint.expired and not self.expired:
            self.expired = True
            self.on_expiry()

    async def disconnect(self) -> None:
        try:
            if self.expired:  # Requests still on their way have to hear so, to be sent again.
                await asyncio.wait([self.closed])
            self._endpoint.close()
            self.flush()
            await self._until(lambda: self._endpoint.is_closed or self._is_disconnected)
        finally:
            self._is_disconnected = True
            self._poll_at(None)
            self._polled.set()
            for exchange in self._exchanges:
                self._abort(exchange)
            if self._exchanges:
                await asyncio.wait(self._exchanges.values())
            await self._connections.close()

    def set_reading(self, is_reading: bool) -> None:
        self._is_reading = is_reading
        self._polled.set()

    def _poll_at(self, when: float | None) -> None:
        if self._poll_timer is not None:
            self._poll_timer.cancel()
        self._poll_timer = None if when is None else self._loop.call_at(when, self.flush)

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._polled.clear()
            await self._polled.wait()

    def _begin(self, exchange: ClientExchange) -> None:
        task = self._exchanges[exchange] = self._loop.create_task(self._run(exchange))
        task.add_done_callback(lambda _: self._exchanges.pop(exchange))

    def _abort(self, exchange: ClientExchange) -> None:
        if task := self._exchanges.get(exchange):
            task.cancel()
            self._loop.call_later(_CANCEL_AGAIN_SECONDS, self._abort, exchange)

    async def _run(self, exchange: ClientExchange) -> None:
        failure, unreadable, unsent = None, False, False
        waiting = partial(self._endpoint._waiting_for_user, exchange)
        auth = WatchedAuth(self._auth, waiting) if self._auth else None
        try:
            async with self._connections.send(exchange, auth) as response:
                await self._read(exchange, response)
        except Exception as error:  # Whatever it is, the caller must not be left to time out.
            failure = self._explain(error)
            unreadable = isinstance(error, httpx2.SSEError | httpx2.DecodingError)
            unsent = isinstance(error, _CANNOT_CONNECT)
            if auth and not auth.is_with_server and exchange.status is None:
                failure, unsent = f"auth failed: {_text_of(error)}", auth.refusal is None
                if (refusal := auth.refusal) is not None:
                    self._endpoint.receive_head(exchange, refusal.status_code, refusal.headers)
        self._endpoint.end(exchange, failure, unreadable=unreadable, unsent=unsent)
        self.flush()

    async def _read(self, exchange: ClientExchange, response: httpx2.Response) -> None:
        endpoint, limit = self._endpoint, self.dispatcher.config.limits.message_bytes
        endpoint.receive_head(exchange, response.status_code, response.headers)
        self.flush()
        if not exchange.is_stream:
            endpoint.receive_body(exchange, await body_of(response, limit))
            self.flush()
            return
        on_bytes = partial(endpoint.receive_keep_alive, exchange)
        async for each, terminated in events_of(response, limit, on_bytes):
            fields: dict[str, Any] = {"event": each.event, "id": each.id, "retry": each.retry}
            endpoint.receive_event(exchange, each.data, terminated=terminated, **fields)
            self.flush()
            await self._until(lambda: self._is_reading and not endpoint.should_pause(exchange))

    def _explain(self, error: Exception) -> str:
        detail = _text_of(error)
        if isinstance(error, _CANNOT_CONNECT):
            return f"cannot connect to {self._address}: {detail}"
        return f"the exchange with {self._address} failed: {detail}"


def _text_of(error: Exception) -> str:
    return printable(str(error)[:200]) or type(error).__name__
