"""A connection over Streamable HTTP. The end of input is the deletion of its session."""

import asyncio
import ipaddress
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import cache
from itertools import count
from typing import Any

import httpx2
from attrs import evolve

from ...aio.http.remote import Remote, body_of, events_of, is_stream, stream_of
from ...core.vocabulary import HANDSHAKE_VERSIONS, Json, is_id, member
from ...core.wire import decode
from ...http import mirror
from ...http.client.exchange import Cursor
from ...http.headers import EVENT_STREAM, JSON, METHOD, NAME, SESSION_ID, VERSION
from ...monitor.details import Exit, HttpHead, HttpReply, recorded_headers
from ...monitor.messages import (
    CANCELLED,
    INITIALIZED,
    UNKNOWN_VERSION,
    is_modern,
    members_of,
    params_of,
)
from ...monitor.record import Record
from ...monitor.steps import HeaderMistake, Step
from ..errors import Gone, Unreachable
from .base import LIMITS, Arrival, Output, Transport

_POSTING = {"Content-Type": JSON, "Accept": f"{JSON}, {EVENT_STREAM}"}
#: What each mistake puts in which header. `None` leaves it out.
_WRONG_HEADERS = {
    HeaderMistake.FOREIGN_ORIGIN: ("Origin", "http://foreign.invalid"),
    HeaderMistake.NO_SESSION: (SESSION_ID, None),
    HeaderMistake.UNKNOWN_SESSION: (SESSION_ID, "00000000-0000-4000-8000-000000000000"),
    HeaderMistake.UNKNOWN_VERSION: (VERSION, UNKNOWN_VERSION),
    HeaderMistake.NO_METHOD: (METHOD, None),
    HeaderMistake.WRONG_METHOD: (METHOD, "tools/list"),
    HeaderMistake.WRONG_NAME: (NAME, "mcpfsm://another-resource"),
}
_TOO_MANY_REQUESTS = 429
#: What a trace calls the exchanges that carry no step. The others have the number of theirs.
_GET, _DELETE, _AFTER_DELETE = "get", "delete", "after-delete"
_SESSION_ENDED = Exit(how="ended the session", is_expiry=True)
#: Some servers send a stream's headers only with its first event.
_GET_PATIENCE = 0.05
#: Seconds for each exchange that is made to clean up or to diagnose, and not to judge.
_ERRAND_PATIENCE = 1.0

# Loading the certificates takes longer than a short connection does.
_tls = cache(httpx2.create_ssl_context)


class HttpTransport(Transport):
    is_http = True

    def __init__(
        self, remote: Remote, timeout: float, schema_of_tool: Callable[[object], Json]
    ) -> None:
        super().__init__()
        self._remote, self._timeout, self._schema_of_tool = remote, timeout, schema_of_tool
        self.is_local = _is_local(remote.url.host)
        self._http = self._new_client()
        self._tasks: set[asyncio.Task[None]] = set()
        self._openings: list[asyncio.Task[None]] = []
        #: The exchange of each 2026-07-28 request, to be hung up on in place of a cancel.
        self._modern: dict[object, tuple[int, asyncio.Task[None]]] = {}
        #: The first is in use. A second `initialize` can bring another.
        self._sessions: list[str] = []
        self._check_numbers = count(1)
        self._version: str | None = None
        self._was_reached = self._is_listening = False
        self._failure: BaseException | None = None

    def _new_client(self) -> httpx2.AsyncClient:
        # With no proxy from the environment, since nothing but the given URL is to be contacted.
        return httpx2.AsyncClient(
            headers=self._remote.headers,
            verify=_tls(),
            timeout=httpx2.Timeout(None, connect=2 * self._timeout),
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=1),
            trust_env=False,
        )

    def send(self, step: Step, exchange: int) -> None:
        if step.message is None:
            self._finish(self._start(self._end()), 2 * self._timeout)
            self._arrive(Exit(how="closed"))
            return
        target = params_of(step.message).get("requestId") if step.method == CANCELLED else None
        if is_id(target) and target in self._modern:
            cancelled, task = self._modern[target]
            task.cancel()
            self._arrive(Record("hang-up", exchange=cancelled))
            return
        task = self._start(self._post(step, exchange))
        if step.method == "initialize":
            self._openings.append(task)
        elif not step.has_request:
            # Wait, or a later POST could overtake this one and put the client in the wrong.
            self._finish(task, self._timeout)
            if step.method == INITIALIZED and self._version and not self._is_listening:
                self._is_listening, opened = True, self._loop.create_future()
                self._start(self._listen(opened))
                self._finish(opened, _GET_PATIENCE)
        elif step.method and is_modern(step.message) and is_id(step.message["id"]):
            self._modern[step.message["id"]] = exchange, task

    def poll(self, seconds: float) -> list[Arrival]:
        arrivals = super().poll(seconds)
        if self._failure is not None:
            raise self._failure
        return arrivals

    def close(self) -> None:
        self._loop.run_until_complete(self._close())

    def diagnose(self) -> str | None:
        if not self._loop.run_until_complete(self._announces_endpoint()):
            return None
        return (
            "It speaks only HTTP+SSE, the transport of 2024-11-05, which has been deprecated. "
            "Give the URL of a Streamable HTTP endpoint, which often ends in /mcp."
        )

    def _start(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    def _on_task_done(self, task: "asyncio.Task[None]") -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception():
            self._failure = task.exception()
            self._wake()

    def _finish(self, work: "asyncio.Future[None]", seconds: float) -> None:
        seconds = max(0.0, min(seconds, self.seconds_left()))
        self._loop.run_until_complete(asyncio.wait([work], timeout=seconds))

    # Exchanges.

    def _session_headers(self, session: str | None = None) -> dict[str, str]:
        headers = {SESSION_ID: session or next(iter(self._sessions), None), VERSION: self._version}
        return {name: value for name, value in headers.items() if value}

    def _headers(self, step: Step, modern: Json | None) -> dict[str, str]:
        if modern is None:
            headers = self._session_headers()
        else:
            params, annotations = params_of(modern), {}
            if modern.get("method") == "tools/call":
                with suppress(ValueError):
                    schema = self._schema_of_tool(params.get("name"))
                    annotations = dict(mirror.annotations_of({"inputSchema": schema}))
            values = mirror.mirrored(str(modern.get("method")), params, annotations)
            headers = mirror.headers_for(values)
        if step.header_mistake is not None:
            name, value = _WRONG_HEADERS[step.header_mistake]
            headers.pop(name, None)
            headers |= {name: value} if value else {}
        return _POSTING | headers

    async def _post(self, step: Step, exchange: int) -> None:
        modern = next(filter(is_modern, step.members), None)
        headers = self._headers(step, modern)
        self._record_head(exchange, "POST", headers)
        try:
            async with self._remote.exchange(
                self._http, "POST", headers, step.to_bytes()
            ) as response:
                self._was_reached, status = True, response.status_code
                if status == _TOO_MANY_REQUESTS:
                    raise Unreachable(f"{self._remote.address} answered 429, too many requests")
                is_in_session = headers.get(SESSION_ID) in self._sessions
                if (
                    status == 404
                    and is_in_session
                    and (step.header_mistake is None or await self._is_session_gone())
                ):
                    self._arrive(_SESSION_ENDED)
                    return
                if step.method == "initialize":
                    self._adopt_session(response)
                reply = await self._read(response, step, exchange)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            if not self._was_reached:
                why = str(error) or "timed out"
                raise Gone(f"cannot connect to {self._remote.address}: {why}") from None
            self._arrive(Exit(how="stopped accepting connections", failed=True))
        except httpx2.HTTPError as error:
            self._record_reply(exchange, HttpReply(failure=type(error).__name__))
        else:
            self._record_reply(exchange, reply)

    def _record_head(self, exchange: int | str, verb: str, headers: dict[str, str]) -> None:
        head = HttpHead(verb=verb, headers=recorded_headers(headers))
        self._arrive(Record("head", exchange=exchange, detail=head))

    def _record_reply(self, exchange: int | str, reply: HttpReply) -> None:
        self._arrive(Record("reply", exchange=exchange, detail=reply))

    async def _read(self, response: httpx2.Response, step: Step, exchange: int) -> HttpReply:
        ids = [message["id"] for message in step.members if "id" in message]
        cursor, code, has_body = Cursor(), None, True

        def deliver(data: bytes) -> None:
            for message in members_of(decode(data, LIMITS)) if step.method == "initialize" else ():
                if (
                    version := member(message, "result").get("protocolVersion")
                ) in HANDSHAKE_VERSIONS:
                    self._version = self._version or version
            self._arrive(Output(data, exchange))

        if is_stream(response):
            async for data in stream_of(response, cursor, LIMITS.message_bytes):
                deliver(data)
        else:
            body = await body_of(response, LIMITS.message_bytes)
            value = decode(body, LIMITS)
            answer = value if isinstance(value, dict) else {}
            code, has_body = member(answer, "error").get("code"), bool(body)
            # The body of a refusal need not be JSON-RPC, nor name the request.
            is_json = JSON in response.headers.get("content-type", "")
            is_named = is_id(answer.get("id")) and answer["id"] in ids
            if step.has_request and body and (is_json if response.is_success else is_named):
                deliver(body)
        return evolve(
            _reply_of(response),
            has_body=has_body,
            code=code if type(code) is int else None,
            is_resumable=bool(cursor.last_event_id),
        )

    def _adopt_session(self, response: httpx2.Response) -> None:
        session = response.headers.get(SESSION_ID)
        if session is None or session in self._sessions:
            return
        if session.isascii() and session.isprintable():
            self._sessions.append(session)

    async def _listen(self, opened: "asyncio.Future[None]") -> None:
        headers = {"Accept": EVENT_STREAM, **self._session_headers()}
        self._record_head(_GET, "GET", headers)
        with suppress(httpx2.HTTPError):
            async with self._remote.exchange(self._http, "GET", headers) as response:
                opened.set_result(None)
                if response.status_code == 404 and self._sessions and await self._is_session_gone():
                    self._arrive(_SESSION_ENDED)
                    return
                self._record_reply(_GET, evolve(_reply_of(response), is_open=is_stream(response)))
                if is_stream(response):
                    async for data in stream_of(response, Cursor(), LIMITS.message_bytes):
                        self._arrive(Output(data, _GET))

    async def _is_session_gone(self) -> bool:
        """A server may end a session at any time, and 404 is then right for whatever was sent."""
        ping_id = f"session-check-{next(self._check_numbers)}"
        return await self._status_of_ping(ping_id, self._session_headers()) == 404

    async def _announces_endpoint(self) -> bool:
        """Whether a GET begins with the event that opens an HTTP+SSE connection."""
        with suppress(httpx2.HTTPError, TimeoutError):
            async with (
                asyncio.timeout(_ERRAND_PATIENCE),
                self._new_client() as http,
                self._remote.exchange(http, "GET", {"Accept": EVENT_STREAM}) as response,
            ):
                if is_stream(response):
                    async for event, _ in events_of(response, LIMITS.message_bytes):
                        return bool(event.event == "endpoint")
        return False

    # Ending.

    async def _end(self) -> None:
        await self._hang_up()
        if not self._sessions:
            return
        headers = self._session_headers()
        self._record_head(_DELETE, "DELETE", headers)
        deleted = await self._status_of("DELETE", headers, self._timeout)
        self._record_reply(_DELETE, HttpReply(status=deleted))
        del self._sessions[0]
        if deleted in (200, 204):  # 202 would leave it time.
            self._record_head(_AFTER_DELETE, "POST", _POSTING | headers)
            status = await self._status_of_ping(_AFTER_DELETE, headers)
            self._record_reply(_AFTER_DELETE, HttpReply(status=status))

    async def _status_of_ping(self, ping_id: str, headers: dict[str, str]) -> int | None:
        ping = Step({"jsonrpc": "2.0", "id": ping_id, "method": "ping"})
        return await self._status_of("POST", _POSTING | headers, self._timeout, ping.to_bytes())

    async def _status_of(
        self, verb: str, headers: dict[str, str], seconds: float, body: bytes = b""
    ) -> int | None:
        with suppress(httpx2.HTTPError, TimeoutError):
            async with (
                asyncio.timeout(seconds),
                self._remote.exchange(self._http, verb, headers, body) as response,
            ):
                return response.status_code
        return None

    def _patience_to_clean_up(self) -> float:
        return max(_ERRAND_PATIENCE, min(self._timeout, self.seconds_left()))

    async def _hang_up(self) -> None:
        if self._openings:  # Or the session that one opens could never be deleted.
            await asyncio.wait(self._openings, timeout=self._patience_to_clean_up())
            self._openings.clear()
        while others := self._tasks - {asyncio.current_task()}:
            for task in others:
                task.cancel()
            await asyncio.wait(others, timeout=0.1)

    async def _close(self) -> None:
        await self._hang_up()
        for session in self._sessions:
            headers = self._session_headers(session)
            await self._status_of("DELETE", headers, self._patience_to_clean_up())
        await self._http.aclose()


def _reply_of(response: httpx2.Response) -> HttpReply:
    headers = recorded_headers(response.headers)
    return HttpReply(status=response.status_code, headers=headers, is_stream=is_stream(response))


def _is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
