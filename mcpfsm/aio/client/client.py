"""An MCP client that opens by itself, in whichever era the server speaks."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

from attrs import evolve

from ... import __version__
from ...core.config import ClientConfig
from ...core.events import Agreement, Notification
from ...core.methods import INPUT_METHODS, LISTEN_FILTERS, METHODS, RESOURCE_UPDATED, Method
from ...core.violation import LocalProtocolError, Violation
from ...core.vocabulary import HEADER_MISMATCH, INTERNAL_ERROR, MODERN, Json, member
from ...core.wire import Limits
from ..capabilities import declare
from ..driver import first_of
from ..errors import ConnectionClosed, RequestTimeout, RpcError, SessionExpired
from .driver import Callbacks, ClientDriver, InputHandler
from .stdio import Command, StdioDriver

if TYPE_CHECKING:
    from ..http.remote import Remote

#: A server may ask for input again and again. One that never stops is given up on.
_MAX_ROUNDS = 32
_MAX_PAGES = 1000
_LISTEN_AGAIN_SECONDS = 1.0


class _Options(TypedDict, total=False):
    """The fields of `ClientConfig`."""

    about: Json
    versions: Iterable[str]
    methods: Iterable[Method]
    tolerant: bool
    limits: Limits
    log_level: str
    probe_timeout: float
    request_timeout: float
    max_request_timeout: float


class Client:
    """`async with Client(["python", "server.py"]) as client: await client.request("tools/list")`

    `server` is a command, or the URL of a Streamable HTTP server, which is sent `headers`.
    `handlers` maps "elicitation/create", "sampling/createMessage" or "roots/list" to an
    `async def handle(params) -> result`, and the capabilities follow; `capabilities` adds detail,
    such as `{"sampling": {"tools": {}}}`. Logs and changes go to `on_notification`, and the
    server's mistakes to `on_violation`. The server gets `exit_timeout` seconds to exit after its
    stdin closes, and as long again after SIGTERM. The other options are those of `ClientConfig`.
    """

    def __init__(
        self,
        server: Sequence[str] | str,
        *,
        headers: Mapping[str, str] | None = None,
        name: str = "mcpfsm",
        version: str = __version__,
        handlers: Mapping[str, InputHandler] | None = None,
        capabilities: Json | None = None,
        on_notification: Callable[[Notification], object] | None = None,
        on_violation: Callable[[Violation], object] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        exit_timeout: float = 2,
        **options: Unpack[_Options],
    ) -> None:
        self._server: Command | Remote
        if isinstance(server, str) and "://" in server:
            self._server = _remote(server, headers or {})
        elif isinstance(server, str) or not server:
            raise TypeError('Give a URL, or the command as a list: ["python", "server.py"].')
        elif headers:
            raise TypeError("Headers go with a URL, not with a command.")
        else:
            self._server = Command(server, env, cwd, exit_timeout)
        declared: Json = {}
        for method in handlers or ():
            declare(declared, METHODS[method].capability if method in METHODS else ())
        self._config = ClientConfig(name, version, declared | (capabilities or {}), **options)
        for method in handlers or ():
            if self._config.method(method) is None:
                raise ValueError(f"{method!r} is not in `methods`, nor one of {INPUT_METHODS}.")
        self._callbacks = Callbacks(handlers or {}, on_notification, on_violation)
        self._open_link: ClientDriver | None = None
        self._renewing = asyncio.Lock()
        self._subscribed: list[str] = []

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def open(self) -> None:
        """Start the server and agree with it, or raise `ConnectionClosed` with the reason."""
        if self._open_link is not None and not self._open_link.closed.done():
            raise RuntimeError("The client is open already.")
        config = self._config
        try:
            await self._open(config)
        except ConnectionClosed:
            may_fall_back = MODERN in config.versions and config.handshake_versions
            if not (may_fall_back and self._link.ended_on_probe()):
                raise
            await self._open(evolve(config, versions=config.handshake_versions))

    async def close(self) -> None:
        """End the connection, and the server's process with all its children. Safe to repeat."""
        if self._open_link is not None:
            await self._open_link.close()

    @property
    def agreement(self) -> Agreement:
        agreement = self._link.dispatcher.agreement
        if agreement is None:
            raise RuntimeError("The client is not open.")
        return agreement

    def supports(self, method: str) -> bool:
        """Whether the server's version and capabilities make it safe to send `method`."""
        return self._link.dispatcher.supports(method)

    def why_not(self, method: str) -> str | None:
        """Why `method` would be refused, or `None` if it is safe."""
        return self._link.dispatcher.why_not(method)

    async def request(
        self,
        method: str,
        params: Json | None = None,
        *,
        timeout: float | None = None,
        on_progress: Callable[[Json], object] | None = None,
    ) -> Json:
        """Send a request and return its result, answering the server's questions on the way.

        Raises `LocalProtocolError` with nothing sent, or `RpcError`, `RequestTimeout` or
        `ConnectionClosed`. A timeout, or cancelling the task, cancels the request.
        """
        retry = params
        for _ in range(_MAX_ROUNDS):
            result = await self._round(method, retry, timeout, on_progress)
            if self.agreement.version != MODERN or result.get("resultType") != "input_required":
                return result
            retry = {**(params or {}), **await self._inputs_for(result)}
        raise RpcError(
            INTERNAL_ERROR, f"{method} still asked for input after {_MAX_ROUNDS} rounds."
        )

    def notify(self, method: str, params: Json | None = None) -> None:
        link = self._live_link()
        link.dispatcher.notify(method, params)
        link.wake()

    @asynccontextmanager
    async def subscription(self, *uris: str) -> AsyncIterator[None]:
        """While inside, changes to the server's lists and to `uris` reach `on_notification`."""
        async with AsyncExitStack() as stack:
            if self.agreement.version == MODERN:
                ended = await self._listen(uris, stack)
                if not isinstance(self._server, Command):
                    stack.callback(asyncio.create_task(self._listen_again(uris, ended)).cancel)
            else:
                for uri in uris:
                    await self.request("resources/subscribe", {"uri": uri})
                    self._subscribed.append(uri)
                    stack.push_async_callback(self._unsubscribe, uri)
                    stack.callback(self._subscribed.remove, uri)
            yield

    @property
    def _link(self) -> ClientDriver:
        if self._open_link is None:
            raise RuntimeError("The client is not open. Use `async with Client(...) as client`.")
        return self._open_link

    def _live_link(self) -> ClientDriver:
        link = self._link
        if link.closed.done():
            raise link.closed_error(link.closed.result())
        return link

    def _new_link(self, config: ClientConfig) -> ClientDriver:
        if isinstance(self._server, Command):
            return StdioDriver(config, self._callbacks, self._server)
        from ..http.link import HttpLink

        return HttpLink(config, self._callbacks, self._server, self._renew)

    async def _open(self, config: ClientConfig) -> None:
        link = self._open_link = self._new_link(config)
        try:
            await link.open()
        except BaseException:
            await link.close()
            raise

    async def _renew(self) -> None:
        """Replace an expired session, subscriptions and all. On failure, the next request tries."""
        async with self._renewing:
            old = self._live_link()
            if not old.expired:
                return
            new = self._new_link(evolve(self._config, versions=self._config.handshake_versions))
            try:
                await new.open()
                for uri in self._subscribed[:]:
                    with suppress(RpcError, LocalProtocolError):
                        subscribe = new.dispatcher.request("resources/subscribe", {"uri": uri})
                        await new.result_of(subscribe)
                self._live_link()  # The client may have been closed meanwhile.
            except BaseException:
                await new.close()
                raise
            self._open_link = new
            new.spawn(old.close())

    async def _round(
        self,
        method: str,
        params: Json | None,
        timeout: float | None,
        on_progress: Callable[[Json], object] | None,
    ) -> Json:
        """Two of HTTP's refusals say that nothing was done, and how to do better."""
        try:
            return await self._attempt(method, params, timeout, on_progress)
        except SessionExpired:
            await self._renew()
        except RpcError as error:
            if error.code != HEADER_MISMATCH or method != "tools/call":
                raise
            await self._list_tools(timeout)
        return await self._attempt(method, params, timeout, on_progress)

    async def _list_tools(self, timeout: float | None) -> None:
        """The link learns from the pages which arguments each tool wants in headers."""
        params = None
        for _ in range(_MAX_PAGES):
            cursor = (await self._attempt("tools/list", params, timeout, None)).get("nextCursor")
            if cursor is None:
                return
            params = {"cursor": cursor}

    async def _attempt(
        self,
        method: str,
        params: Json | None,
        timeout: float | None,
        on_progress: Callable[[Json], object] | None,
    ) -> Json:
        link = self._live_link()
        progress = on_progress is not None
        request_id = link.dispatcher.request(method, params, timeout=timeout, progress=progress)
        if on_progress is not None:
            link.watchers[request_id] = on_progress
        try:
            return await link.result_of(request_id)
        finally:
            link.watchers.pop(request_id, None)

    async def _inputs_for(self, result: Json) -> Json:
        retry = {"requestState": result["requestState"]} if "requestState" in result else {}
        if asked := member(result, "inputRequests"):
            retry["inputResponses"] = {
                name: await self._callbacks.answer(wanted["method"], member(wanted, "params"))
                for name, wanted in asked.items()
            }
        return retry

    async def _listen(self, uris: Sequence[str], stack: AsyncExitStack) -> "asyncio.Future[Any]":
        """Open a listen, and return the future of its end."""
        link = self._live_link()
        wanted: Json = {
            key: True for name, key in LISTEN_FILTERS.items() if name != RESOURCE_UPDATED
        }
        if uris:
            wanted[LISTEN_FILTERS[RESOURCE_UPDATED]] = list(uris)
        request_id = link.dispatcher.request("subscriptions/listen", {"notifications": wanted})
        stack.callback(link.withdraw, request_id)
        stack.callback(link.watchers.pop, request_id, None)
        granted: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        link.watchers[request_id] = granted.set_result
        ended = link.expect(request_id)
        await first_of(granted, ended)
        if not granted.done():
            await link.unwrap(request_id, ended)
        elif uris and not member(granted.result(), "notifications").get("resourceSubscriptions"):
            raise RpcError(INTERNAL_ERROR, "The server did not grant resource subscriptions.")
        return ended

    async def _listen_again(self, uris: Sequence[str], ended: "asyncio.Future[Any]") -> None:
        """Over HTTP, a listen ends with the worker that held it, and another can take it on."""
        link = self._link
        await first_of(ended)
        while not link.closed.done():
            await asyncio.sleep(_LISTEN_AGAIN_SECONDS)
            with suppress(ConnectionClosed, RequestTimeout, RpcError, LocalProtocolError):
                async with AsyncExitStack() as stack:
                    await first_of(await self._listen(uris, stack))

    async def _unsubscribe(self, uri: str) -> None:
        with suppress(ConnectionClosed):
            await self.request("resources/unsubscribe", {"uri": uri})


def _remote(url: str, headers: Mapping[str, str]) -> "Remote":
    try:
        from ..http.remote import Remote
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("A URL needs mcpfsm's 'http' extra.", name=error.name) from error
    return Remote.parse(url, headers)
