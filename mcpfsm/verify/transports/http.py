"""A connection over Streamable HTTP. The end of input is the deletion of its session."""

import asyncio
import ipaddress
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from contextlib import aclosing, suppress
from functools import cache
from http import HTTPStatus
from itertools import count
from typing import Any

import h11
import httpx2
from attrs import Factory, define, evolve

from ...aio.http.remote import Remote, body_of, events_of, is_stream
from ...core.vocabulary import BATCHING_VERSION, HANDSHAKE_VERSIONS, Json, is_id, member
from ...core.wire import decode, quote
from ...http import mirror
from ...http.client.exchange import Cursor
from ...http.headers import EVENT_STREAM, JSON, LAST_EVENT_ID, METHOD, NAME, SESSION_ID, VERSION
from ...monitor.details import EventId, Exit, HttpHead, HttpReply, recorded_headers
from ...monitor.messages import (
    CANCELLED,
    INITIALIZED,
    UNKNOWN_VERSION,
    is_modern,
    members_of,
    params_of,
)
from ...monitor.record import Record
from ...monitor.steps import (
    DROPS,
    GET_DISRUPTIONS,
    LATE_SECONDS,
    RESUMPTIONS,
    Disruption,
    HeaderMistake,
    JsonLayout,
    Step,
)
from ..errors import Gone, Unreachable
from .base import LIMITS, Arrival, Output, Transport, pieces_of

_POSTING = {"Content-Type": JSON, "Accept": f"{JSON}, {EVENT_STREAM}"}
_POSTING_LOOSELY = {"Content-Type": f"{JSON}; charset=utf-8", "Accept": f"{EVENT_STREAM},{JSON}"}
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
#: What a trace calls the exchanges that carry no step. The others have the number of theirs.
_GET, _DELETE, _AFTER_DELETE, _FOREIGN = "get", "delete", "after-delete", "foreign"
_SESSION_ENDED = Exit(how="ended the session", is_expiry=True)
#: Some servers send a stream's headers only with its first event.
_GET_PATIENCE = 0.05
#: Seconds for each exchange that is made to clean up or to diagnose, and not to judge.
_ERRAND_PATIENCE = 1.0
#: Seconds: until a POST is dropped, between tries at a GET, and for which reading is put off.
_DROP_SECONDS, _RETRY_SECONDS, _PAUSE_SECONDS = 0.04, 0.05, 0.2
#: A server refuses a GET with one of these for as long as it takes the dropped stream to be open.
_STILL_OPEN = (400, 409, 423, 500, 503)
_MOST_GETS = 200

# Loading the certificates takes longer than a short connection does.
_tls = cache(httpx2.create_ssl_context)


@define(eq=False)
class _Stream:
    """An exchange's events, over all the connections that it takes to read them."""

    exchange: int | str
    #: The ids, as text, of the requests that it has yet to answer.
    unanswered: set[str] = Factory(set)
    cursor: Cursor = Factory(lambda: Cursor(retry_seconds=_RETRY_SECONDS))
    #: As far as it has come.
    reply: HttpReply = Factory(HttpReply)


@define
class _InPieces:
    """A body in two writes. It can be sent again, as it is after a redirect."""

    body: bytes

    async def __aiter__(self) -> AsyncIterator[bytes]:
        first, second = pieces_of(self.body)
        yield first
        await asyncio.sleep(_RETRY_SECONDS / 10)
        yield second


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
        #: Each `initialize` whose reply has yet to begin.
        self._openings: set[asyncio.Task[Any] | None] = set()
        #: The exchange of each 2026-07-28 request, to be hung up on in place of a cancel.
        self._modern: dict[object, tuple[int, asyncio.Task[None]]] = {}
        #: The first is in use. A second `initialize` can bring another.
        self._sessions: list[str] = []
        self._check_numbers = count(1)
        self._version: str | None = None
        self._was_reached = self._is_listening = self._has_event_ids = False
        self._has_refused_origin = False
        self._failure: BaseException | None = None
        #: The GET streams, oldest first.
        self._gets: dict[_Stream, asyncio.Task[None]] = {}
        self._get_numbers = count(2)
        self._cancelled: set[str] = set()
        #: While this is clear, the body of no reply is read.
        self._reading = asyncio.Event()
        self._reading.set()

    def another(self) -> "HttpTransport":
        other = HttpTransport(self._remote, self._timeout, self._schema_of_tool)
        other._clients, other.seconds_left = self._clients, self.seconds_left
        other._was_reached = self._was_reached
        self._clients.append(other)
        return other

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
            self._finish(self._start(self._end(step)), 2 * self._timeout)
            self._arrive(Exit(how="closed"))
            return
        target = params_of(step.message).get("requestId") if step.method == CANCELLED else None
        if is_id(target) and target in self._modern:
            cancelled, task = self._modern[target]
            task.cancel()
            self._arrive(Record("hang-up", exchange=cancelled))
            return
        self._cancelled.update([str(target)] if is_id(target) else [])
        if step.disruption in GET_DISRUPTIONS:
            self._disrupt_gets(step.disruption)
        if step.delays_reading or step.disruption is Disruption.STALLED:
            self._reading.clear()
        task = self._start(self._post(step, exchange))
        if step.delays_reading:
            self._finish(self._start(asyncio.sleep(_PAUSE_SECONDS)), 2 * _PAUSE_SECONDS)
            self._reading.set()
        if step.method == "initialize":
            self._openings.add(task)
        elif not step.has_request:
            # Wait, or a later POST could overtake this one and put the client in the wrong.
            self._finish(task, self._timeout)
            if step.method == INITIALIZED and self._version and not self._is_listening:
                self._is_listening = True
                self._open_get(_Stream(_GET))
        elif step.method and is_modern(step.message) and is_id(step.message["id"]):
            self._modern[step.message["id"]] = exchange, task

    def take_arrivals(self) -> list[Arrival]:
        arrivals = super().take_arrivals()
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
        # A client of that revision does not know the header yet.
        version = None if self._version == BATCHING_VERSION else self._version
        headers = {SESSION_ID: session or next(iter(self._sessions), None), VERSION: version}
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
        return (_POSTING_LOOSELY if step.layout is JsonLayout.LOOSE else _POSTING) | headers

    async def _post(self, step: Step, exchange: int) -> None:
        modern = next(filter(is_modern, step.members), None)
        headers, body = self._headers(step, modern), step.to_bytes()
        self._record_head(exchange, "POST", headers)
        if step.disruption is Disruption.CUT:
            headers |= {"Content-Length": str(len(body))}
            await self._reply_to("POST", headers, self._timeout, body[: len(body) // 2])
            self._arrive(Record("hang-up", exchange=exchange))
            return
        ids = {str(each["id"]) for each in step.members if "id" in each and "method" in each}
        stream, drop = _Stream(exchange, ids), asyncio.timeout(None)
        try:
            async with drop:
                # Where streams have event ids, wait for one, or a slow server is never resumed.
                will_have_id = self._has_event_ids and step.disruption in RESUMPTIONS
                if step.disruption in DROPS and not will_have_id:
                    drop.reschedule(self._loop.time() + _DROP_SECONDS)
                sent = _InPieces(body) if step.split else body
                sized = headers | {"Content-Length": str(len(body))}
                async with self._remote.exchange(self._http, "POST", sized, sent) as response:
                    await self._stop_if_unavailable(response, step, exchange)
                    if not await self._take_head(response, step, headers):
                        return
                    await self._read(response, step, stream)
        except TimeoutError:
            self._arrive(Record("hang-up", exchange=exchange))
            if not (step.disruption in RESUMPTIONS and stream.cursor.last_event_id):
                return
            is_late = step.disruption is Disruption.RESUMED_LATE
            stream.cursor.retry_seconds = LATE_SECONDS if is_late else 0
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            if not self._was_reached:
                why = str(error) or "timed out"
                raise Gone(f"cannot connect to {self._remote.address}: {why}") from None
            self._arrive(Exit(how="stopped accepting connections", failed=True))
            return
        except httpx2.HTTPError as error:
            stream.reply = evolve(stream.reply, failure=type(error).__name__)
        if stream.cursor.last_event_id and modern is None and step.header_mistake is None:
            stream.reply = evolve(stream.reply, is_resumable=await self._resume(stream, step))
        self._record_reply(exchange, stream.reply)

    async def _stop_if_unavailable(
        self, response: httpx2.Response, step: Step, exchange: int
    ) -> None:
        """A server that limits our rate, or that can open no session, cannot be judged further."""
        address, status = self._remote.address, response.status_code
        if status == HTTPStatus.TOO_MANY_REQUESTS:
            raise Unreachable(f"{address} answered 429, too many requests")
        if status == HTTPStatus.SERVICE_UNAVAILABLE and (exchange, step.method) == (
            0,
            "initialize",
        ):
            body = await body_of(response, LIMITS.message_bytes)
            errors = (member(each, "error") for each in members_of(decode(body, LIMITS)))
            said = next(errors, {}).get("message") or body.decode(errors="replace")
            raise Unreachable(f"{address} answered 503 to initialize ({quote(said)})")

    async def _take_head(
        self, response: httpx2.Response, step: Step, headers: dict[str, str]
    ) -> bool:
        """False if it says that the session has ended."""
        self._was_reached, status = True, response.status_code
        may_have_ended = status == 404 and headers.get(SESSION_ID) in self._sessions
        if may_have_ended and (step.header_mistake is None or await self._is_session_gone()):
            self._arrive(_SESSION_ENDED)
            return False
        self._has_refused_origin |= step.header_mistake is HeaderMistake.FOREIGN_ORIGIN and (
            response.is_client_error
        )
        if step.method == "initialize":
            self._adopt_session(response)
            self._openings.discard(asyncio.current_task())
        return True

    async def _resume(self, stream: _Stream, step: Step) -> bool:
        """Read on until it has brought its answers. False if the server refuses."""
        cursor, refusals = stream.cursor, 0
        for _ in range(_MOST_GETS):
            if not stream.unanswered - self._cancelled or cursor.retry_seconds > self._timeout / 2:
                return True
            await asyncio.sleep(cursor.retry_seconds)
            cursor.retry_seconds = _RETRY_SECONDS
            with suppress(httpx2.HTTPError):
                headers = self._begin_get(stream)
                async with self._remote.exchange(self._http, "GET", headers) as response:
                    refusals = 0 if is_stream(response) else refusals + 1
                    is_final = refusals * _RETRY_SECONDS > min(_ERRAND_PATIENCE, self._timeout / 4)
                    if refusals and (is_final or response.status_code not in _STILL_OPEN):
                        return False
                    async with aclosing(self._events(response, stream, step)) as events:
                        async for _ in events:
                            if not stream.unanswered:
                                break
        await asyncio.Event().wait()  # The answer is still owed, and whoever waits for it gives up.
        return True

    def _record_head(self, exchange: int | str, verb: str, headers: dict[str, str]) -> None:
        head = HttpHead(verb=verb, headers=recorded_headers(headers))
        self._arrive(Record("head", exchange=exchange, detail=head))

    def _record_reply(self, exchange: int | str, reply: HttpReply) -> None:
        self._arrive(Record("reply", exchange=exchange, detail=reply))

    async def _read(self, response: httpx2.Response, step: Step, stream: _Stream) -> None:
        """Raises `TimeoutError` where the step drops its stream at an event."""
        stream.reply = evolve(_reply_of(response), has_body=True)
        if is_stream(response):
            async with aclosing(self._events(response, stream, step)) as events:
                async for has_message in events:
                    # One kind of drop waits for a message, which must then not be replayed.
                    is_due = has_message or step.disruption is not Disruption.RESUMED
                    is_due = is_due and bool(stream.unanswered and stream.cursor.last_event_id)
                    if is_due and step.disruption in DROPS:
                        raise TimeoutError
            return
        await self._reading.wait()
        body = await body_of(response, LIMITS.message_bytes)
        value = decode(body, LIMITS)
        answer = value if isinstance(value, dict) else {}
        code = member(answer, "error").get("code")
        code = code if type(code) is int else None
        stream.reply = evolve(stream.reply, has_body=bool(body), code=code)
        # The body of a refusal need not be JSON-RPC, nor name the request.
        is_json = JSON in response.headers.get("content-type", "")
        is_named = is_id(answer.get("id")) and str(answer["id"]) in stream.unanswered
        if step.has_request and body and (is_json if response.is_success else is_named):
            self._deliver(body, stream, step)

    async def _events(
        self, response: httpx2.Response, stream: _Stream, step: Step | None = None
    ) -> AsyncGenerator[bool, None]:
        """Record each event that any client would find, and say whether it had a message."""
        if not is_stream(response):
            return
        last_id = ""  # An event with no id has that of the one before.
        await self._reading.wait()
        async for event, is_terminated in events_of(response, LIMITS.message_bytes):
            await self._reading.wait()
            if not is_terminated:
                continue
            stream.cursor.record_event(event.id, event.retry)
            if event.id != last_id and (last_id := event.id).strip() == stream.cursor.last_event_id:
                detail, self._has_event_ids = EventId(id=last_id), True
                self._arrive(Record("event", exchange=stream.exchange, detail=detail))
            if has_message := event.event == "message" and bool(event.data.strip()):
                self._deliver(event.data.encode(), stream, step)
            yield has_message

    def _deliver(self, data: bytes, stream: _Stream, step: Step | None) -> None:
        for message in members_of(decode(data, LIMITS)) if step else ():
            if "method" not in message:
                stream.unanswered.discard(str(message.get("id")))
            version = member(message, "result").get("protocolVersion")
            if step and step.method == "initialize" and version in HANDSHAKE_VERSIONS:
                self._version = self._version or version
        self._arrive(Output(data, stream.exchange))

    def _adopt_session(self, response: httpx2.Response) -> None:
        session = response.headers.get(SESSION_ID)
        if session is None or session in self._sessions:
            return
        if session.isascii() and session.isprintable():
            self._sessions.append(session)

    # GET streams.

    def _disrupt_gets(self, disruption: Disruption | None) -> None:
        """A server that has granted no GET is asked for no more."""
        streams = [each for each in self._gets if each.reply.is_open]
        if disruption is Disruption.OLDER_GET_DROPPED:
            dropped = streams[:-1][:1]
        else:
            dropped = [] if disruption is Disruption.SECOND_GET else streams
        for stream in dropped:
            (task := self._gets.pop(stream)).cancel()
            self._finish(task, _ERRAND_PATIENCE)
            self._arrive(Record("hang-up", exchange=stream.exchange))
        if streams and disruption is not Disruption.OLDER_GET_DROPPED:
            is_resumed = disruption is Disruption.GET_RESUMED and streams[-1].cursor.last_event_id
            fresh = _Stream(f"{_GET}-{next(self._get_numbers)}")
            self._open_get(streams[-1] if is_resumed else fresh, insists=bool(dropped))

    def _open_get(self, stream: _Stream, *, insists: bool = False) -> None:
        opened = self._loop.create_future()
        self._gets[stream] = self._start(self._listen(stream, opened, insists))
        self._finish(opened, _GET_PATIENCE if stream.exchange == _GET else _ERRAND_PATIENCE)

    def _begin_get(self, stream: _Stream) -> dict[str, str]:
        headers = {"Accept": EVENT_STREAM, **self._session_headers()}
        headers |= {LAST_EVENT_ID: last} if (last := stream.cursor.last_event_id) else {}
        self._record_head(stream.exchange, "GET", headers)
        return headers

    async def _listen(self, stream: _Stream, opened: "asyncio.Future[None]", insists: bool) -> None:
        """Keep it up as a client would. One that `insists` tries again after a refusal."""
        for _ in range(_MOST_GETS):
            stream.reply, headers = HttpReply(), self._begin_get(stream)
            with suppress(httpx2.HTTPError):
                async with self._remote.exchange(self._http, "GET", headers) as response:
                    if not opened.done():
                        opened.set_result(None)
                    status = response.status_code
                    if status == 404 and self._sessions and await self._is_session_gone():
                        self._arrive(_SESSION_ENDED)
                        return
                    stream.reply = evolve(_reply_of(response), is_open=is_stream(response))
                    self._record_reply(stream.exchange, stream.reply)
                    async for _ in self._events(response, stream):
                        pass
            if stream.reply.is_open:
                stream.reply = evolve(stream.reply, is_open=False)
                self._record_reply(stream.exchange, stream.reply)
                if any(each.reply.is_open for each in self._gets):
                    return
            elif insists and (stream.reply.status or 0) >= 400 and stream.reply.status != 405:
                stream.cursor.last_event_id = ""  # That may be what it refuses.
            else:
                return
            await asyncio.sleep(max(stream.cursor.retry_seconds, 2 * _RETRY_SECONDS))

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

    async def _end(self, step: Step) -> None:
        if step.disruption is Disruption.IN_FLIGHT and self._sessions:
            self._reading.clear()
        else:
            await self._hang_up()
        if not self._sessions:
            return
        headers = self._session_headers()
        if self._has_refused_origin and await self._is_deleted_from_foreign_origin():
            del self._sessions[0]
            return
        self._record_head(_DELETE, "DELETE", headers)
        deleted = (await self._reply_to("DELETE", headers, self._timeout)).status
        await self._hang_up()
        self._record_reply(_DELETE, HttpReply(status=deleted))
        del self._sessions[0]
        if deleted in (200, 204):  # 202 would leave it time.
            self._record_head(_AFTER_DELETE, "POST", _POSTING | headers)
            status = await self._status_of_ping(_AFTER_DELETE, headers)
            self._record_reply(_AFTER_DELETE, HttpReply(status=status))
            if step.disruption is Disruption.IN_FLIGHT:
                await self._try("GET", _AFTER_DELETE, headers)

    async def _is_deleted_from_foreign_origin(self) -> bool:
        """A server may guard its POSTs alone. The other verbs are tried last, as one may work."""
        name, origin = _WRONG_HEADERS[HeaderMistake.FOREIGN_ORIGIN]
        headers = self._session_headers() | {name: str(origin)}
        await self._try("GET", _FOREIGN, headers)
        return (await self._try("DELETE", _FOREIGN, headers)).status in (200, 204)

    async def _try(self, verb: str, purpose: str, headers: dict[str, str]) -> HttpReply:
        """Record a request that should be refused, and the head of its reply."""
        exchange, headers = f"{verb.lower()}-{purpose}", headers | {"Accept": EVENT_STREAM}
        self._record_head(exchange, verb, headers)
        self._record_reply(exchange, reply := await self._reply_to(verb, headers, _ERRAND_PATIENCE))
        return reply

    async def _status_of_ping(self, ping_id: str, headers: dict[str, str]) -> int | None:
        ping = Step({"jsonrpc": "2.0", "id": ping_id, "method": "ping"})
        reply = await self._reply_to("POST", _POSTING | headers, self._timeout, ping.to_bytes())
        return reply.status

    async def _reply_to(
        self, verb: str, headers: dict[str, str], seconds: float, body: bytes = b""
    ) -> HttpReply:
        with suppress(httpx2.HTTPError, h11.LocalProtocolError, TimeoutError):
            async with (
                asyncio.timeout(seconds),
                self._remote.exchange(self._http, verb, headers, body) as response,
            ):
                return HttpReply(status=response.status_code, is_stream=is_stream(response))
        return HttpReply()

    def _patience_to_clean_up(self) -> float:
        return max(_ERRAND_PATIENCE, min(self._timeout, self.seconds_left()))

    async def _hang_up(self) -> None:
        give_up = self._loop.time() + self._patience_to_clean_up()
        # Or the session that one opens could never be deleted.
        while self._openings & self._tasks and self._loop.time() < give_up:
            await asyncio.sleep(_RETRY_SECONDS / 10)
        while others := self._tasks - {asyncio.current_task()}:
            for task in others:
                task.cancel()
            await asyncio.wait(others, timeout=0.1)

    async def _close(self) -> None:
        await self._hang_up()
        for session in self._sessions:
            headers = self._session_headers(session)
            await self._reply_to("DELETE", headers, self._patience_to_clean_up())
        await self._http.aclose()


def _reply_of(response: httpx2.Response) -> HttpReply:
    headers = recorded_headers(response.headers)
    return HttpReply(status=response.status_code, headers=headers, is_stream=is_stream(response))


def _is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
