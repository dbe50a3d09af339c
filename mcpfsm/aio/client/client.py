"""An MCP client that opens by itself, in whichever era the server speaks."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

from attrs import evolve

from ... import __version__
from ...core.config import ClientConfig
from ...core.events import Agreement, Notification
from ...core.lifecycle import Lifecycle
from ...core.methods import INPUT_METHODS, Method
from ...core.session import Session
from ...core.violation import Violation
from ...core.vocabulary import HEADER_MISMATCH, INTERNAL_ERROR, MODERN, Json, member
from ...core.wire import Limits
from ..capabilities import declaring, merged
from ..driver import first_of
from ..errors import ConnectionClosed, RpcError, SessionExpired
from ..server.base import BaseServer
from .driver import Callbacks, ClientDriver, InputHandler, RequestHandler
from .memory import MemoryDriver
from .stdio import Command, StdioDriver
from .subscription import Subscription, report_gap

if TYPE_CHECKING:  # Only a client that meets tasks pays for importing them.
    from .task_calls import TaskCalls
    from .tasks import RemoteTask

#: A server may ask for input again and again. One that never stops is given up on.
_MAX_ROUNDS = 32
_MAX_PAGES = 1000
_TASK_METHODS = frozenset({"tools/call", "tasks/get", "tasks/update", "tasks/cancel"})

#: Makes the driver of a new connection.
_Connector = Callable[[ClientConfig, Callbacks], ClientDriver]


class _Options(TypedDict, total=False):
    """The fields of `ClientConfig`."""

    about: Json
    versions: Iterable[str]
    methods: Iterable[Method]
    tolerant: bool
    relay: bool
    limits: Limits
    lifecycle: Lifecycle | None
    log_level: str
    probe_timeout: float
    request_timeout: float
    max_request_timeout: float
    drain_timeout: float


class Client:
    """`async with Client(["python", "server.py"]) as client: await client.request("tools/list")`

    `server` is a command, or the URL of a Streamable HTTP server, which is sent `headers`. It
    may also be a `Server`, which is then run in this loop, and sees `headers` and `principal`.
    `handlers` maps "elicitation/create", "sampling/createMessage" or "roots/list" to an
    `async def handle(params) -> result`, and the capabilities follow; `capabilities` adds detail,
    such as `{"sampling": {"tools": {}}}`. Logs and changes go to `on_notification`, and the
    server's mistakes to `on_violation`. The server gets `exit_timeout` seconds to exit after its
    stdin closes, and as long again after SIGTERM. The other options are those of `ClientConfig`.

    `on_request(method, params)` answers what no handler does. `on_stderr` is given the bytes of
    the server's stderr, and any text on its stdout. `on_open` is called with each agreement,
    including that of an HTTP session which replaces an expired one.
    """

    def __init__(
        self,
        server: Sequence[str] | str | BaseServer,
        *,
        headers: Mapping[str, str] | None = None,
        principal: str | None = None,
        name: str = "mcpfsm",
        version: str = __version__,
        handlers: Mapping[str, InputHandler] | None = None,
        capabilities: Json | None = None,
        on_notification: Callable[[Notification], object] | None = None,
        on_violation: Callable[[Violation], object] | None = None,
        on_request: RequestHandler | None = None,
        on_stderr: Callable[[bytes], None] | None = None,
        on_open: Callable[[Agreement], None] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        exit_timeout: float = 2,
        **options: Unpack[_Options],
    ) -> None:
        self._connect: _Connector
        self._is_http = isinstance(server, str)
        if isinstance(server, BaseServer):
            self._connect = partial(
                MemoryDriver, server=server, principal=principal, headers=headers
            )
        elif principal is not None:
            raise TypeError("A principal goes with a Server. A remote server decides for itself.")
        elif isinstance(server, str) and "://" in server:
            self._connect = _http_connector(server, headers or {}, self._renew)
        elif isinstance(server, str) or not server:
            raise TypeError('Give a URL, a Server, or a command as a list: ["python", "main.py"].')
        elif headers:
            raise TypeError("Headers go with a URL, not with a command.")
        else:
            self._connect = partial(StdioDriver, command=Command(server, env, cwd, exit_timeout))
        given = ClientConfig(name, version, capabilities or {}, **options)
        self._config = _with_capabilities_for(handlers or (), given)
        self._callbacks = Callbacks(
            handlers or {}, on_notification, on_violation, on_request, on_stderr
        )
        self._on_open = on_open
        self._current_driver: ClientDriver | None = None
        self._opening = asyncio.Lock()
        self._subscriptions: list[Subscription] = []

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def open(self) -> None:
        """Start the server and agree with it, or raise `ConnectionClosed` with the reason.

        After a connection has closed this opens another, and renews the subscriptions.
        """
        async with self._opening:
            if (old := self._current_driver) is not None:
                if not old.closed.done():
                    raise RuntimeError("The client is open already.")
                await old.close()
            config = self._config
            try:
                await self._open(config)
            except ConnectionClosed:
                may_fall_back = MODERN in config.versions and config.handshake_versions
                if not (may_fall_back and self._driver.ended_on_probe()):
                    raise
                await self._open(evolve(config, versions=config.handshake_versions))
            if self._on_open is not None:
                self._on_open(self.agreement)
            if self._subscriptions:
                self._report_gap()

    async def close(self) -> None:
        """End the connection, and the server's process with all its children. Safe to repeat."""
        if self._current_driver is not None:
            await self._current_driver.close()

    async def wait_closed(self) -> ConnectionClosed:
        """Wait for the connection to end, and return the error that a request would then raise."""
        while not (driver := self._driver).closed.done():
            await first_of(driver.closed)
        await driver.close()
        return driver.closed_error(driver.closed.result())

    @property
    def is_open(self) -> bool:
        driver = self._current_driver
        return driver is not None and driver.ready.done() and not driver.closed.done()

    @property
    def has_room(self) -> bool:
        """Whether the server keeps up with what it is sent. If not, a request waits unsent."""
        return self._driver.has_room

    async def wait_for_room(self) -> None:
        await self._driver.wait_for_room()

    def set_reading(self, is_reading: bool) -> None:
        """Let the server's output back up, for as long as you cannot pass it on."""
        self._driver.set_reading(is_reading)

    @property
    def agreement(self) -> Agreement:
        agreement = self._driver.dispatcher.agreement
        if agreement is None:
            raise RuntimeError("The client is not open.")
        return agreement

    @property
    def session(self) -> Session:
        """What this client's own guards and callbacks are given. Each connection has a new one."""
        return self._driver.dispatcher.session

    def supports(self, method: str) -> bool:
        """Whether the server's version and capabilities make it safe to send `method`."""
        return self._driver.dispatcher.supports(method)

    def why_not(self, method: str) -> str | None:
        """Why `method` would be refused, or `None` if it is safe."""
        return self._driver.dispatcher.why_not(method)

    async def request(
        self,
        method: str,
        params: Json | None = None,
        *,
        timeout: float | None = None,
        on_progress: Callable[[Json], object] | None = None,
        answer: RequestHandler | None = None,
        follow: bool = True,
    ) -> Json:
        """Send a request and return its result, answering the server's questions on the way.

        If the server makes a task of it, that is followed to its end.
        Raises `LocalProtocolError` with nothing sent, or `RpcError`, `RequestTimeout` or
        `ConnectionClosed`. A timeout, or cancelling the await, cancels the request or its task.

        `answer(method, params)` takes the questions in this request's results, in place of the
        handlers. With `follow=False`, the first result is returned, whatever its type.
        """
        if not follow:
            return await self._round(method, params, timeout, on_progress)
        if self._driver.server_has_tasks and method in _TASK_METHODS:
            return await self._task_calls(answer).follow(method, params, timeout, on_progress)
        return await self._rounds(method, params, timeout, on_progress, answer)

    async def start_task(self, params: Json, *, timeout: float | None = None) -> "RemoteTask":
        """Make a `tools/call` as a task where it can be one, and return without waiting for it."""
        return await self._task_calls().start(params, timeout)

    async def find_task(self, task_id: str) -> "RemoteTask":
        """A task that was started earlier, on any connection. Raises `RpcError` if it is gone."""
        return await self._task_calls().resume(task_id)

    async def set_log_level(self, level: str) -> None:
        """Change `log_level` for this handshake-era session, and for any later connection."""
        self._config = evolve(self._config, log_level=level)
        if self.supports("logging/setLevel"):
            await self.request("logging/setLevel", {"level": level})

    def notify(self, method: str, params: Json | None = None) -> None:
        driver = self._driver
        driver.require_open()
        driver.dispatcher.notify(method, params)
        driver.wake()

    @asynccontextmanager
    async def subscription(self, *uris: str, lists: bool = True) -> AsyncIterator[None]:
        """While inside, changes to the server's lists and to `uris` reach `on_notification`.

        `lists=False` leaves the lists out where they have to be asked for, which is in 2026-07-28.
        After a time in which changes could not arrive, each of these is reported as changed.
        """
        subscription = Subscription(uris, self._is_http, lists)
        try:
            try:
                await subscription.start(self._driver)
            except SessionExpired:
                await self._renew()
                await subscription.start(self._driver)
            self._subscriptions.append(subscription)
            yield
        finally:
            self._subscriptions = [each for each in self._subscriptions if each is not subscription]
            await subscription.stop({uri for each in self._subscriptions for uri in each.uris})

    @property
    def _driver(self) -> ClientDriver:
        if self._current_driver is None:
            raise RuntimeError("The client is not open. Use `async with Client(...) as client`.")
        return self._current_driver

    async def _open(self, config: ClientConfig) -> None:
        driver = self._current_driver = self._connect(config, self._callbacks)
        await self._agree_and_subscribe(driver)

    async def _agree_and_subscribe(self, driver: ClientDriver) -> None:
        try:
            await driver.open()
            for subscription in self._subscriptions[:]:
                if subscription in self._subscriptions:
                    await subscription.start(driver, again=True)
            self._driver.require_open()  # The client may have been closed meanwhile.
            driver.on_gap = self._report_gap
        except BaseException:
            await driver.close()
            raise

    async def _renew(self) -> None:
        """Replace an expired session, subscriptions and all. On failure, the next request tries."""
        async with self._opening:
            old = self._driver
            old.require_open()
            if old.expired:
                config = evolve(self._config, versions=self._config.handshake_versions)
                new = self._connect(config, self._callbacks)
                await self._agree_and_subscribe(new)
                self._current_driver = new
                new.spawn(old.close())
                if self._on_open is not None:
                    self._on_open(self.agreement)
                self._report_gap()

    def _report_gap(self) -> None:
        report_gap(self._driver, self._subscriptions)

    def _task_calls(self, answer: RequestHandler | None = None) -> "TaskCalls":
        from .task_calls import TaskCalls

        request, ask = partial(self._rounds, answer=answer), partial(self._answer_task, answer)
        return TaskCalls(self._driver, self.agreement.version, request, self._tool_pages, ask)

    async def _answer_task(self, answer: RequestHandler | None, method: str, params: Json) -> Json:
        self._require_allowed_question(method, params)
        return await (answer or self._callbacks.answer)(method, params)

    def _require_allowed_question(self, method: str, params: Json) -> None:
        if error := self._driver.dispatcher.refusal(method, params):
            raise RpcError(error["code"], error["message"], error.get("data"))

    async def _rounds(
        self,
        method: str,
        params: Json | None,
        timeout: float | None,
        on_progress: Callable[[Json], object] | None,
        answer: RequestHandler | None,
    ) -> Json:
        retry, result = params, None
        for _ in range(_MAX_ROUNDS):
            try:
                result = await self._round(method, retry, timeout, on_progress)
                if result.get("resultType") != "input_required" or self.agreement.version != MODERN:
                    return result
                inputs = await self._inputs_for(result, answer or self._callbacks.answer)
            except ConnectionClosed as error:
                error.may_have_run |= result is not None  # An earlier round has.
                raise
            retry = {**(params or {}), **inputs}
        raise RpcError(
            INTERNAL_ERROR, f"{method} still asked for input after {_MAX_ROUNDS} rounds."
        )

    async def _round(
        self,
        method: str,
        params: Json | None,
        timeout: float | None,
        on_progress: Callable[[Json], object] | None,
    ) -> Json:
        """One request. It is sent again after the two HTTP refusals that mean it was not run."""
        try:
            return await self._driver.request(method, params, timeout, on_progress)
        except SessionExpired:
            await self._renew()
        except RpcError as error:
            # To a handshake-era server that code means something else, and the tool may have run.
            is_mismatch = error.code == HEADER_MISMATCH and self.agreement.version == MODERN
            if not is_mismatch or method != "tools/call":
                raise
            # The transport learns from the pages which arguments each tool wants in headers.
            async for _ in self._tool_pages(timeout):
                pass
        return await self._driver.request(method, params, timeout, on_progress)

    async def _tool_pages(self, timeout: float | None) -> AsyncIterator[Json]:
        params = None
        for _ in range(_MAX_PAGES):
            page = await self._round("tools/list", params, timeout, None)
            yield page
            if (cursor := page.get("nextCursor")) is None:
                return
            params = {"cursor": cursor}

    async def _inputs_for(self, result: Json, answer: RequestHandler) -> Json:
        retry = {"requestState": result["requestState"]} if "requestState" in result else {}
        if asked := member(result, "inputRequests"):
            for wanted in asked.values():  # All of them first, so that nobody answers in vain.
                self._require_allowed_question(wanted["method"], member(wanted, "params"))
            retry["inputResponses"] = {
                name: await answer(wanted["method"], member(wanted, "params"))
                for name, wanted in asked.items()
            }
        return retry


def _with_capabilities_for(handled: Iterable[str], given: ClientConfig) -> ClientConfig:
    paths = []
    for name in handled:
        if (method := given.method(name)) is None:
            raise ValueError(f"{name!r} is not in `methods`, nor one of {INPUT_METHODS}.")
        paths.append(method.capability)
    return evolve(given, capabilities=merged(declaring(paths), given.capabilities))


def _http_connector(
    url: str, headers: Mapping[str, str], on_expiry: Callable[[], Coroutine[Any, Any, None]]
) -> _Connector:
    try:
        from ..http.driver import HttpDriver
        from ..http.remote import Remote
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("A URL needs mcpfsm's 'http' extra.", name=error.name) from error
    return partial(HttpDriver, remote=Remote.parse(url, headers), on_expiry=on_expiry)
