"""Sending steps as POSTs. The end of input is the deletion of the session."""

import asyncio
import ipaddress
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress
from http import HTTPStatus

import httpx2
from attrs import define, evolve

from ....aio.http.remote import Remote, body_of, events_of, is_stream
from ....core.vocabulary import Json, is_id, member
from ....core.wire import decode, quote
from ....http import mirror
from ....http.headers import EVENT_STREAM, JSON, METHOD, NAME, SESSION_ID, VERSION
from ....monitor.details import Exit
from ....monitor.messages import (
    CANCELLED,
    INITIALIZED,
    UNKNOWN_VERSION,
    is_modern,
    members_of,
    params_of,
)
from ....monitor.steps import (
    DROPS,
    GET_DISRUPTIONS,
    LATE_SECONDS,
    RESUMPTIONS,
    Disruption,
    HeaderMistake,
    JsonLayout,
    Step,
)
from ...errors import Gone, Unreachable
from ..base import LIMITS, UNREAD_SECONDS, Arrival, Transport, pieces_of
from .ending import end_session
from .get_streams import GetStreams
from .link import (
    ERRAND_SECONDS,
    FOREIGN_ORIGIN,
    MOST_GETS,
    POSTING,
    RETRY_SECONDS,
    SESSION_ENDED,
    Link,
    Stream,
    new_client,
    reply_of,
)

_POSTING_LOOSELY = {"Content-Type": f"{JSON}; charset=utf-8", "Accept": f"{EVENT_STREAM},{JSON}"}
#: What each mistake puts in which header. `None` leaves the header out.
_WRONG_HEADERS = {
    HeaderMistake.FOREIGN_ORIGIN: ("Origin", FOREIGN_ORIGIN),
    HeaderMistake.NO_SESSION: (SESSION_ID, None),
    HeaderMistake.UNKNOWN_SESSION: (SESSION_ID, "00000000-0000-4000-8000-000000000000"),
    HeaderMistake.UNKNOWN_VERSION: (VERSION, UNKNOWN_VERSION),
    HeaderMistake.NO_METHOD: (METHOD, None),
    HeaderMistake.WRONG_METHOD: (METHOD, "tools/list"),
    HeaderMistake.WRONG_NAME: (NAME, "mcpfsm://another-resource"),
}
#: From the start of a POST until it is dropped.
_DROP_SECONDS = 0.04
#: A server refuses a GET with one of these for as long as it takes the dropped stream to be open.
_STILL_OPEN = (400, 409, 423, 500, 503)


@define
class _InPieces:
    """A body in two writes. It can be sent again, as it is after a redirect."""

    body: bytes

    async def __aiter__(self) -> AsyncIterator[bytes]:
        first, second = pieces_of(self.body)
        yield first
        await asyncio.sleep(RETRY_SECONDS / 10)
        yield second


class HttpTransport(Transport):
    is_http = True

    def __init__(
        self, remote: Remote, timeout: float, schema_of_tool: Callable[[object], Json]
    ) -> None:
        super().__init__()
        self._remote, self._timeout, self._schema_of_tool = remote, timeout, schema_of_tool
        self.is_local = _is_local(remote.url.host)
        self._link = Link(self, remote, timeout)
        self._gets = GetStreams(self._link)
        #: The exchange of each 2026-07-28 request, to be hung up on in place of a cancel.
        self._modern: dict[object, tuple[int, asyncio.Task[None]]] = {}
        self._was_reached = self._has_refused_origin = False
        #: The ids, as text, of the requests that we have cancelled.
        self._cancelled: set[str] = set()

    def another(self) -> "HttpTransport":
        other = HttpTransport(self._remote, self._timeout, self._schema_of_tool)
        other._clients, other.seconds_left = self._clients, self.seconds_left
        other._was_reached = self._was_reached
        self._clients.append(other)
        return other

    def send(self, step: Step, exchange: int) -> None:
        link = self._link
        if step.message is None:
            ending = end_session(
                link,
                leaves_streams=step.disruption is Disruption.IN_FLIGHT,
                has_refused_origin=self._has_refused_origin,
            )
            link.finish(link.start(ending), 2 * self._timeout)
            self.arrive(Exit(how="closed"))
            return
        target = params_of(step.message).get("requestId") if step.method == CANCELLED else None
        if is_id(target) and target in self._modern:
            cancelled, task = self._modern[target]
            task.cancel()
            link.record_hang_up(cancelled)
            return
        self._cancelled.update([str(target)] if is_id(target) else [])
        if step.disruption in GET_DISRUPTIONS:
            self._gets.disrupt(step.disruption)
        if step.delays_reading or step.disruption is Disruption.STALLED:
            link.reading.clear()
        task = link.start(self._post(step, exchange))
        if step.delays_reading:
            link.finish(link.start(asyncio.sleep(UNREAD_SECONDS)), 2 * UNREAD_SECONDS)
            link.reading.set()
        if step.method == "initialize":
            link.openings.add(task)
        elif not step.has_request:
            # Wait, or a later POST could overtake this one and put the client in the wrong.
            link.finish(task, self._timeout)
            if step.method == INITIALIZED and link.version:
                self._gets.open_first()
        elif step.method and is_modern(step.message) and is_id(step.message["id"]):
            self._modern[step.message["id"]] = exchange, task

    def take_arrivals(self) -> list[Arrival]:
        arrivals = super().take_arrivals()
        if self._link.failure is not None:
            raise self._link.failure
        return arrivals

    def close(self) -> None:
        self.loop.run_until_complete(self._link.close())

    def diagnose(self) -> str | None:
        if not self.loop.run_until_complete(self._announces_endpoint()):
            return None
        return (
            "It speaks only HTTP+SSE, the transport of 2024-11-05, which has been deprecated. "
            "Give the URL of a Streamable HTTP endpoint, which often ends in /mcp."
        )

    async def _announces_endpoint(self) -> bool:
        """Whether a GET begins with the event that opens an HTTP+SSE connection."""
        with suppress(httpx2.HTTPError, TimeoutError):
            async with (
                asyncio.timeout(ERRAND_SECONDS),
                new_client(self._remote, self._timeout) as http,  # The link may be closed.
                self._remote.exchange(http, "GET", {"Accept": EVENT_STREAM}) as response,
            ):
                if is_stream(response):
                    async for event, _ in events_of(response, LIMITS.message_bytes):
                        return bool(event.event == "endpoint")
        return False

    def _headers(self, step: Step, modern: Json | None) -> dict[str, str]:
        if modern is None:
            headers = self._link.session_headers()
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
        return (_POSTING_LOOSELY if step.layout is JsonLayout.LOOSE else POSTING) | headers

    async def _post(self, step: Step, exchange: int) -> None:
        modern = next(filter(is_modern, step.members), None)
        headers, body = self._headers(step, modern), step.to_bytes()
        self._link.record_head(exchange, "POST", headers)
        sized = headers | {"Content-Length": str(len(body))}
        if step.disruption is Disruption.CUT:
            await self._link.head_of_reply("POST", sized, self._timeout, body[: len(body) // 2])
            self._link.record_hang_up(exchange)
            return
        ids = {str(each["id"]) for each in step.members if "id" in each and "method" in each}
        stream, drop = Stream(exchange, step, ids), asyncio.timeout(None)
        try:
            async with drop:
                # Where streams have event ids, wait for one, or a slow server is never resumed.
                will_have_id = self._link.has_event_ids and step.disruption in RESUMPTIONS
                if step.disruption in DROPS and not will_have_id:
                    drop.reschedule(self.loop.time() + _DROP_SECONDS)
                sent = _InPieces(body) if step.split else body
                async with self._link.exchange("POST", sized, sent) as response:
                    await self._stop_if_unavailable(response, step, exchange)
                    if not await self._take_head(response, step, headers):
                        return
                    await self._read(response, step, stream)
        except TimeoutError:
            self._link.record_hang_up(exchange)
            if not (step.disruption in RESUMPTIONS and stream.cursor.last_event_id):
                return
            is_late = step.disruption is Disruption.RESUMED_LATE
            stream.cursor.retry_seconds = LATE_SECONDS if is_late else 0
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            if not self._was_reached:
                why = str(error) or "timed out"
                raise Gone(f"cannot connect to {self._remote.address}: {why}") from None
            self.arrive(Exit(how="stopped accepting connections", failed=True))
            return
        except httpx2.HTTPError as error:
            stream.reply = evolve(stream.reply, failure=type(error).__name__)
        if stream.cursor.last_event_id and modern is None and step.header_mistake is None:
            stream.reply = evolve(stream.reply, is_resumable=await self._resume(stream))
        self._link.record_reply(exchange, stream.reply)

    async def _stop_if_unavailable(
        self, response: httpx2.Response, step: Step, exchange: int
    ) -> None:
        """A server that limits our rate, or that can open no session, cannot be judged further."""
        address, status = self._remote.address, response.status_code
        if status == HTTPStatus.TOO_MANY_REQUESTS:
            raise Unreachable(f"{address} answered 429, too many requests")
        is_first_opening = exchange == 0 and step.method == "initialize"
        if status == HTTPStatus.SERVICE_UNAVAILABLE and is_first_opening:
            body = await body_of(response, LIMITS.message_bytes)
            errors = (member(each, "error") for each in members_of(decode(body, LIMITS)))
            said = next(errors, {}).get("message") or body.decode(errors="replace")
            raise Unreachable(f"{address} answered 503 to initialize ({quote(said)})")

    async def _take_head(
        self, response: httpx2.Response, step: Step, headers: dict[str, str]
    ) -> bool:
        """False if the reply says that the session has ended."""
        self._was_reached, status = True, response.status_code
        may_have_ended = status == 404 and headers.get(SESSION_ID) in self._link.sessions
        if may_have_ended and (step.header_mistake is None or await self._link.is_session_gone()):
            self.arrive(SESSION_ENDED)
            return False
        self._has_refused_origin |= step.header_mistake is HeaderMistake.FOREIGN_ORIGIN and (
            response.is_client_error
        )
        if step.method == "initialize":
            self._adopt_session(response)
            self._link.openings.discard(asyncio.current_task())
        return True

    async def _resume(self, stream: Stream) -> bool:
        """Read on until the stream has brought its answers. False if the server refuses a GET."""
        cursor, refusals = stream.cursor, 0
        for _ in range(MOST_GETS):
            if not stream.unanswered - self._cancelled or cursor.retry_seconds > self._timeout / 2:
                return True
            await asyncio.sleep(cursor.retry_seconds)
            cursor.retry_seconds = RETRY_SECONDS
            with suppress(httpx2.HTTPError):
                headers = self._link.begin_get(stream)
                async with self._link.exchange("GET", headers) as response:
                    refusals = 0 if is_stream(response) else refusals + 1
                    is_final = refusals * RETRY_SECONDS > min(ERRAND_SECONDS, self._timeout / 4)
                    if refusals and (is_final or response.status_code not in _STILL_OPEN):
                        return False
                    async with aclosing(self._link.events(response, stream)) as events:
                        async for _ in events:
                            if not stream.unanswered:
                                break
        await asyncio.Event().wait()  # The answer is still owed, and whoever waits for it gives up.
        return True

    async def _read(self, response: httpx2.Response, step: Step, stream: Stream) -> None:
        """Raises `TimeoutError` where the step drops its stream at an event."""
        stream.reply = evolve(reply_of(response), has_body=True)
        if is_stream(response):
            async with aclosing(self._link.events(response, stream)) as events:
                async for has_message in events:
                    # One kind of drop waits for a message, which must then not be replayed.
                    is_due = has_message or step.disruption is not Disruption.RESUMED
                    is_due = is_due and bool(stream.unanswered and stream.cursor.last_event_id)
                    if is_due and step.disruption in DROPS:
                        raise TimeoutError
            return
        await self._link.reading.wait()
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
            self._link.deliver(body, stream)

    def _adopt_session(self, response: httpx2.Response) -> None:
        session = response.headers.get(SESSION_ID)
        if session is None or session in self._link.sessions:
            return
        if session.isascii() and session.isprintable():
            self._link.sessions.append(session)


def _is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
