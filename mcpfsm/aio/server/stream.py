"""A server's connection on a byte stream, such as stdio, with one message a line."""

import asyncio
import json
import logging
from collections import OrderedDict
from collections.abc import Callable, Collection, Coroutine, Mapping
from contextvars import Context, copy_context
from types import MappingProxyType
from typing import Any

from ...core.events import Request
from ...core.methods import METHODS, RESOURCE_UPDATED, declares
from ...core.server import ServerDispatcher
from ...core.vocabulary import Json
from ...core.wire import encode
from .base import BaseServer
from .driver import ServerDriver
from .peer import Peer

#: Small enough that one read of a piped file cannot hold more requests than may be in flight.
READ_BYTES = 32 * 1024
#: The most memory that announcements may take while they wait for the client to read.
HELD_BYTES = 32 * 1024 * 1024
#: What Python needs to hold one, besides its JSON.
_HELD_OVERHEAD_BYTES = 160
#: The longest that a result waits for the updates that were announced during its call.
_UPDATE_WAIT_SECONDS = 1.0
_UPDATES_CAPABILITY = METHODS[RESOURCE_UPDATED].capability


class StreamDriver(ServerDriver):
    """The transport passes what it reads to `receive_bytes`, and awaits `serve`.

    While it has said that there is no room, handlers wait to report. Announcements cannot wait,
    since `announce` is not async. They are held instead, and repeats of one change are merged.
    """

    def __init__(
        self,
        server: BaseServer,
        write: Callable[[bytes], None],
        *,
        principal: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        clock = asyncio.get_running_loop().time
        dispatcher = ServerDispatcher(server.config, clock=clock, principal=principal)
        super().__init__(server, dispatcher, self._write_output)
        self._write = write
        self._context = copy_context()
        self._headers = headers or MappingProxyType[str, str]({})
        self._has_room = asyncio.Event()
        self._has_room.set()
        self._held: OrderedDict[bytes, None] = OrderedDict()
        self._held_bytes = 0
        self._has_updates = declares(server.config.capabilities, _UPDATES_CAPABILITY)
        #: The client's listens, where each has a connection of its own, as in memory.
        self.listens: Collection[StreamDriver] = ()
        self.is_reading = True
        #: For a transport that can stop reading, to hear that `is_reading` has changed.
        self.on_reading_change: Callable[[], None] = lambda: None

    async def serve(self) -> None:
        """Return when the connection has closed, and its handlers and hooks have ended."""
        self.server.audiences.add(self.announce)
        self.server.peer_finders.add(self._find_peer)
        self.server.session_counters.add(self._count_sessions)
        try:
            await asyncio.shield(self.closed)
        finally:
            self.server.audiences.discard(self.announce)
            self.server.peer_finders.discard(self._find_peer)
            self.server.session_counters.discard(self._count_sessions)
            self.shutdown("the server stopped", drain=0)
            await self.finish()

    def shutdown(self, reason: str, drain: float | None = None) -> None:
        self.context_of(None).run(lambda: self.feed(self.dispatcher.shutdown(reason, drain=drain)))

    def end_session(self, reason: str) -> None:
        self.shutdown(reason, drain=0)

    def set_room(self, has_room: bool) -> None:
        if has_room:
            self._has_room.set()
            self._release_held()
        else:
            self._has_room.clear()

    async def wait_for_room(self, exchange: object = None) -> None:
        while not self._has_room.is_set():
            await self._has_room.wait()

    def has_room_for(self, exchange: object) -> bool:
        return self._has_room.is_set()

    def set_reading(self, is_reading: bool) -> None:
        self.is_reading = is_reading
        self.on_reading_change()

    def _find_peer(self, session_id: str) -> Peer | None:
        return Peer(self) if session_id == self.dispatcher.session.id else None

    def _count_sessions(self) -> int:
        return int(self.dispatcher.agreement is not None)

    def context_of(self, exchange: object) -> Context:
        return self._context.copy()

    def headers_of(self, exchange: object) -> Mapping[str, str]:
        return self._headers

    def announce(self, method: str, params: Json | None, principal: str | None = None) -> None:
        if self._has_room.is_set():
            super().announce(method, params, principal)
            # At once, so that a burst finds out when the room is used up.
            self.context_of(None).run(self._write_output)
        elif self.is_addressed(principal) and self.dispatcher.wants(method, params):
            self._hold(encode([method, params]))

    def handle(self, request: Request) -> Coroutine[Any, Any, Json]:
        handling = super().handle(request)
        if self._has_updates and not self.dispatcher._is_check(request):
            return self._result_after_updates(handling)
        return handling

    async def _result_after_updates(self, handling: Coroutine[Any, Any, Json]) -> Json:
        """An update is sent only after its check, so the result of its call would overtake it.

        A client that unsubscribes when it has the result would then never hear of its own change.
        """
        earlier = self._checks_of_updates()
        result = await handling
        checks = {
            check: connection
            for check, connection in self._checks_of_updates().items()
            if check not in earlier
        }
        for connection in dict.fromkeys(checks.values()):
            connection._start_checks()
        running = [each.tasks[check] for check, each in checks.items() if check in each.tasks]
        if running:
            await asyncio.wait(running, timeout=_UPDATE_WAIT_SECONDS)
        return result

    def _checks_of_updates(self) -> "dict[Request, StreamDriver]":
        return {
            check: connection
            for connection in (self, *self.listens)
            for check in connection.dispatcher._checks_of_updates()
        }

    def _start_checks(self) -> None:
        self.context_of(None).run(lambda: self.feed(self.dispatcher.tick()))

    def _hold(self, change: bytes) -> None:
        if change in self._held or self.closed.done():
            return
        self._held[change] = None
        self._held_bytes += len(change) + _HELD_OVERHEAD_BYTES
        if self._held_bytes > HELD_BYTES:
            # To drop one quietly would leave the client with a stale copy for good.
            cause = "the client does not read its announcements"
            self.log(logging.WARNING, "Closed the connection: %s.", cause)
            self._held.clear()
            self._held_bytes = 0
            self.shutdown("the client stopped reading", drain=0)

    def _release_held(self) -> None:
        while self._held and self._has_room.is_set():
            change, _ = self._held.popitem(last=False)
            self._held_bytes -= len(change) + _HELD_OVERHEAD_BYTES
            self.announce(*json.loads(change))

    def _write_output(self) -> None:
        if data := self.dispatcher.data_to_send():
            self._write(data)
