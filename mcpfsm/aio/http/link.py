"""A client's connection over Streamable HTTP: a POST for each message, in either era."""

import asyncio
import json
import re
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from typing import Any

import httpx2

from ...core.config import ClientConfig
from ...core.events import Event, Failed, Response
from ...core.vocabulary import META_VERSION, MODERN, Json, RequestId, member
from ...core.wire import decode, printable
from ..client.driver import Callbacks, ClientDriver
from ..driver import logger
from ..errors import ConnectionClosed, SessionExpired
from . import mirror
from .remote import Cursor, Remote, body_of, is_stream, stream_of

_POSTING = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
_SESSION = "Mcp-Session-Id"
_SESSION_ID = re.compile(r"[!-~]+")
_EXPIRED = "the server no longer knows the session"
#: For steps that are a courtesy, and that a server may never complete.
_PATIENCE_SECONDS = 1.0
_LONGEST_BACKOFF_SECONDS = 30


class _Lost(Exception):
    """The exchange ended with no answer. The text says how."""


class HttpLink(ClientDriver):
    """`on_expiry` is called when an idle session turns out to be gone."""

    def __init__(
        self,
        config: ClientConfig,
        callbacks: Callbacks,
        remote: Remote,
        on_expiry: Callable[[], Coroutine[Any, Any, None]],
    ) -> None:
        super().__init__(config, callbacks)
        self._remote, self._on_expiry = remote, on_expiry
        self._http = remote.connect()
        self._session_id: str | None = None
        self._annotations: dict[str, mirror.Annotations] = {}
        self._exchanges: set[asyncio.Task[None]] = set()
        #: The exchange of each request that has no outcome yet.
        self._asking: dict[RequestId, asyncio.Task[None]] = {}
        self._telling: set[asyncio.Task[None]] = set()
        #: The last POST that later ones must not overtake.
        self._barrier: asyncio.Task[None] | None = None

    async def connect(self) -> None:
        """There is nothing to set up before the first POST."""

    def flush(self) -> None:
        for outgoing in self.dispatcher.messages_to_send():
            if outgoing.data and not self._http.is_closed:
                self._dispatch(json.loads(outgoing.data), outgoing.data)

    async def disconnect(self) -> None:
        try:
            if self.expired:  # Requests still on their way have to hear so, to be sent again.
                await asyncio.wait([self.closed])
            if self._telling:
                await asyncio.wait(self._telling, timeout=_PATIENCE_SECONDS)
            await self._stop_exchanges()
            if self._session_id and not self.expired and not self._http.is_closed:
                await self._delete()
        finally:
            await self._stop_exchanges()
            await self._http.aclose()

    def feed(self, events: Iterable[Event]) -> None:
        events = list(events)
        for event in events:
            if isinstance(event, Response | Failed):
                self._let_go(event.id)
        super().feed(events)

    def closed_error(self, reason: str) -> ConnectionClosed:
        return SessionExpired(reason) if reason == _EXPIRED else ConnectionClosed(reason)

    # Sending.

    def _dispatch(self, payload: Any, data: bytes) -> None:
        message: Json = payload if isinstance(payload, dict) else {}
        method = message.get("method")
        if method == "notifications/cancelled":
            request_id = member(message, "params")["requestId"]
            if self._is_modern(message):  # Hanging up is the cancel.
                self._let_go(request_id, 0)
                return
            self._let_go(request_id)
        after = self._barrier if method else None
        if method and "id" in message:
            task = self._asking[message["id"]] = self._run(self._ask(message, data, after))
        else:
            task = self._run(self._tell_server(message, data, after))
            self._telling.add(task)
            task.add_done_callback(self._telling.discard)
        if method in ("notifications/initialized", "logging/setLevel"):
            self._barrier = task

    async def _ask(self, request: Json, data: bytes, after: asyncio.Task[None] | None) -> None:
        reason = "the server ended its reply before it had answered"
        try:
            await _passed(after)
            await self._post(request, data)
        except Exception as error:  # Whatever it is, the caller must not be left to time out.
            reason = self._explain(error)
        self._asking.pop(request["id"], None)
        self.feed(self.dispatcher.lose(request["id"], reason))

    async def _tell_server(
        self, message: Json, data: bytes, after: asyncio.Task[None] | None
    ) -> None:
        confirms = message.get("method") == "notifications/initialized"
        try:
            await _passed(after)
            async with asyncio.timeout(self.dispatcher.config.request_timeout):
                await self._post(message, data)
        except Exception as error:
            logger.info("A message was not delivered: %s", self._explain(error))
            # A session that was never confirmed is of no use.
            self.expired |= confirms and self._session_id is not None
            return
        if confirms and not self._is_modern({}):
            # What the server announces before the stream is open is lost.
            opened = asyncio.Event()
            self._run(self._listen(opened))
            with suppress(TimeoutError):
                await asyncio.wait_for(opened.wait(), _PATIENCE_SECONDS)

    async def _post(self, message: Json, data: bytes) -> None:
        headers, cursor = self._headers_for(message), Cursor()
        if self.expired:
            raise _Lost(_EXPIRED)
        async with self._remote.exchange(self._http, "POST", _POSTING | headers, data) as response:
            if response.status_code == 404 and _SESSION in headers:
                self.expired = True
                raise _Lost(_EXPIRED)
            if message.get("method") == "initialize" and response.is_success:
                self._adopt_session(response.headers.get(_SESSION))
            if not is_stream(response):
                await self._read_whole(response, message)
                return
            with suppress(httpx2.NetworkError, httpx2.RemoteProtocolError):
                await self._read_stream(response, cursor, message)
        if "method" in message and cursor.last_event_id and not self._is_modern(message):
            await self._resume(message, cursor)

    def _is_modern(self, message: Json) -> bool:
        if "id" in message and "method" in message:
            return META_VERSION in member(member(message, "params"), "_meta")
        agreement = self.dispatcher.agreement
        is_handshake = message.get("method") == "notifications/initialized"
        return agreement is not None and agreement.version == MODERN and not is_handshake

    def _headers_for(self, message: Json) -> dict[str, str]:
        if not self._is_modern(message):
            return self._session_headers()
        params = member(message, "params")
        tool = params.get("name") if message.get("method") == "tools/call" else None
        annotations = self._annotations.get(tool, {}) if isinstance(tool, str) else {}
        values = mirror.mirrored(message.get("method", ""), params, annotations)
        return {mirror.VERSION: MODERN, **mirror.headers_for(values)}

    def _session_headers(self) -> dict[str, str]:
        headers = {_SESSION: self._session_id} if self._session_id else {}
        agreement = self.dispatcher.agreement
        if agreement is not None and agreement.version != MODERN:
            headers[mirror.VERSION] = agreement.version
        return headers

    def _adopt_session(self, session_id: str | None) -> None:
        if session_id is not None and not _SESSION_ID.fullmatch(session_id):
            raise _Lost(f"the server's {_SESSION} is not visible ASCII")
        self._session_id = session_id

    async def _delete(self) -> None:
        with suppress(httpx2.HTTPError, TimeoutError):
            async with (
                asyncio.timeout(2 * _PATIENCE_SECONDS),
                self._remote.exchange(self._http, "DELETE", self._session_headers()),
            ):
                self._session_id = None

    # Receiving.

    async def _read_whole(self, response: httpx2.Response, sent: Json) -> None:
        limits = self.dispatcher.config.limits
        body = await body_of(response, limits.message_bytes)
        value = decode(body, limits)
        is_request = "id" in sent and "method" in sent
        if response.is_success:
            if is_request and body.strip():
                self._receive(value, body, sent)
            return
        error = member(value, "error") if isinstance(value, dict) else {}
        is_sound = type(error.get("code")) is int and isinstance(error.get("message"), str)
        if is_request and is_sound and response.status_code in (400, 404):
            # A server that refused before reading the body could not know the id.
            self._receive({"jsonrpc": "2.0", "id": sent["id"], "error": error}, body, sent)
            return
        said = f": {printable(error['message'][:200])}" if is_sound else ""
        raise _Lost(f"{self._remote.address} answered HTTP {response.status_code}{said}")

    async def _read_stream(self, response: httpx2.Response, cursor: Cursor, sent: Json) -> None:
        limits = self.dispatcher.config.limits
        async for data in stream_of(response, cursor, limits.message_bytes):
            self._receive(decode(data, limits), data, sent)

    def _receive(self, value: Any, data: bytes, sent: Json) -> None:
        if sent.get("method") == "tools/list" and self._is_modern(sent) and isinstance(value, dict):
            self._learn_tools(member(value, "result"))
        # `receive` takes no str, so a body that is a JSON string goes in as its bytes.
        self.feed(self.dispatcher.receive(data + b"\n" if isinstance(value, str) else value))

    def _learn_tools(self, page: Json) -> None:
        """Note what each tool wants mirrored, and hide those that ask for the impossible."""
        usable = mirror.annotated_tools(page)
        self._annotations |= usable
        if isinstance(page.get("tools"), list):
            named = [tool for tool in page["tools"] if isinstance(tool, dict)]
            page["tools"] = [tool for tool in named if str(tool.get("name")) in usable]

    async def _resume(self, request: Json, cursor: Cursor) -> None:
        """A server may close a stream early and be polled. The request's timeout ends this."""
        while request.get("id") in self._asking:
            await asyncio.sleep(cursor.retry_seconds)
            with suppress(httpx2.NetworkError, httpx2.RemoteProtocolError):
                status = await self._get(cursor, request)
                self.expired |= status == 404
                if status is not None and status < 500:
                    raise _Lost(f"the server closed the stream, and resuming it got HTTP {status}")

    async def _listen(self, opened: asyncio.Event) -> None:
        """Keep the session's GET stream open, if the server offers one."""
        cursor, failures, has_streamed = Cursor(), 0, False

        def on_open() -> None:
            nonlocal failures, has_streamed
            failures, has_streamed = 0, True
            opened.set()

        while not self.expired:
            failures += 1
            status = None
            with suppress(httpx2.HTTPError):
                status = await self._get(cursor, {}, on_open)
            opened.set()
            # From a server that never streamed, 404 only means that it has no such route.
            if status == 404 and has_streamed and self._session_id:
                self.expired = True
                self.spawn(self._report_expiry())
            elif status is not None and status < 500 and status != 409:
                return
            await asyncio.sleep(cursor.retry_seconds + min(failures, _LONGEST_BACKOFF_SECONDS))

    async def _report_expiry(self) -> None:
        with suppress(ConnectionClosed, TimeoutError):  # The next request will try again.
            await self._on_expiry()

    async def _get(
        self, cursor: Cursor, sent: Json, on_open: Callable[[], None] = lambda: None
    ) -> int | None:
        """Read a GET stream to its end, or return the status that came in its place."""
        headers = {"Accept": "text/event-stream", **self._session_headers(), **cursor.headers}
        async with self._remote.exchange(self._http, "GET", headers) as response:
            if not is_stream(response):
                return response.status_code
            on_open()
            await self._read_stream(response, cursor, sent)
        return None

    # Exchanges.

    def _run(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._loop.create_task(work)
        self._exchanges.add(task)
        task.add_done_callback(self._exchanges.discard)
        return task

    def _let_go(self, request_id: RequestId, patience: float = _PATIENCE_SECONDS) -> None:
        """A reply that the server ends by itself leaves its connection fit for the next POST."""
        if task := self._asking.pop(request_id, None):
            timer = self._loop.call_later(patience, task.cancel)
            task.add_done_callback(lambda _: timer.cancel())

    async def _stop_exchanges(self) -> None:
        while self._exchanges:
            for task in self._exchanges:
                task.cancel()
            await asyncio.wait(self._exchanges, timeout=_PATIENCE_SECONDS)

    def _explain(self, error: Exception) -> str:
        if isinstance(error, _Lost):
            return str(error)
        detail = printable(str(error)[:200]) or type(error).__name__
        if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
            return f"cannot connect to {self._remote.address}: {detail}"
        return f"the exchange with {self._remote.address} failed: {detail}"


async def _passed(barrier: asyncio.Task[None] | None) -> None:
    if barrier is not None and not barrier.done():
        await asyncio.wait([barrier])
