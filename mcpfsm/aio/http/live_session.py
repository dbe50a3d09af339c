"""A handshake-era session while this worker has work for it."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

from ...core.events import Ready
from ...core.replica import Replica, members_of
from ...core.snapshot import SnapshotError
from ..driver import logger
from .asgi import Unavailable
from .channel import Channel
from .exchange import Exchange
from .store import Store

if TYPE_CHECKING:
    from ..server import Server
    from ..tracing import Tracer

#: How long a request waits for the `notifications/initialized` that it may have overtaken.
OVERTAKING_SECONDS = 1.0
_STORE_SECONDS = 5.0


class LiveSession(Channel):
    """Keeps a replica in step with the store, and with the replicas of other workers."""

    dispatcher: Replica

    def __init__(
        self,
        server: Server,
        replica: Replica,
        principal: str | None,
        tracer: Tracer | None,
        key: str,
        store: Store,
    ) -> None:
        super().__init__(server, replica, principal, tracer)
        self.key, self._store = key, store
        #: How many exchanges and chores are using it.
        self.holders = 0
        #: The size of the subscriptions that are being asked for, and may yet be stored.
        self.reserved_bytes = 0
        #: When the store last restarted its idle time.
        self.touched = self._loop.time()
        #: Its `initialize` is being answered, so the store does not have it yet.
        self.is_new = False
        #: The store does not have it, or no longer does.
        self.ended = False
        self._turn = asyncio.Lock()
        self._confirmed = asyncio.Event()

    @property
    def is_stored(self) -> bool:
        return self.dispatcher.stored is not None and not self.ended

    def on_ready(self, event: Ready) -> None:
        super().on_ready(event)
        self._confirmed.set()

    async def refresh(self) -> None:
        async with self._using_store():
            self._adopt(await self._store.load(self.key))

    async def save(self) -> None:
        """Store what has changed, on top of whatever other workers have stored meanwhile."""
        replica = self.dispatcher
        if self.ended or replica.unsaved() is None:
            return
        async with self._using_store():
            while not self.ended and (snapshot := replica.unsaved()):
                assert replica.stored is not None
                stored = await self._store.swap(self.key, replica.stored, snapshot)
                if stored == snapshot:
                    replica.stored = snapshot
                    await self._store.publish({"changed": self.key})
                else:
                    self._adopt(stored)

    async def delete(self) -> None:
        async with self._using_store():
            await self._store.delete(self.key)
            self._adopt(None)
            await self._store.publish({"changed": self.key})

    async def await_confirmation(self, value: Any) -> None:
        """If `value` overtook `notifications/initialized`, give that a moment to arrive."""
        if self.dispatcher.is_early(value):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._confirmed.wait(), OVERTAKING_SECONDS)
            await self.refresh()  # Another worker's note may have been lost.

    async def deliver(self, value: Any, body: bytes, exchange: Exchange) -> None:
        """Receive a message, or pass it to the worker that holds the request which it names."""
        if self._store.shared:
            for stray in filter(self.dispatcher.is_stray, members_of(value)):
                await self._store.publish({"session": self.key, "message": stray})
                if stray is value:
                    return
        self.receive(value, body, exchange)
        if self.is_closed:
            exchange.finish()

    async def open_stream(self, exchange: Exchange) -> None:
        """A message goes on one stream only, so a new stream replaces the old, on any worker."""
        await self._store.publish({"streaming": self.key})
        self.end_stream()
        self.stream = exchange
        exchange.begin_stream()
        if self.is_closed:
            self.end_stream()

    def _adopt(self, snapshot: str | None) -> None:
        self.touched = self._loop.time()
        if snapshot is not None and not self.ended:
            try:
                self.feed(self.dispatcher.catch_up(snapshot))
                return
            except SnapshotError as error:
                logger.warning("Gave up a stored session: %s", error)
        self.ended = True
        self._confirmed.set()
        self.shutdown("the session has ended", drain=0)
        if self.dispatcher.stored is not None:
            self.end_trace()

    @asynccontextmanager
    async def _using_store(self) -> AsyncIterator[None]:
        """One at a time, or an old snapshot could be taken in after a newer one."""
        try:
            async with asyncio.timeout(_STORE_SECONDS), self._turn:
                yield
        except TimeoutError:
            raise Unavailable("The session store does not answer. Try again.") from None
