"""An MCP client that opens by itself, in whichever era the server speaks."""

import os
import ssl
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

from attrs import evolve

from ... import __version__
from ...core.config import ClientConfig
from ...core.events import Agreement, Notification
from ...core.lifecycle import Lifecycle
from ...core.methods import INPUT_METHODS, TASKS_CAPABILITY, Method, declares
from ...core.session import Session
from ...core.violation import Violation
from ...core.vocabulary import MISSING_CAPABILITY, Json, member
from ...core.wire import Limits
from ..capabilities import declaring, merged
from ..driver import first_of
from ..errors import ConnectionClosed, RpcError
from ..server.base import BaseServer
from ..server.foreign import SdkServer, wrap_if_sdk_server
from .driver import Callbacks, ClientDriver, InputHandler, RequestHandler
from .link import Link
from .memory import MemoryDriver
from .requests import Requests
from .stdio import Command, StdioDriver
from .subscription import Holder

if TYPE_CHECKING:  # Only a client that meets tasks, or a URL, pays for importing them.
    import httpx2

    from .task_calls import TaskCalls
    from .tasks import RemoteTask

_TASK_METHODS = frozenset({"tools/call", "tasks/get", "tasks/update", "tasks/cancel"})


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
    first_offer: str | None
    probe_timeout: float
    request_timeout: float
    max_request_timeout: float
    drain_timeout: float


class Client:
    """`async with Client(["python", "server.py"]) as client: await client.request("tools/list")`

    `server` is a command, or the URL of a Streamable HTTP server, which is sent `headers`, and
    is reached with httpx2's `auth`, `ssl_context` and `transport`, if they are given. It may also
    be a `Server` or an SDK's, which is then run in this loop, and sees `headers` and `principal`.
    `handlers` maps "elicitation/create", "sampling/createMessage" or "roots/list" to an
    `async def handle(params) -> result`, and the capabilities follow; `capabilities` adds detail,
    such as `{"sampling": {"tools": {}}}`. Logs and changes go to `on_notification`, and the
    server's mistakes to `on_violation`. The server gets `exit_timeout` seconds to exit after its
    stdin closes, and as long again after SIGTERM. The other options are those of `ClientConfig`.

    `on_request(method, params)` answers what no handler does. `on_stderr` is given the bytes of
    the server's stderr, and any text on its stdout. `on_open` is called with each agreement,
    including that of an HTTP connection which replaces an expired one, maybe in the other era.
    """

    def __init__(
        self,
        server: Sequence[str] | str | BaseServer | SdkServer,
        *,
        headers: Mapping[str, str] | None = None,
        auth: "httpx2.Auth | None" = None,
        ssl_context: ssl.SSLContext | None = None,
        transport: "httpx2.AsyncBaseTransport | None" = None,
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
        server = wrap_if_sdk_server(server)
        connect: Callable[..., ClientDriver]
        http: dict[str, Any] = {"auth": auth, "ssl_context": ssl_context, "transport": transport}
        if not isinstance(server, str) and any(each is not None for each in http.values()):
            raise TypeError("auth, ssl_context and transport go with a URL.")
        if isinstance(server, BaseServer):
            connect = partial(MemoryDriver, server=server, principal=principal, headers=headers)
        elif principal is not None:
            raise TypeError("A principal goes with a Server. A remote server decides for itself.")
        elif isinstance(server, str) and "://" in server:
            connect = _http_connector(server, headers or {}, http)
        elif isinstance(server, str) or not server:
            raise TypeError('Give a URL, a Server, or a command as a list: ["python", "main.py"].')
        elif headers:
            raise TypeError("Headers go with a URL, not with a command.")
        else:
            connect = partial(StdioDriver, command=Command(server, env, cwd, exit_timeout))
        given = ClientConfig(name, version, capabilities or {}, **options)
        config = _with_capabilities_for(handlers or (), given)
        callbacks = Callbacks(handlers or {}, on_notification, on_violation, on_request, on_stderr)
        self._link = Link(partial(connect, callbacks=callbacks), config, on_open)
        self._requests = Requests(self._link, callbacks.answer)

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def open(self) -> None:
        """Start the server and agree with it, or raise `ConnectionClosed` with the reason.

        After a connection has closed this opens another, and renews the subscriptions.
        """
        await self._link.open()

    async def close(self) -> None:
        """End the connection, and the server's process with all its children. Safe to repeat."""
        await self._link.close()

    async def wait_closed(self) -> ConnectionClosed:
        """Wait for the connection to end, and return the error that a request would then raise."""
        while not (driver := self._driver).closed.done():
            await first_of(driver.closed)
        await driver.close()
        return driver.closed_error(driver.closed.result())

    @property
    def is_open(self) -> bool:
        return self._link.is_open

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
        return self._driver.agreement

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
        on_streamed: Callable[[Notification], object] | None = None,
    ) -> Json:
        """Send a request and return its result, answering the server's questions on the way.

        If the server makes a task of it, that is followed to its end.
        Raises `LocalProtocolError` with nothing sent, or `RpcError`, `RequestTimeout` or
        `ConnectionClosed`. A timeout, or cancelling the await, cancels the request or its task.

        `answer(method, params)` takes the questions in this request's results, in place of the
        handlers. With `follow=False`, the first result is returned, whatever its type.
        `on_streamed` takes the notifications that name an open-ended request as their subscription.
        """
        requests = self._requests
        if answer or on_streamed:
            requests = Requests(self._link, answer or requests.answer, on_streamed)
        if not follow:
            return await requests.send_once(method, params, timeout, on_progress)
        if method not in _TASK_METHODS or not self._driver.server_has_tasks:
            try:
                return await requests.send(method, params, timeout, on_progress)
            except RpcError as error:
                if method != "tools/call" or not demands_tasks(error):
                    raise
                await requests.rediscover(timeout)  # The server may have gained them.
                if not self._driver.server_has_tasks:
                    raise
        return await _task_calls(requests).follow(method, params, timeout, on_progress)

    async def start_task(self, params: Json, *, timeout: float | None = None) -> "RemoteTask":
        """Make a `tools/call` as a task where it can be one, and return without waiting for it."""
        return await _task_calls(self._requests).start(params, timeout)

    async def find_task(self, task_id: str) -> "RemoteTask":
        """A task that was started earlier, on any connection. Raises `RpcError` if it is gone."""
        return await _task_calls(self._requests).resume(task_id)

    async def set_log_level(self, level: str) -> None:
        """Change `log_level` for this handshake-era session, and for any later connection."""
        self._link.config = evolve(self._link.config, log_level=level)
        if self.supports("logging/setLevel"):
            await self.request("logging/setLevel", {"level": level})

    def notify(self, method: str, params: Json | None = None) -> None:
        driver = self._driver
        driver.require_open()
        driver.dispatcher.notify(method, params)
        driver.wake()

    @asynccontextmanager
    async def subscription(
        self,
        *uris: str,
        lists: bool = True,
        on_lost: Callable[[Exception], object] | None = None,
        wait: float | None = None,
    ) -> AsyncIterator[None]:
        """While inside, changes to the server's lists and to `uris` reach `on_notification`.

        `lists=False` leaves the lists out where they have to be asked for, which is in 2026-07-28.
        After a time in which changes could not arrive, each of these is reported as changed.
        `on_lost` is given the reason when the client stops trying, for some of them or for all.

        Entering waits for the server's grant, and raises if the first attempt fails. With `wait`,
        it waits no longer than that many seconds, and raises only for a refusal.
        """
        holder = Holder(list(dict.fromkeys(uris)), lists, on_lost)
        subscriptions = self._link.subscriptions
        try:
            if wait is not None:
                await subscriptions.add(holder, wait)
            else:
                for _ in range(2):  # Like a request, it goes once more if the connection expires.
                    driver = await self._link.ready("a subscription")
                    await subscriptions.add(holder, self._link.config.max_request_timeout)
                    if not driver.expired:
                        break
            subscriptions.enter(holder, must_be_live=wait is None)
            yield
        finally:
            await subscriptions.remove(holder)

    @property
    def _driver(self) -> ClientDriver:
        return self._link.driver


def _task_calls(requests: Requests) -> "TaskCalls":
    from .task_calls import TaskCalls

    return TaskCalls(requests)


def demands_tasks(error: RpcError) -> bool:
    data = error.data if error.code == MISSING_CAPABILITY and isinstance(error.data, dict) else {}
    return declares(member(data, "requiredCapabilities"), TASKS_CAPABILITY)


def _with_capabilities_for(handled: Iterable[str], given: ClientConfig) -> ClientConfig:
    paths = []
    for name in handled:
        if (method := given.method(name)) is None:
            raise ValueError(f"{name!r} is not in `methods`, nor one of {INPUT_METHODS}.")
        paths.append(method.capability)
    return evolve(given, capabilities=merged(declaring(paths), given.capabilities))


def _http_connector(
    url: str, headers: Mapping[str, str], http: dict[str, Any]
) -> Callable[..., ClientDriver]:
    try:
        from ..http.driver import HttpDriver
        from ..http.remote import Remote
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("A URL needs mcpfsm's 'http' extra.", name=error.name) from error
    return partial(HttpDriver, remote=Remote.parse(url, headers, **http))
