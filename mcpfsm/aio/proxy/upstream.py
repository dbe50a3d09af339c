"""Keeping one owner's process or remote session up, by the table in `core/upstream.py`.

One `Client` is opened again and again, and so it renews the subscriptions and reports their gaps.
"""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any

from ...core.upstream import NEED, REFUSE, SEND, STOPPED, UPSTREAM, Effect, Input, State
from ...core.violation import LocalProtocolError
from ..client.client import Client
from ..driver import logger
from ..errors import ConnectionClosed, RequestError
from ..server.peer import Peer

FIRST_PAUSE_SECONDS = 0.1
#: After this many losses in a row, requests are refused for `FAILED_SECONDS`.
MOST_LOSSES = 5
FAILED_SECONDS = 5.0
REST_SECONDS = 60.0
STEADY_SECONDS = 10.0
#: How long requests wait for the server to take a log level or a subscription.
SYNC_SECONDS = 2.0
#: How long a host is not read for the sake of a server that does not read.
PAUSE_HOST_SECONDS = 5.0
_TAKES_REQUESTS = (State.UP, State.STEADY)


class Upstream:
    """`places` caps the processes. An upstream holds one from its start until it has stopped."""

    def __init__(self, client: Client, places: asyncio.Semaphore) -> None:
        self.client, self._places = client, places
        self._loop = asyncio.get_running_loop()
        self.state = UPSTREAM.first
        #: Of the latest connection. The owner sets these, since the client may reopen by itself.
        self.is_modern = self.has_tasks = False
        self._losses = 0
        #: Why the last process was lost.
        self.error = ConnectionClosed("it has not been started")
        self._has_place = self._is_stalled = False
        self._timer: asyncio.TimerHandle | None = None
        #: The start, sync or disconnect that is under way. Earlier ones must give no inputs.
        self._work: asyncio.Task[None] | None = None
        #: Set, and replaced, when the requests that wait are to be sent or refused.
        self._verdict = asyncio.Event()
        #: Whether the first start has succeeded.
        self.first_start: asyncio.Future[bool] = self._loop.create_future()
        self.stopped = asyncio.Event()
        #: The least severe level that the owner wants, and the last that the client was given.
        self.log_level: str | None = None
        self._told_log_level: str | None = None
        #: By URI, or by `None` for the lists: the server's refusal, or `None` once granted.
        self._grants: dict[str | None, asyncio.Future[Exception | None]] = {}
        self._background: dict[object, asyncio.Task[object]] = {}

    def start(self) -> None:
        self._step(NEED)

    async def ready(self) -> None:
        """Wait until a request may be sent, or raise `ConnectionClosed`."""
        while self.state is not STOPPED:
            if self.state in _TAKES_REQUESTS and not self.client.is_open:
                self._lose()  # A request that has failed can get here before `_sync` does.
            effect = self._step(NEED)
            if effect is SEND:
                if self.log_level != self._told_log_level:
                    await self._tell_log_level()
                return
            if effect is REFUSE:
                break
            await self._verdict.wait()
        if self.state is not State.FAILED:
            raise _unsent("the proxy has stopped the server")
        raise _unsent(f"the server keeps failing: {self.error}")

    def restart(self) -> None:
        """Replace a healthy process, which does not count as a loss."""
        if self.state in _TAKES_REQUESTS:
            self._step(Input.LOST)

    def stop(self) -> None:
        if self.state not in (State.STOPPING, STOPPED):
            self._step(Input.STOP)

    # The machine.

    def _step(self, given: Input) -> Effect | None:
        before = self.state
        effect, self.state = UPSTREAM.step(before, given)
        if effect in (SEND, REFUSE, None):
            return effect
        if self._timer is not None:
            self._timer.cancel()
        match effect:
            case Effect.CONNECT:
                self._work = self._loop.create_task(self._connect())
            case Effect.SYNC:
                self._work = self._loop.create_task(self._sync())
            case Effect.ADMIT:
                self._set_timer(STEADY_SECONDS, Input.LASTED)
                self._wake_requests()
            case Effect.FORGIVE:
                self._losses = 0
            case Effect.DISCONNECT:
                self._work = self._loop.create_task(self._disconnect(self._work, before))
            case Effect.PAUSE:
                self._set_timer(FIRST_PAUSE_SECONDS * 2 ** (self._losses - 1), Input.RETRY)
            case Effect.GIVE_UP:
                self._set_timer(max(FAILED_SECONDS, self.error.retry_after or 0), Input.RETRY)
                self._wake_requests()
            case Effect.REST:
                self._set_timer(REST_SECONDS, Input.RETRY)
            case Effect.RELEASE:
                for task in self._background.values():
                    task.cancel()
                if self._has_place:
                    self._places.release()
                self._wake_requests()
                self.stopped.set()
        return effect

    def _set_timer(self, seconds: float, given: Input) -> None:
        self._timer = self._loop.call_later(seconds, self._step, given)

    def _wake_requests(self) -> None:
        self._verdict.set()
        self._verdict = asyncio.Event()

    def _lose(self) -> None:
        self._losses += 1
        self._step(Input.LOST)

    async def _connect(self) -> None:
        if not self._has_place:
            self._has_place = await self._places.acquire()
        try:
            await self.client.open()
        except Exception as error:  # Whatever it is, requests must not be left waiting.
            self.error = error if isinstance(error, ConnectionClosed) else _unsent(repr(error))
            if self.error.retry_after is not None:  # Which may be too long for requests to wait.
                self._losses = MOST_LOSSES
            if self._work is asyncio.current_task():
                self._lose()
        else:
            if self._work is asyncio.current_task():
                self._step(Input.OPENED)

    async def _sync(self) -> None:
        """Set the log level and listen for list changes, then wait for the connection to end."""
        await self._tell_log_level()
        features = self.client.agreement.server_capabilities.values()
        if any(isinstance(each, dict) and each.get("listChanged") for each in features):
            with suppress(RequestError, LocalProtocolError):
                await self.hold(None)
        if self.client.is_open and self._work is asyncio.current_task():
            self._step(Input.SYNCED)
            if not self.first_start.done():
                self.first_start.set_result(True)
        self.error = await self.client.wait_closed()
        if self._work is asyncio.current_task():
            self._lose()

    async def _disconnect(self, abandoned: "asyncio.Task[None] | None", state: State) -> None:
        assert abandoned is not None
        if state is State.STARTING:  # The start could make a process after `close` has looked.
            abandoned.cancel()
        await self.client.close()
        await asyncio.wait([abandoned])
        if self.state is State.CLOSING:
            cause = ConnectionClosed(self.error.reason, self.error.exit_status)
            logger.warning("Lost the server: %s", cause)  # Its stderr has been passed on already.
        if not self.first_start.done():
            self.first_start.set_result(False)
            # A host may be listening already. The client reports a gap only to what it holds.
            self._begin_holding(None)
        is_exhausted = self.state is State.CLOSING and self._losses >= MOST_LOSSES
        self._step(Input.EXHAUSTED if is_exhausted else Input.EXITED)

    def run_in_background(self, job: object, work: Callable[[], Coroutine[Any, Any, Any]]) -> None:
        """Run `work` until it ends or the upstream stops, unless that job is running already."""
        is_running = job in self._background and not self._background[job].done()
        if not is_running and self.state is not STOPPED:
            self._background[job] = self._loop.create_task(work())

    # The log level and the subscriptions. The client gives each new process both.

    async def _tell_log_level(self) -> None:
        level = self.log_level
        if level is None or level == self._told_log_level or self.is_modern:
            return
        self._told_log_level = level
        try:
            async with asyncio.timeout(SYNC_SECONDS):
                await self.client.set_log_level(level)
        except (RequestError, LocalProtocolError, TimeoutError) as error:
            logger.info("The server did not take the log level: %r", error)

    async def hold(self, uri: str | None) -> None:
        """Hear of changes to `uri`, or for `None` to the lists. Raises only for a refusal."""
        self._begin_holding(uri)
        grant = self._grants[uri]
        await asyncio.wait([grant], timeout=2 * SYNC_SECONDS)
        if grant.done() and (refusal := grant.result()):
            raise copy(refusal)

    def _begin_holding(self, uri: str | None) -> None:
        if uri not in self._grants:
            self._grants[uri] = self._loop.create_future()
            self.run_in_background(("hold", uri), partial(self._hold, uri, self._grants[uri]))

    def let_go(self, uri: str | None) -> None:
        self._grants.pop(uri, None)
        if task := self._background.pop(("hold", uri), None):
            task.cancel()

    async def _hold(self, uri: str | None, grant: "asyncio.Future[Exception | None]") -> None:
        uris = () if uri is None else (uri,)
        try:
            async with self.client.subscription(*uris, lists=uri is None, wait=SYNC_SECONDS):
                grant.set_result(None)
                await asyncio.Future()
        except (RequestError, LocalProtocolError) as refusal:
            grant.set_result(copy(refusal))
            if self._grants.get(uri) is grant:
                del self._grants[uri], self._background["hold", uri]

    # Backpressure.

    def pause_host(self, host: Peer) -> None:
        """The server has no room for a request of `host`'s. Raise if it has had none for long.

        While a host is not read, its cancels and its exit go unnoticed, so the pause is short.
        """
        if self._is_stalled:
            raise _unsent("the server is not reading its input")
        self.run_in_background("pause the host", partial(self._pause_host, host))

    async def _pause_host(self, host: Peer) -> None:
        try:
            host.set_reading(False)
            with suppress(TimeoutError):
                await asyncio.wait_for(self.client.wait_for_room(), PAUSE_HOST_SECONDS)
            host.set_reading(True)
            self._is_stalled = True
            await self.client.wait_for_room()
        finally:
            self._is_stalled = False
            host.set_reading(True)

    def pause_server(self, host: Peer) -> None:
        """Do not read the server until `host` has room, or `resume_server` is called."""
        if self.state in _TAKES_REQUESTS:
            self.run_in_background("pause the server", partial(self._pause_server, host))

    def resume_server(self) -> None:
        if task := self._background.get("pause the server"):
            task.cancel()

    async def _pause_server(self, host: Peer) -> None:
        self.client.set_reading(False)
        try:
            await host.wait_for_room()
        finally:
            self.client.set_reading(True)


def _unsent(reason: str) -> ConnectionClosed:
    error = ConnectionClosed(reason)
    error.may_have_run = False
    return error
