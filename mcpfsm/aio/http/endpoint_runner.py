"""Runs an `Endpoint` on the event loop: its events become handlers, and its store calls tasks."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable, Coroutine, Mapping
from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Any

from ...core.events import Cancelled, Closed, Notification, Ready, Request
from ...core.methods import LISTEN_FILTERS
from ...core.vocabulary import Json
from ...http.server.channel import Channel, Delivery
from ...http.server.data_losses import current_use
from ...http.server.endpoint import Endpoint
from ...http.server.exchange import Exchange
from ...http.server.refusal import Refusal
from ...http.server.store import StoreCall
from ..driver import logger
from ..errors import RpcError
from ..server.base import BaseServer
from ..server.driver import ServerDriver
from ..server.peer import Peer

if TYPE_CHECKING:
    from .redis import RedisStore

_POLL_SECONDS = 0.01
_STORE_RETRY_SECONDS = 1.0
#: After the drain, how long the last changes have to reach the store.
_LAST_STORE_SECONDS = 5.0
#: How long a worker that stops spends on closing the sessions in its memory.
_CLOSING_SECONDS = 20.0


class EndpointRunner:
    """The endpoint's host on asyncio. `HttpApp` makes one each time that it starts.

    It ticks the endpoint after anything has happened and at its deadline, gives each channel a
    driver that runs the server's handlers, and makes the endpoint's calls to a shared store. It is
    also that store's `Listener`. It moves no bytes, which is the job of `asgi`.
    """

    def __init__(self, server: BaseServer, endpoint: Endpoint, store: RedisStore | None) -> None:
        self.server, self.endpoint, self._store = server, endpoint, store
        self.loop = asyncio.get_running_loop()
        #: The context for ticks. A tick works for every request, so it has no caller's variables.
        self._context = copy_context()
        self._unflushed: dict[Channel, None] = {}
        #: The requests that wait in `run_first_step`.
        self._new_requests: list[asyncio.Future[None]] = []
        #: Hooks and store calls.
        self._tasks: set[asyncio.Task[None]] = set()
        self._room_events: dict[Exchange, asyncio.Event] = {}
        self._is_ticking = self._tick_is_due = False
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = 0.0

    def use_running_loop(self) -> None:
        """Starlette's `TestClient`, used with no `with`, runs each request on a loop of its own."""
        if self.loop.is_closed():
            self.loop, self._timer, self._tick_is_due = asyncio.get_running_loop(), None, False
            self._new_requests = []

    def tick(self) -> None:
        """Let the endpoint do all that it can, and act on what comes of it."""
        if self._is_ticking:
            self.tick_soon()
        else:
            self._context.copy().run(self._tick)

    def _tick(self) -> None:
        self._is_ticking = True
        try:
            while True:
                while self._unflushed:
                    self._unflushed.popitem()[0].flush()
                deliveries = self.endpoint.tick()
                if not (deliveries or self._unflushed):
                    break
                for delivery in deliveries:
                    self.context_of(delivery.exchange).run(self._act_on, delivery)
        finally:
            self._is_ticking = False
        if self._store is not None:
            for call in self.endpoint.store_calls():
                self._call_store(call, self._store)
        due = self.endpoint.deadline
        # A timer that goes off early only sets the next, so it is never moved to a later time.
        if due is not None and (self._timer is None or due < self._timer_due):
            self._cancel_timer()
            self._timer, self._timer_due = self.loop.call_at(due, self._on_timer), due

    def context_of(self, exchange: object) -> Context:
        return exchange.copy_context() if isinstance(exchange, Exchange) else self._context.copy()

    def tick_soon(self, unflushed: Channel | None = None) -> None:
        if unflushed is not None:
            self._unflushed[unflushed] = None
        if not (self._tick_is_due or (unflushed and self._is_ticking)):
            self._tick_is_due = True
            self.loop.call_soon(self._on_tick_due)

    def run_first_step(self) -> asyncio.Future[None]:
        """Tick, let the handlers which that starts take one step, and tick again.

        Most need no more. The requests that came together share both ticks.
        """
        self.tick_soon()
        request = self.loop.create_future()
        self._new_requests.append(request)
        return request

    def announce(self, method: str, params: Json | None, principal: str | None) -> None:
        """With a shared store, sessions are told of a change when it comes back from the store.

        It then has its position, and is behind the news of any subscription on another worker.
        """
        if self._store is not None and method in LISTEN_FILTERS:
            self.endpoint.announce_to_listens(method, params, principal)
            self.tick_soon()
        else:
            self.on_announcement(method, params, principal)
        if self._store is not None:
            self._context.copy().run(self._store.announce, method, params, principal)

    def find_peer(self, session_id: str) -> Peer | None:
        session = self.endpoint.live_session(session_id)
        if session is None or session.stream is None:
            return None
        session.driver = session.driver or _ChannelDriver(self, session)
        return Peer(session.driver, exchange=session.stream)

    def end_session(self, session_id: str, reason: str) -> None:
        self.endpoint.end_session_by_id(session_id, reason)
        self.tick_soon()

    async def is_ready(self) -> bool:
        if self._store is not None and not self.endpoint.is_draining:
            return await self._store.is_reachable() and not self.endpoint.is_draining
        return not self.endpoint.is_draining

    async def drain(self) -> None:
        self.endpoint.shutdown()
        await self._until(lambda: self.endpoint.is_drained)
        drivers = [channel.driver for channel in self.endpoint.channels() if channel.driver]
        await asyncio.gather(*(each.stop_handlers() for each in drivers if not each.is_closing))
        await self._until(lambda: not self._tasks, _LAST_STORE_SECONDS)

    async def close(self) -> None:
        """After `drain`, end the sessions that are in memory, and wait for their hooks."""
        self.endpoint.close()
        timeout = _CLOSING_SECONDS + self.endpoint.config.drain_timeout
        if not await self._until(lambda: not self._tasks and self.endpoint.is_closed, timeout):
            logger.warning("Stopped before every session's on_close had run.")
        self._cancel_timer()

    # A slow reader holds its handler back.

    async def wait_for_room(self, exchange: object) -> None:
        self.tick()
        while isinstance(exchange, Exchange) and not (exchange.has_room or exchange.finished):
            await self._room_events.setdefault(exchange, asyncio.Event()).wait()

    def wake_handlers(self, exchange: Exchange) -> None:
        if room := self._room_events.pop(exchange, None):
            room.set()

    # What the shared store hears.

    def on_note(self, key: str, note: bytes) -> None:
        self.endpoint.on_note(key, note)
        self.tick_soon()

    def on_changed(self, key: str) -> None:
        self.endpoint.on_changed(key)
        self.tick_soon()

    def on_announcement(self, method: str, params: Json | None, principal: str | None) -> None:
        self.endpoint.announce(method, params, principal=principal)
        self.tick_soon()

    def on_own_announcement(self, method: str, params: Json | None, principal: str | None) -> None:
        if method in LISTEN_FILTERS:
            self.endpoint.announce_to_sessions(method, params, principal)
            self.tick_soon()

    def on_position(self, position: int) -> None:
        self.endpoint.on_position(position)

    def on_announcements_lost(self) -> None:
        self.endpoint.on_announcements_lost()
        self.tick_soon()

    def on_expired(self, key: str, snapshot: str) -> None:
        self.endpoint.on_expired(key, snapshot)
        self.tick_soon()

    # Acting for the endpoint.

    def _act_on(self, delivery: Delivery) -> None:
        channel, event = delivery.channel, delivery.event
        driver: _ChannelDriver | None = channel.driver
        if driver is None:
            driver = channel.driver = _ChannelDriver(self, channel)
            driver.uses_middleware = not (delivery.exchange and delivery.exchange.skips_middleware)
        if isinstance(event, Request):
            driver.start_handler(event)
            return
        running = len(driver.tasks)
        driver.feed((event,))
        if isinstance(event, Ready) and self.server.ready_hooks:
            self._hold_until(delivery, self._start(driver.wait_for_ready_hooks()))
        elif isinstance(event, Closed) and (self.server.close_hooks or driver.tasks):
            driver.is_closing = True
            self._hold_until(delivery, self._start(driver.finish()))
        elif isinstance(event, Cancelled) and event.request in driver.tasks:
            self._hold_until(delivery, driver.tasks[event.request])
        elif isinstance(event, Notification) and len(driver.tasks) > running:
            self._hold_until(delivery, next(reversed(driver.tasks.values())))

    def _hold_until(self, delivery: Delivery, task: asyncio.Task[None]) -> None:
        def release(_: object) -> None:
            delivery.release()
            self.tick()

        delivery.hold()
        task.add_done_callback(release)

    def _call_store(self, call: StoreCall, store: RedisStore) -> None:
        async def make() -> None:
            try:
                call.succeed(await getattr(store, call.operation)(*call.arguments))
            except ConnectionError as error:
                call.fail(str(error))
            except Exception:
                logger.exception("The session store failed.")
                call.fail("The session store failed.")
            self.tick_soon()

        if call.operation == "release":
            store.release(*call.arguments)
        else:
            self._start(make())

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self.loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _until(self, condition: Callable[[], bool], seconds: float = math.inf) -> bool:
        give_up = self.loop.time() + seconds
        self.tick()
        while not condition() and self.loop.time() < give_up:
            await asyncio.sleep(_POLL_SECONDS)
            self.tick()
        return condition()

    def _resume_requests(self, requests: list[asyncio.Future[None]]) -> None:
        for request in requests:
            if not request.done():
                request.set_result(None)
        self.tick()

    def _on_tick_due(self) -> None:
        self._tick_is_due = False
        requests, self._new_requests = self._new_requests, []
        try:
            self.tick()
        finally:
            if requests:
                self.loop.call_soon(self._resume_requests, requests)

    def _on_timer(self) -> None:
        self._timer = None
        self.tick()

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None


class _ChannelDriver(ServerDriver):
    """Runs the handlers of one channel. Its output and its deadlines are the endpoint's job."""

    #: Its session has ended, and `finish` is running.
    is_closing = False

    def __init__(self, runner: EndpointRunner, channel: Channel) -> None:
        super().__init__(runner.server, channel.dispatcher, channel.flush, runner.wait_for_room)
        self._runner, self._channel = runner, channel

    def wake(self) -> None:
        self._runner.tick_soon(self._channel)

    def has_room_for(self, exchange: object) -> bool:
        self._channel.flush()
        return not isinstance(exchange, Exchange) or exchange.has_room or exchange.finished

    def end_session(self, reason: str) -> None:
        self._runner.endpoint.end_session(self._channel, reason)
        self.wake()

    def keep_session_live(self) -> Callable[[], None]:
        def release() -> None:
            self._channel.flush()
            self._channel.release()
            self._runner.tick_soon()

        self._channel.retain()
        return release

    async def store_session_data(self) -> None:
        """A task outlasts an outage of the store, so only a change that was undone fails it."""
        use, refusals = current_use.get(), asyncio.Queue[Refusal | None]()
        while use is not None:
            self._runner.endpoint.store_data(self._channel, use, refusals.put_nowait)
            self.wake()
            if (refusal := await refusals.get()) is None:
                return
            if use.loss:
                raise RpcError(**refusal.error)
            await asyncio.sleep(_STORE_RETRY_SECONDS)

    def context_of(self, exchange: object) -> Context:
        return self._runner.context_of(exchange)

    def headers_of(self, exchange: object) -> Mapping[str, str]:
        return exchange.headers if isinstance(exchange, Exchange) else {}
