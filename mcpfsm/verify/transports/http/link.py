"""What all the exchanges of one HTTP client share: its session, its tasks and its recording."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine, Mapping
from contextlib import suppress
from functools import cache, partial
from itertools import count
from typing import Any

import h11
import httpx2
from attrs import Factory, define

from ....aio.http.remote import Remote, events_of, is_stream
from ....core.vocabulary import BATCHING_VERSION, HANDSHAKE_VERSIONS, member
from ....core.wire import decode
from ....http.client.exchange import Cursor
from ....http.headers import EVENT_STREAM, JSON, LAST_EVENT_ID, SESSION_ID, VERSION
from ....monitor.details import EventId, Exit, HttpHead, HttpReply, recorded_headers
from ....monitor.messages import members_of
from ....monitor.record import Record
from ....monitor.steps import Step
from ..base import LIMITS, Output, Transport

POSTING = {"Content-Type": JSON, "Accept": f"{JSON}, {EVENT_STREAM}"}
FOREIGN_ORIGIN = "http://foreign.invalid"
SESSION_ENDED = Exit(how="ended the session", is_expiry=True)
#: For each exchange that is made to clean up or to diagnose, and not to judge.
ERRAND_SECONDS = 1.0
#: Between two GETs for one stream, unless the server asks for another delay.
RETRY_SECONDS = 0.05
MOST_GETS = 200

# Loading the certificates takes longer than a short connection does.
_tls = cache(httpx2.create_ssl_context)


@define(eq=False)
class Stream:
    """An exchange's events, over all the connections that it takes to read them."""

    #: The index of the step that a POST carries, or a name for an exchange that carries none.
    exchange: int | str
    #: The step, if the exchange began as a POST.
    step: Step | None = None
    #: The ids, as text, of the requests that the stream has yet to answer.
    unanswered: set[str] = Factory(set)
    cursor: Cursor = Factory(lambda: Cursor(retry_seconds=RETRY_SECONDS))
    #: What has come of the reply so far.
    reply: HttpReply = Factory(HttpReply)


class Link:
    def __init__(self, transport: Transport, remote: Remote, timeout: float) -> None:
        self._transport, self.timeout = transport, timeout
        self.loop, self.arrive = transport.loop, transport.arrive
        self._http = new_client(remote, timeout)
        self.exchange = partial(remote.exchange, self._http)
        #: The first session is in use. A second `initialize` can bring another.
        self.sessions: list[str] = []
        self.version: str | None = None
        self.has_event_ids = False
        #: While this is clear, the body of no reply is read.
        self.reading = asyncio.Event()
        self.reading.set()
        #: Each `initialize` whose reply has yet to begin.
        self.openings: set[asyncio.Task[Any] | None] = set()
        #: What a task has raised.
        self.failure: BaseException | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._check_numbers = count(1)

    def start(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        task = self.loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    def _on_task_done(self, task: "asyncio.Task[None]") -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception():
            self.failure = task.exception()
            self._transport.wake()

    def finish(self, work: "asyncio.Future[None]", seconds: float) -> None:
        """Run the loop until `work` is done, or these seconds or the budget have passed."""
        seconds = max(0.0, min(seconds, self._transport.seconds_left()))
        self.loop.run_until_complete(asyncio.wait([work], timeout=seconds))

    async def hang_up(self) -> None:
        """End every exchange."""
        give_up = self.loop.time() + self._seconds_to_clean_up()
        # Or the session that an `initialize` opens could never be deleted.
        while self.openings & self._tasks and self.loop.time() < give_up:
            await asyncio.sleep(RETRY_SECONDS / 10)
        while others := self._tasks - {asyncio.current_task()}:
            for task in others:
                task.cancel()
            await asyncio.wait(others, timeout=0.1)

    async def close(self) -> None:
        await self.hang_up()
        for session in self.sessions:
            headers = self.session_headers(session)
            await self.head_of_reply("DELETE", headers, self._seconds_to_clean_up())
        await self._http.aclose()

    def _seconds_to_clean_up(self) -> float:
        return max(ERRAND_SECONDS, min(self.timeout, self._transport.seconds_left()))

    def session_headers(self, session: str | None = None) -> dict[str, str]:
        # A client of that revision does not know the header yet.
        version = None if self.version == BATCHING_VERSION else self.version
        headers = {SESSION_ID: session or next(iter(self.sessions), None), VERSION: version}
        return {name: value for name, value in headers.items() if value}

    def record_head(self, exchange: int | str, verb: str, headers: Mapping[str, str]) -> None:
        head = HttpHead(verb=verb, headers=recorded_headers(headers))
        self.arrive(Record("head", exchange=exchange, detail=head))

    def record_reply(self, exchange: int | str, reply: HttpReply) -> None:
        self.arrive(Record("reply", exchange=exchange, detail=reply))

    def record_hang_up(self, exchange: int | str) -> None:
        self.arrive(Record("hang-up", exchange=exchange))

    def begin_get(self, stream: Stream) -> dict[str, str]:
        """Record a GET that opens or resumes the stream, and return its headers."""
        headers = {"Accept": EVENT_STREAM, **self.session_headers()}
        headers |= {LAST_EVENT_ID: last} if (last := stream.cursor.last_event_id) else {}
        self.record_head(stream.exchange, "GET", headers)
        return headers

    async def events(self, response: httpx2.Response, stream: Stream) -> AsyncGenerator[bool, None]:
        """Record each event that any client would find, and say whether it had a message."""
        if not is_stream(response):
            return
        last_id = ""  # An event with no id has the id of the one before.
        await self.reading.wait()
        async for event, is_terminated in events_of(response, LIMITS.message_bytes):
            await self.reading.wait()
            if not is_terminated:
                continue
            stream.cursor.record_event(event.id, event.retry)
            if event.id != last_id and (last_id := event.id).strip() == stream.cursor.last_event_id:
                detail, self.has_event_ids = EventId(id=last_id), True
                self.arrive(Record("event", exchange=stream.exchange, detail=detail))
            if has_message := event.event == "message" and bool(event.data.strip()):
                self.deliver(event.data.encode(), stream)
            yield has_message

    def deliver(self, data: bytes, stream: Stream) -> None:
        step = stream.step
        for message in members_of(decode(data, LIMITS)) if step else ():
            if "method" not in message:
                stream.unanswered.discard(str(message.get("id")))
            version = member(message, "result").get("protocolVersion")
            if step and step.method == "initialize" and version in HANDSHAKE_VERSIONS:
                self.version = self.version or version
        self.arrive(Output(data, stream.exchange))

    async def is_session_gone(self) -> bool:
        """A server may end a session at any time, and 404 is then right for whatever was sent."""
        ping_id = f"session-check-{next(self._check_numbers)}"
        return await self.status_of_ping(ping_id, self.session_headers()) == 404

    async def status_of_ping(self, ping_id: str, headers: dict[str, str]) -> int | None:
        ping = Step({"jsonrpc": "2.0", "id": ping_id, "method": "ping"})
        reply = await self.head_of_reply("POST", POSTING | headers, self.timeout, ping.to_bytes())
        return reply.status

    async def head_of_reply(
        self, verb: str, headers: dict[str, str], seconds: float, body: bytes = b""
    ) -> HttpReply:
        """Make an exchange that is not recorded. If it fails, the reply has no status."""
        with suppress(httpx2.HTTPError, h11.LocalProtocolError, TimeoutError):
            async with asyncio.timeout(seconds), self.exchange(verb, headers, body) as response:
                return HttpReply(status=response.status_code, is_stream=is_stream(response))
        return HttpReply()


def new_client(remote: Remote, timeout: float) -> httpx2.AsyncClient:
    # With no proxy from the environment, since nothing but the given URL is to be contacted.
    return httpx2.AsyncClient(
        headers=remote.headers,
        verify=_tls(),
        timeout=httpx2.Timeout(None, connect=2 * timeout),
        limits=httpx2.Limits(max_connections=None, keepalive_expiry=1),
        trust_env=False,
    )


def reply_of(response: httpx2.Response) -> HttpReply:
    headers = recorded_headers(response.headers)
    return HttpReply(status=response.status_code, headers=headers, is_stream=is_stream(response))
