"""A connection over Streamable HTTP. The end of input is the deletion of its session."""

import asyncio
import ipaddress
import re
from collections.abc import Coroutine, Iterable
from contextlib import suppress
from typing import Any

import httpx2
from attrs import evolve

from ..aio.http import mirror
from ..aio.http.remote import Cursor, Remote, body_of, is_stream, stream_of
from ..core.violation import Level
from ..core.vocabulary import HANDSHAKE_VERSIONS, MODERN, Json, is_id, member
from ..core.wire import decode
from . import statuses
from .links import LIMITS, Concluded, Ended, Link, Output, VerifyError, bytes_of
from .outcomes import Outcome
from .profile import Profile
from .rules import PROBES
from .steps import CANCELLED, INITIALIZED, UNKNOWN_VERSION, Step, Twist, is_modern, params_of

_POSTING = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
_SESSION = "Mcp-Session-Id"
#: What each twist puts in which header. `None` leaves it out.
_TWISTS = {
    Twist.FOREIGN_ORIGIN: ("Origin", "http://foreign.invalid"),
    Twist.NO_SESSION: (_SESSION, None),
    Twist.UNKNOWN_SESSION: (_SESSION, "00000000-0000-4000-8000-000000000000"),
    Twist.UNKNOWN_VERSION: (mirror.VERSION, UNKNOWN_VERSION),
    Twist.NO_METHOD: (mirror.METHOD, None),
    Twist.WRONG_METHOD: (mirror.METHOD, "tools/list"),
    Twist.WRONG_NAME: (mirror.NAME, "mcpfsm://another-resource"),
}
_TOO_MANY_REQUESTS = 429
#: Some servers send a stream's headers only with its first event.
_GET_PATIENCE = 0.05


class HttpLink(Link):
    is_http = True

    def __init__(self, remote: Remote, profile: Profile) -> None:
        super().__init__()
        self._remote, self._profile = remote, profile
        # With no proxy from the environment, since nothing but the given URL is to be contacted.
        self._http = httpx2.AsyncClient(
            headers=remote.headers,
            timeout=httpx2.Timeout(None, connect=2 * profile.timeout),
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=1),
            trust_env=False,
        )
        self._tasks: set[asyncio.Task[None]] = set()
        self._openings: list[asyncio.Task[None]] = []
        #: The exchange of each 2026-07-28 request, to be hung up on in place of a cancel.
        self._modern: dict[object, tuple[int, asyncio.Task[None]]] = {}
        #: The first is in use. A second `initialize` can bring another.
        self._sessions: list[str] = []
        self._version: str | None = None
        self._was_reached = self._is_listening = False
        self._failure: BaseException | None = None

    def send(self, step: Step, exchange: int) -> None:
        if step.message is None:
            self._run(self._end(exchange), 2 * self._profile.timeout)
            self._arrive(Ended("closed"))
            return
        target = params_of(step.message).get("requestId") if step.method == CANCELLED else None
        if is_id(target) and target in self._modern:
            cancelled, task = self._modern[target]
            task.cancel()
            self._arrive(Concluded(cancelled, None))
        elif step.has_request:
            task = self._start(self._post(step, exchange))
            if step.method == "initialize":
                self._openings.append(task)
            elif step.method and is_modern(step.message) and is_id(step.message["id"]):
                self._modern[step.message["id"]] = exchange, task
        else:
            # Wait, or a later POST could overtake this one and put the client in the wrong.
            self._run(self._post(step, exchange), self._profile.timeout)
            if step.method == INITIALIZED and self._version and not self._is_listening:
                self._is_listening, opened = True, self._loop.create_future()
                self._start(self._listen(exchange, opened))
                self._loop.run_until_complete(asyncio.wait([opened], timeout=_GET_PATIENCE))

    def poll(self, seconds: float) -> list[Output | Ended | Concluded]:
        arrivals = super().poll(seconds)
        if self._failure is not None:
            raise self._failure
        return arrivals

    def close(self) -> None:
        self._loop.run_until_complete(self._close())

    def _start(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: "asyncio.Task[None]") -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception():
            self._failure = task.exception()
            self._wake()

    def _run(self, work: Coroutine[Any, Any, None], seconds: float) -> None:
        self._loop.run_until_complete(asyncio.wait([self._start(work)], timeout=seconds))

    # Exchanges.

    def _session_headers(self, session: str | None = None) -> dict[str, str]:
        session = session or next(iter(self._sessions), None)
        headers = {_SESSION: session, mirror.VERSION: self._version}
        return {name: value for name, value in headers.items() if value}

    def _headers(self, step: Step, modern: Json | None) -> dict[str, str]:
        if modern is None:
            headers = self._session_headers()
        else:
            params, annotations = params_of(modern), {}
            if modern.get("method") == "tools/call":
                with suppress(ValueError):
                    schema = self._profile.input_schema(params.get("name"))
                    annotations = dict(mirror.annotations_of({"inputSchema": schema}))
            values = mirror.mirrored(str(modern.get("method")), params, annotations)
            headers = mirror.headers_for(values)
        if step.twist is not None:
            name, value = _TWISTS[step.twist]
            headers.pop(name, None)
            headers |= {name: value} if value else {}
        return _POSTING | headers

    async def _post(self, step: Step, number: int) -> None:
        modern = next(filter(is_modern, step.members), None)
        headers, revision = self._headers(step, modern), MODERN if modern else self._version
        try:
            async with self._remote.exchange(
                self._http, "POST", headers, bytes_of(step.message)
            ) as response:
                self._was_reached, status = True, response.status_code
                if status == _TOO_MANY_REQUESTS:
                    raise VerifyError(f"{self._remote.address} answered 429, too many requests")
                if status == 404 and _SESSION in headers and step.twist is None:
                    self._arrive(Ended("ended the session", by_right=True))
                    return
                outcomes = self._adopt_session(response) if step.method == "initialize" else []
                outcomes += statuses.judge(await self._read(response, step, number, revision))
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            if not self._was_reached:
                why = str(error) or "timed out"
                raise VerifyError(f"cannot connect to {self._remote.address}: {why}") from None
            self._arrive(Ended("stopped accepting connections"))
        except httpx2.HTTPError as error:  # The network may be to blame, so this is left open.
            cause = f"The exchange broke off with {type(error).__name__}."
            self._conclude(number, None, revision, [("http-answer", cause, True)])
        else:
            is_foreign = modern is not None and not self._profile.speaks_modern
            self._conclude(number, status, revision, [] if is_foreign else outcomes)

    async def _read(
        self, response: httpx2.Response, step: Step, number: int, revision: str | None
    ) -> statuses.Exchange:
        ids = [message["id"] for message in step.members if "id" in message]
        cursor, code, has_body, is_answered = Cursor(), None, True, False

        def deliver(data: bytes) -> None:
            nonlocal is_answered
            for message in Step(decode(data, LIMITS)).members:
                is_answered |= "method" not in message
                version = member(message, "result").get("protocolVersion")
                if step.method == "initialize" and version in HANDSHAKE_VERSIONS:
                    self._version = self._version or version
            self._arrive(Output(data, number))

        if is_stream(response):
            async for data in stream_of(response, cursor, LIMITS.message_bytes):
                deliver(data)
        else:
            body = await body_of(response, LIMITS.message_bytes)
            value = decode(body, LIMITS)
            answer = value if isinstance(value, dict) else {}
            code, has_body = member(answer, "error").get("code"), bool(body)
            # The body of a refusal need not be JSON-RPC, nor name the request.
            is_json = "application/json" in response.headers.get("content-type", "")
            is_named = is_id(answer.get("id")) and answer["id"] in ids
            if step.has_request and body and (is_json if response.is_success else is_named):
                deliver(body)
        return statuses.Exchange(
            step=step,
            revision=revision,
            status=response.status_code,
            has_body=has_body,
            code=code,
            is_answered=is_answered,
            is_resumable=bool(cursor.last_event_id) and revision != MODERN,
            has_session=bool(self._sessions),
            is_local=_is_local(self._remote.url.host),
        )

    def _adopt_session(self, response: httpx2.Response) -> list[Outcome]:
        session = response.headers.get(_SESSION)
        if session is None or session in self._sessions:
            return []
        if session.isascii() and session.isprintable():
            self._sessions.append(session)
        cause = None if re.fullmatch("[!-~]+", session) else "The session id is not visible ASCII."
        return [("http-session-id", cause, False)]

    async def _listen(self, number: int, opened: "asyncio.Future[None]") -> None:
        headers = {"Accept": "text/event-stream", **self._session_headers()}
        with suppress(httpx2.HTTPError):
            async with self._remote.exchange(self._http, "GET", headers) as response:
                opened.set_result(None)
                status = response.status_code
                cause = f"Answered {status} to a GET, with no event stream."
                is_right = is_stream(response) or status == 405
                # Any refusal but 400 and 404 may be a gateway's, or about authorization.
                is_open = not response.is_success and status not in (400, 404)
                outcome = "http-get", None if is_right else cause, is_open
                self._conclude(number, None, self._version, [outcome])
                if is_stream(response):
                    async for data in stream_of(response, Cursor(), LIMITS.message_bytes):
                        self._arrive(Output(data))

    def _conclude(
        self, number: int, status: int | None, revision: str | None, outcomes: Iterable[Outcome]
    ) -> None:
        violations = []
        for rule, cause, is_open in outcomes:
            self.judged.add(rule)
            if cause is not None:
                violation = PROBES[rule].violation(revision or HANDSHAKE_VERSIONS[-1], cause)
                violations.append(evolve(violation, level=Level.ADVICE) if is_open else violation)
        self._arrive(Concluded(number, status, violations))

    # Ending.

    async def _end(self, number: int) -> None:
        await self._hang_up()
        if not self._sessions:
            return
        headers = _POSTING | self._session_headers()
        deleted = await self._status_of("DELETE", self._session_headers())
        del self._sessions[0]
        if deleted in (200, 204):  # 202 would leave it time.
            ping = bytes_of({"jsonrpc": "2.0", "id": "after-delete", "method": "ping"})
            status = await self._status_of("POST", headers, ping)
            cause = f"Answered {status} to a ping in a session that it had just deleted."
            outcome = "http-session-ended", None if status in (404, None) else cause, False
            self._conclude(number, deleted, self._version, [outcome])

    async def _status_of(self, verb: str, headers: dict[str, str], body: bytes = b"") -> int | None:
        with suppress(httpx2.HTTPError, TimeoutError):
            async with asyncio.timeout(self._profile.timeout):
                async with self._remote.exchange(self._http, verb, headers, body) as response:
                    return response.status_code
        return None

    async def _hang_up(self) -> None:
        if self._openings:  # Or the session that one opens could never be deleted.
            await asyncio.wait(self._openings, timeout=self._profile.timeout)
            self._openings.clear()
        while others := self._tasks - {asyncio.current_task()}:
            for task in others:
                task.cancel()
            await asyncio.wait(others, timeout=0.1)

    async def _close(self) -> None:
        await self._hang_up()
        for session in self._sessions:
            await self._status_of("DELETE", self._session_headers(session))
        await self._http.aclose()


def _is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
