"""One connection to the server, which is opened again whenever it ends."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterator, Set
from contextlib import AsyncExitStack, contextmanager, suppress
from functools import partial
from typing import Any, Protocol

from ...core.events import Agreement, Notification
from ...core.violation import LocalProtocolError
from ...core.vocabulary import INTERNAL_ERROR, MODERN, Json
from ..client.client import Client
from ..errors import ConnectionClosed, RequestTimeout, RpcError
from ..server.peer import Peer
from .forwarded import ForwardedCall
from .target import Identity, Target

logger = logging.getLogger("mcpfsm")

FIRST_BACKOFF_SECONDS = 0.1
#: After this many starts in a row that came to nothing, requests fail instead of waiting.
MOST_FAILURES = 5
#: From then on, a request may cause another start this often.
RETRY_SECONDS = 5.0
#: A server that lasts this long, or answers a request, has started well.
STABLE_SECONDS = 10.0
#: How long a host is not read for the sake of a server that does not read.
PAUSE_SECONDS = 5.0
MOST_SUBSCRIPTIONS = 1024
FAILURES = (ConnectionClosed, RequestTimeout, RpcError, LocalProtocolError)


class Owner(Protocol):
    identity: Identity

    @property
    def log_level(self) -> str | None: ...

    @property
    def uris(self) -> Set[str]: ...

    async def on_request(self, upstream: "Upstream", method: str, params: Json) -> Json: ...

    def on_notification(self, upstream: "Upstream", event: Notification) -> None: ...

    def on_open(
        self, upstream: "Upstream", agreement: Agreement, is_renewal: bool = False
    ) -> None: ...


class Upstream:
    """Its owner says which log level and subscriptions the server has to be kept at.

    It holds one of `slots` for as long as it may have a process.
    """

    def __init__(self, target: Target, owner: Owner, slots: asyncio.Semaphore) -> None:
        self._target, self._owner, self._slots = target, owner, slots
        self._loop = asyncio.get_running_loop()
        self.calls: dict[ForwardedCall, None] = {}
        #: By the token that the server was given. Hosts' own tokens could collide.
        self.progress: dict[int, ForwardedCall] = {}
        #: The session whose call was cancelled here, and which the server may yet ask about it.
        self.reserved_for: str | None = None
        self.last_used = self._loop.time()
        #: The owner's log level or subscriptions have changed since the server was last told.
        self.needs_sync = False
        self.has_answered = False
        #: Why the first start failed, or else `None`, once that is known.
        self.first_start: asyncio.Future[Exception | None] = self._loop.create_future()
        self._client: Client | None = None
        self._failure: str | None = None
        self._changed, self._start_requested = asyncio.Event(), asyncio.Event()
        self._log_level: str | None = None
        self._subscriptions: dict[str | None, AsyncExitStack] = {}
        self._syncing = asyncio.Lock()
        self._is_stalled = False
        self._background: dict[str, asyncio.Task[object]] = {}
        self.supervisor = asyncio.create_task(self._supervise())

    def stop(self) -> None:
        """Its process has ended when `supervisor` is done."""
        if not self.supervisor.cancelling():
            self._set(None, "The proxy has stopped the server.")
            self.supervisor.cancel()

    @property
    def ready_client(self) -> Client | None:
        client = self._client
        return client if client and client.is_open and not self.needs_sync else None

    async def client(self) -> Client:
        """Wait until the server is up, and has the owner's log level and subscriptions."""
        while (client := self.ready_client) is None:
            if self._client is not None and self._client.is_open:
                await self._sync(self._client)
            elif self._failure is not None:
                raise RpcError(INTERNAL_ERROR, self._failure, {"outcome": "not sent"})
            else:
                self._start_requested.set()
                await self._changed.wait()
        return client

    # Supervision.

    async def _supervise(self) -> None:
        failures = 0
        async with self._slots:
            while True:
                started, self.has_answered = self._loop.time(), False
                try:
                    error: Exception = await self._run_once()
                except Exception as failure:  # Whatever it is, requests must not be left waiting.
                    error = failure
                if not self.first_start.done():
                    self.first_start.set_result(error)
                lasted = self._loop.time() - started >= STABLE_SECONDS and self._client is not None
                failures = 1 if lasted or self.has_answered else failures + 1
                if failures < MOST_FAILURES:
                    self._set(None)
                    await asyncio.sleep(FIRST_BACKOFF_SECONDS * 2 ** (failures - 1))
                    logger.warning("Starting the server again: %s", _without_stderr(error))
                    continue
                self._set(None, f"The server has failed {failures} times in a row: {error}")
                logger.error("The server keeps failing: %s", _without_stderr(error))
                await asyncio.sleep(RETRY_SECONDS)
                self._start_requested.clear()
                self._set(None)
                await self._start_requested.wait()

    async def _run_once(self) -> Exception:
        owner = self._owner
        client = await self._target.open(
            owner.identity,
            on_request=partial(owner.on_request, self),
            on_notification=partial(owner.on_notification, self),
            on_open=self._on_renewal,
        )
        try:
            self._log_level, self._subscriptions, self.reserved_for = None, {}, None
            self.needs_sync = True
            await self._sync(client)
            if client.is_open:
                self._set(client)
                if not self.first_start.done():
                    self.first_start.set_result(None)
                owner.on_open(self, client.agreement)
            return await client.wait_closed()
        finally:
            for task in self._background.values():
                task.cancel()
            await client.close()
            for subscription in self._subscriptions.values():
                with suppress(*FAILURES):
                    await subscription.aclose()

    def _on_renewal(self, agreement: Agreement) -> None:
        """The client replaces an expired HTTP session itself, and replays what it had set."""
        if self._client is not None:
            self._owner.on_open(self, agreement, is_renewal=True)

    def _set(self, client: Client | None, failure: str | None = None) -> None:
        self._client, self._failure = client, failure
        self._changed.set()
        self._changed = asyncio.Event()

    # The log level and the subscriptions.

    async def subscribe(self, uri: str) -> None:
        """Raise if the server refuses. It lasts only if the owner then wants `uri`."""
        if len(self._subscriptions) > MOST_SUBSCRIPTIONS:
            self.needs_sync = True
        client = await self.client()
        async with self._syncing:
            if len(self._subscriptions) > MOST_SUBSCRIPTIONS:
                raise RpcError(INTERNAL_ERROR, "The server has too many subscriptions already.")
            await self._subscribe(client, uri)

    def schedule_sync(self) -> None:
        self.needs_sync = True
        if self._client is not None:
            self.run_in_background("sync", partial(self._sync_loop, self._client))

    async def _sync_loop(self, client: Client) -> None:
        while self.needs_sync and client.is_open:
            await self._sync(client)

    async def _sync(self, client: Client) -> None:
        async with self._syncing:
            is_modern = client.agreement.version == MODERN
            while client.is_open and self.needs_sync:
                level, uris = self._owner.log_level, {*self._owner.uris}
                if level is not None and level != self._log_level and not is_modern:
                    with _logging_refusal("log level"):
                        await client.set_log_level(level)
                    self._log_level = level
                wanted = {None, *uris} if is_modern and _has_changing_lists(client) else uris
                for uri in self._subscriptions.keys() - wanted:
                    with _logging_refusal("end of a subscription"):
                        await self._subscriptions.pop(uri).aclose()
                for uri in wanted - self._subscriptions.keys():
                    with _logging_refusal("subscription"):
                        await self._subscribe(client, uri)
                self.needs_sync = (level, uris) != (self._owner.log_level, self._owner.uris)

    async def _subscribe(self, client: Client, uri: str | None) -> None:
        """`None` stands for the lists."""
        if uri not in self._subscriptions:
            stack, uris = AsyncExitStack(), () if uri is None else (uri,)
            await stack.enter_async_context(client.subscription(*uris, lists=uri is None))
            self._subscriptions[uri] = stack

    # Backpressure.

    def pause_host(self, client: Client, host: Peer) -> None:
        """The server has no room for a request of `host`'s. Raise if it has had none for long.

        A host that is not read cannot be heard to cancel or to leave, so that lasts only a while.
        """
        if self._is_stalled:
            cause = "The server is not reading its input."
            raise RpcError(INTERNAL_ERROR, cause, {"outcome": "not sent"})
        self.run_in_background("pause the host", partial(self._pause_host, client, host))

    async def _pause_host(self, client: Client, host: Peer) -> None:
        try:
            host.set_reading(False)
            with suppress(TimeoutError):
                await asyncio.wait_for(client.wait_for_room(), PAUSE_SECONDS)
            host.set_reading(True)
            self._is_stalled = True
            await client.wait_for_room()
        finally:
            self._is_stalled = False
            host.set_reading(True)

    def pause_server(self, host: Peer) -> None:
        """Do not read the server until `host` has room, or `resume_server` is called."""
        if self._client is not None:
            self.run_in_background("pause the server", partial(_pause_server, self._client, host))

    def resume_server(self) -> None:
        if task := self._background.get("pause the server"):
            task.cancel()

    def run_in_background(self, job: str, work: Callable[[], Coroutine[Any, Any, object]]) -> None:
        """Run `work` until it or the connection ends, unless that job is running already."""
        if job not in self._background or self._background[job].done():
            self._background[job] = asyncio.create_task(work())


async def _pause_server(client: Client, host: Peer) -> None:
    client.set_reading(False)
    try:
        await host.wait_for_room()
    finally:
        client.set_reading(True)


@contextmanager
def _logging_refusal(what: str) -> Iterator[None]:
    try:
        yield
    except ConnectionClosed:
        pass  # The next start sends it again.
    except FAILURES as error:
        logger.warning("The server did not take the %s: %r", what, str(error))


def _has_changing_lists(client: Client) -> bool:
    features = client.agreement.server_capabilities.values()
    return any(isinstance(each, dict) and each.get("listChanged") for each in features)


def _without_stderr(error: Exception) -> object:
    """The server's stderr has been passed on already."""
    if isinstance(error, ConnectionClosed):
        return ConnectionClosed(error.reason, error.exit_status)
    return error
