"""HTTP in memory: from httpx2, through a gateway that can fail, to a worker's ASGI application."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, MutableMapping
from functools import cached_property
from typing import Any
from urllib.parse import quote, unquote

import httpx2

from ...aio.http.app import HttpApp
from ...aio.http.asgi import Scope
from ...core.vocabulary import CLIENT, MODERN, SERVER, Json, member
from ...http.headers import EVENT_STREAM, SESSION_ID, VERSION
from ...http.rules import HTTP_RULES, UNSAVED
from ...monitor.record import Record
from .loop import Machine
from .pipes import Pipe
from .world import World

#: A worker keeps writing to a stream that has gone silent, and after this long its write fails.
_WRITE_FAILS_SECONDS = 40
#: After the drain, how long a slow reader has to take its last answer.
_LAST_WRITE_SECONDS = 1
RETRY_AFTER_SECONDS = 2
_GATEWAY_HEADERS = {
    401: {"WWW-Authenticate": 'Bearer error="invalid_token"'},
    429: {"Retry-After": str(RETRY_AFTER_SECONDS)},
}
#: An endpoint that refuses with these says that something has ended or is down, not who is wrong.
_BLAMELESS = (404, 500, 503)
#: Stands in the pipe for the head of a reply.
_HEAD = b"."


def headers_of(principal: str | None) -> dict[str, str]:
    return {} if principal is None else {"Authorization": f"Bearer {quote(principal)}"}


def principal_in(scope: Scope) -> str | None:
    token = dict(scope["headers"]).get(b"authorization")
    return token and unquote(token.removeprefix(b"Bearer "))


class Worker:
    """One process that serves an `HttpApp`."""

    def __init__(self, world: World, name: str, build: Callable[[], HttpApp]) -> None:
        self._world, self.machine = world, world.machine(name)
        #: Once it has started.
        self.app: HttpApp | None = None
        #: Why it did not start.
        self.failure: Exception | None = None
        self.started, self.exited = asyncio.Event(), asyncio.Event()
        #: The tasks that wait for a client to read its reply.
        self.blocked_writers: dict[Exchange, asyncio.Task[Any] | None] = {}
        self._stopping = asyncio.Event()
        self.machine.on_death[self] = self.started.set
        self.machine.on_death[None] = self.exited.set
        self.machine.start(self._main(build))

    def crash(self) -> None:
        self._world.note(f"{self.machine.name} crashes")
        self.machine.end()

    def terminate(self) -> None:
        """It drains, and the gateway goes on sending it requests until it has exited."""
        self._world.note(f"{self.machine.name} drains")
        self._stopping.set()

    async def _main(self, build: Callable[[], HttpApp]) -> None:
        try:
            app = build()
            async with app.lifespan():
                self.app = app
                self.started.set()
                await self._stopping.wait()
        except Exception as error:
            self.failure = error
            self._world.note(f"{self.machine.name} fails: {error}")
            if not isinstance(error, ConnectionError):  # A proxy cannot start without its server.
                self.machine.call_exception_handler(
                    {"message": "A worker failed.", "exception": error}
                )
        finally:
            self.machine.call_later(_LAST_WRITE_SECONDS, self._exit)

    def _exit(self) -> None:
        """As an ASGI server does, it first cancels the replies that nobody reads."""
        writers, self.blocked_writers = self.blocked_writers, {}
        if [task for task in writers.values() if task and task.cancel()]:
            self.machine.call_later(_LAST_WRITE_SECONDS, self._exit)
        else:
            self.machine.end(True)


class Site:
    """A gateway at `url`, which hands each request to one of its workers by chance.

    `intercept` is shown each exchange that arrives. If it returns a status, the gateway answers
    with that, and no worker sees the request. It may also cut the exchange, or silence it.
    """

    def __init__(self, world: World, host: str) -> None:
        self._world, self.host, self.url = world, host, f"http://{host}/mcp"
        self.workers: list[Worker] = []
        #: All that there have been, oldest first.
        self.exchanges: list[Exchange] = []
        self.is_reachable = True
        self.intercept: Callable[[Exchange], int | None] = lambda exchange: None
        #: The clients whose requests all go to one worker.
        self.pinned: dict[Machine, Worker] = {}
        self._labels: dict[str, str] = {}

    @property
    def serving(self) -> list[Worker]:
        return [each for each in self.workers if each.app and each.machine.is_alive]

    @property
    def open_exchanges(self) -> list["Exchange"]:
        return [each for each in self.exchanges if each.is_open]

    async def start(self, build: Callable[[], HttpApp]) -> Worker:
        """Add a worker, and wait until it serves or has failed to start."""
        worker = Worker(self._world, self.host.partition(".")[0], build)
        self.workers.append(worker)
        await worker.started.wait()
        return worker

    async def send(self, request: httpx2.Request) -> httpx2.Response:
        exchange = Exchange(self._world, request, await request.aread())
        self.exchanges.append(exchange)
        if not self.is_reachable:
            self._world.note(f"{exchange} cannot connect")
            await exchange.aclose()
            await asyncio.sleep(self._world.delay())
            raise httpx2.ConnectError("Connection refused", request=request)
        self._world.loop.call_later(self._world.delay(), self._route, exchange)
        return await exchange.response()

    def _route(self, exchange: "Exchange") -> None:
        status = self.intercept(exchange)
        if status is None and not self.serving:
            status = 503
        if status is not None:
            exchange.answer(status)
        elif not exchange.is_lost:
            worker = self.pinned.get(exchange.client) or self._world.random.choice(self.serving)
            exchange.serve_on(worker, self._labels)


class Exchange(httpx2.AsyncByteStream):
    """One request and its reply, on a connection of its own."""

    def __init__(self, world: World, request: httpx2.Request, body: bytes) -> None:
        self._world, self.request, self.body = world, request, body
        self.client, self.sent_at = world.current_machine(), world.now
        #: Set once the request has reached one.
        self.worker: Worker | None = None
        self.status: int | None = None
        self.headers = httpx2.Headers()
        #: Until the client has hung up, which it also does after a whole reply.
        self.is_open = True
        #: It has been cut or silenced, so nothing more passes in either direction.
        self.is_lost = False
        #: The body of the reply, as far as the worker has written it.
        self.written = bytearray()
        self._reply, self._is_whole = Pipe(world), False
        self._disconnected = asyncio.Event()
        self._has_given_body = False
        self._label, self._number = "", world.name("exchange")
        self._labels: dict[str, str] = {}
        self.client.on_death[self] = self._hang_up

    def __repr__(self) -> str:
        return f"{self.client.name}'s {self.subject} of {self.sent_at:.3f} s"

    @cached_property
    def message(self) -> Json:
        return json.loads(self.body) if self.body else {}

    @property
    def subject(self) -> str:
        return str(self.message.get("method", "answer") if self.body else self.request.method)

    def cut(self) -> None:
        """Reset the connection. Both ends notice."""
        if self._lose("is cut"):
            self._reply.end()
            self._disconnect_in(self._world.delay())

    def silence(self) -> None:
        """Drop all that follows, with no FIN. The client is never told."""
        if self._lose("goes silent"):
            self._disconnect_in(_WRITE_FAILS_SECONDS)

    def answer(self, status: int) -> None:
        """The gateway's own reply."""
        self._world.note(f"{self} gets {status} from the gateway")
        self._begin_reply(status, httpx2.Headers(_GATEWAY_HEADERS.get(status, {})))
        self._write(b"", is_last=True)

    def _lose(self, how: str) -> bool:
        if not self.is_open or self.is_lost or self._is_whole:
            return False
        self._world.note(f"{self} {how}")
        self.is_lost = True
        return True

    def _disconnect_in(self, seconds: float) -> None:
        self._world.loop.call_later(seconds, self._disconnect)

    def _disconnect(self) -> None:
        self._disconnected.set()
        self._reply.abandon()

    def _begin_reply(self, status: int, headers: httpx2.Headers) -> None:
        self.status, self.headers = status, headers
        self._write(_HEAD, is_last=False)

    def _write(self, data: bytes, is_last: bool) -> None:
        if data and not self.is_lost:
            self._reply.write(data)
        if is_last and not self.is_lost:
            self._is_whole = True
            self._reply.end()

    # The client's end.

    async def response(self) -> httpx2.Response:
        try:
            self._unread = (await self._read()).removeprefix(_HEAD)
        except BaseException:
            self._hang_up()
            raise
        assert self.status is not None
        return httpx2.Response(self.status, headers=self.headers, stream=self)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        if self._unread:
            yield self._unread
        while data := await self._read():
            yield data

    async def aclose(self) -> None:
        self._hang_up()

    async def _read(self) -> bytes:
        try:
            async with asyncio.timeout(self.request.extensions.get("timeout", {}).get("read")):
                data = await self._reply.read()
        except TimeoutError:
            raise httpx2.ReadTimeout("Timed out", request=self.request) from None
        if not (data or self._is_whole):
            raise httpx2.ReadError("Connection reset by peer", request=self.request)
        return data

    def _hang_up(self) -> None:
        if self.is_open:
            self.is_open = False
            del self.client.on_death[self]
            self._reply.abandon()
            if not (self.is_lost or self._is_whole):
                self._disconnect_in(self._world.delay())

    # The worker's end.

    def serve_on(self, worker: Worker, labels: dict[str, str]) -> None:
        """`labels` holds the name that each session has in the trace."""
        self.worker, self._labels = worker, labels
        if (session := self.request.headers.get(SESSION_ID)) in labels:
            self._label = labels[session]
        else:
            self._label = self._world.name(f"{self.client.name}/http")
            self._world.record(Record("open"), self._label)
        if self.body:
            record = self._world.record_message(CLIENT, self.body, self._label)
            record.exchange = self._number
            record.modern = self.request.headers.get(VERSION) == MODERN or None
        worker.machine.on_death[self] = self._on_worker_death
        worker.machine.start(self._serve(worker))

    async def _serve(self, worker: Worker) -> None:
        assert worker.app is not None
        headers = [(name.lower(), value) for name, value in self.request.headers.raw]
        scope = {"type": "http", "method": self.request.method, "path": "/", "headers": headers}
        try:
            await worker.app(scope, self._receive, self._send)
        finally:
            del worker.machine.on_death[self]
            self.cut()

    def _on_worker_death(self) -> None:
        if self.status is None and self._world.random.random() < 0.5:
            self.answer(502)
        else:
            self.cut()

    async def _receive(self) -> dict[str, Any]:
        if not self._has_given_body:
            self._has_given_body = True
            return {"type": "http.request", "body": self.body}
        await self._disconnected.wait()
        return {"type": "http.disconnect"}

    async def _send(self, event: MutableMapping[str, Any]) -> None:
        if event["type"] == "http.response.start":
            self._begin_reply(event["status"], httpx2.Headers(event["headers"]))
            if not self.body:
                self._world.note(f"{self} gets {self.status} in {self._label}")
            if SESSION_ID in self.headers:
                self._labels.setdefault(self.headers[SESSION_ID], self._label)
            return
        data = event.get("body", b"")
        self.written += data
        self._record_reply(data)
        self._write(data, is_last=not event.get("more_body"))
        if not self.is_lost:
            assert self.worker is not None
            self.worker.blocked_writers[self] = asyncio.current_task()
            try:
                await self._reply.wait_for_room()
            finally:
                self.worker.blocked_writers.pop(self, None)

    def _record_reply(self, data: bytes) -> None:
        """A worker writes whole events, each with its message on one line."""
        messages = [data]
        if self.headers.get("content-type", "").startswith(EVENT_STREAM):
            messages = [line[5:] for line in data.split(b"\n") if line.startswith(b"data:")]
        elif data and self.status and self.status >= 400 and self._record_refusal(data):
            return
        for message in messages:
            if message.strip():
                self._world.record_message(SERVER, message, self._label).exchange = self._number

    def _record_refusal(self, body: bytes) -> bool:
        """What the endpoint turned away was no message of the connection."""
        error = member(json.loads(body), "error")
        rule = member(error, "data").get("rule")
        if rule not in HTTP_RULES:
            return False
        world = self._world
        world.note(f"{self} gets {self.status}, by {rule}")
        if rule != UNSAVED.id:  # Which replaces the answer of a handler that did run.
            world.records[:] = [each for each in world.records if each.exchange != self._number]
        if self.status not in _BLAMELESS:
            headers = {VERSION.lower(): self.request.headers.get(VERSION)}
            refusal = {"verb": self.request.method, "status": self.status, "rule": rule}
            refusal |= {"cause": error["message"], "headers": headers}
            world.record(Record("refusal", SERVER, http=refusal), self._label)
        return True
