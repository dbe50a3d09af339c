"""Runs an `Endpoint` on the event loop: its events become handlers, and its store calls tasks."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable, Coroutine, Mapping
from contextvars import copy_context
from typing import Any

from ...core.events import Cancelled, Closed, Notification, Ready, Request
from ...core.vocabulary import Json
from ...http.server.channel import Channel, Delivery
from ...http.server.endpoint import Endpoint
from ...http.server.exchange import Exchange
from ...http.server.store import StoreCall
from ..driver import logger
from ..server.base import BaseServer
from ..server.driver import ServerDriver
from ..server.peer import Peer
from .store import Store

_POLL_SECONDS = 0.01
#: After the drain, how long the last changes have to reach the store.
_LAST_STORE_SECONDS = 5.0
#: How long a worker that stops spends on closing the sessions in its memory.
_CLOSING_SECONDS = 20.0


class Host:
    """It is also the shared store's `Listener`."""

    def __init__(self, server: BaseServer, endpoint: Endpoint, store: Store | None) -> None:
        self.server, self.endpoint, self._store = server, endpoint, store
        self.loop = asyncio.get_running_loop()
        #: For work that no request has caused, such as closing a session that has expired.
        self._context = copy_context()
        self._unflushed: dict[Channel, None] = {}
        self._arrivals: list[asyncio.Future[None]] = []
        #: Hooks and store calls.
        self._tasks: set[asyncio.Task[None]] = set()
        self._rooms: dict[Exchange, asyncio.Event] = {}
        self._is_ticking = self._tick_is_due = False
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = 0.0

    def use_running_loop(self) -> None:
        """Starlette's `TestClient`, used with no `with`, runs each request on a loop of its own."""
        if self.loop.is_closed():
            self.loop, self._timer, self._tick_is_due = asyncio.get_running_loop(), None, False
            self._arrivals = []

    def tick(self) -> None:
        """Let the endpoint do all that it can, and act on what comes of it."""
        if self._is_ticking:
            self.tick_soon()
            return
        self._is_ticking = True
        try:
            while True:
                while self._unflushed:
                    self._unflushed.popitem()[0].flush()
                deliveries = self.endpoint.tick()
                if not (deliveries or self._unflushed):
                    break
                for delivery in deliveries:
                    context = delivery.exchange.context if delivery.exchange else None
                    (self._context if context is None else context).run(self._act_on, delivery)
        finally:
            self._is_ticking = False
        if self._store is not None:
            for call in self.endpoint.store_calls():
                self._make(call, self._store)
        due = self.endpoint.deadline
        # A timer that goes off early only sets the next, so it is never moved to a later time.
        if due is not None and (self._timer is None or due < self._timer_due):
            self._cancel_timer()
            self._timer, self._timer_due = self.loop.call_at(due, self._on_timer), due

    def tick_soon(self, unflushed: Channel | None = None) -> None:
        if unflushed is not None:
            self._unflushed[unflushed] = None
        if not (self._tick_is_due or (unflushed and self._is_ticking)):
            self._tick_is_due = True
            self.loop.call_soon(self._on_turn)

    def give_one_turn(self) -> asyncio.Future[None]:
        """Tick, let the handlers which that starts take one step, and tick again.

        Most need no more. The requests that came together share both ticks.
        """
        self.tick_soon()
        arrival = self.loop.create_future()
        self._arrivals.append(arrival)
        return arrival

    def announce(self, method: str, params: Json | None, principal: str | None) -> None:
        self.on_announcement(method, params, principal)
        if self._store is not None:
            self._store.announce(method, params, principal)

    def find_peer(self, session_id: str) -> Peer | None:
        session = self.endpoint.live_session(session_id)
        if session is None or session.stream is None:
            return None
        session.host = session.host or _ChannelDriver(self, session)
        return Peer(session.host, exchange=session.stream)

    async def drain(self) -> None:
        self.endpoint.shutdown()
        await self._until(lambda: self.endpoint.is_drained)
        drivers = [channel.host for channel in self.endpoint.channels() if channel.host]
        await asyncio.gather(*(each.stop_handlers() for each in drivers if not each.is_closing))
        await self._until(lambda: not self._tasks, _LAST_STORE_SECONDS)

    async def close(self) -> None:
        """After `drain`, end the sessions that are in memory, and wait for their hooks."""
        self.endpoint.close()
        patience = _CLOSING_SECONDS + self.endpoint.config.drain_timeout
        if not await self._until(lambda: not self._tasks and self.endpoint.is_closed, patience):
            logger.warning("Stopped before every session's on_close had run.")
        self._cancel_timer()

    # A slow reader holds its handler back.

    async def wait_for_room(self, exchange: object) -> None:
        self.tick()
        while isinstance(exchange, Exchange) and not (exchange.has_room or exchange.finished):
            await self._rooms.setdefault(exchange, asyncio.Event()).wait()

    def note_room(self, exchange: Exchange) -> None:
        if room := self._rooms.pop(exchange, None):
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

    def on_announcements_lost(self) -> None:
        self.endpoint.on_announcements_lost()
        self.tick_soon()

    def on_expired(self, key: str, snapshot: str) -> None:
        self.endpoint.on_expired(key, snapshot)
        self.tick_soon()

    # Acting for the endpoint.

    def _act_on(self, delivery: Delivery) -> None:
        channel, event = delivery.channel, delivery.event
        driver: _ChannelDriver | None = channel.host
        if driver is None:
            driver = channel.host = _ChannelDriver(self, channel)
            driver.uses_middleware = not (delivery.exchange and delivery.exchange.is_internal)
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

    def _make(self, call: StoreCall, store: Store) -> None:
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

    def _resume_arrivals(self, arrivals: list[asyncio.Future[None]]) -> None:
        for arrival in arrivals:
            if not arrival.done():
                arrival.set_result(None)
        self.tick()

    def _on_turn(self) -> None:
        self._tick_is_due = False
        arrivals, self._arrivals = self._arrivals, []
        try:
            self.tick()
        finally:
            if arrivals:
                self.loop.call_soon(self._resume_arrivals, arrivals)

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

    def __init__(self, host: Host, channel: Channel) -> None:
        super().__init__(host.server, channel.dispatcher, channel.flush, host.wait_for_room)
        self._host, self._channel = host, channel

    def wake(self) -> None:
        self._host.tick_soon(self._channel)

    def has_room_for(self, exchange: object) -> bool:
        self._channel.flush()
        return not isinstance(exchange, Exchange) or exchange.has_room or exchange.finished

    def end_session(self, reason: str) -> None:
        self._host.endpoint.end_session(self._channel, reason)
        self.wake()

    def hold(self) -> Callable[[], None]:
        def release() -> None:
            self._channel.flush()
            self._channel.release()
            self._host.tick_soon()

        self._channel.hold()
        return release

    def headers_of(self, exchange: object) -> Mapping[str, str]:
        return exchange.headers if isinstance(exchange, Exchange) else {}
