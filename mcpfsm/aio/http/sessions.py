"""One worker's handshake-era sessions. An idle one is nothing but a snapshot in the store."""

from __future__ import annotations

import asyncio
import hashlib
import secrets
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING

from ...core.replica import Replica
from ...core.vocabulary import Json
from .asgi import Refusal, Unavailable
from .live_session import LiveSession
from .store import MemoryStore, Store

if TYPE_CHECKING:
    from ..server import Server
    from ..tracing import Tracer

_RETRY_WHEN_FULL_SECONDS = 30


class Sessions:
    def __init__(
        self,
        server: Server,
        idle_timeout: float,
        capacity: int,
        redis: str | None,
        tracer_for: Callable[[str], Tracer | None],
    ) -> None:
        self._server, self._idle_timeout, self._tracer_for = server, idle_timeout, tracer_for
        self.live: dict[str, LiveSession] = {}
        self.store: Store = MemoryStore(idle_timeout, capacity, self._is_working)
        if redis is not None:
            from .redis_store import RedisStore

            self.store = RedisStore(redis, server.config.name, idle_timeout, capacity)
        # A client's answer finds its request by id, so no two workers may use the same one.
        self._ids = map(f"{secrets.token_hex(4)}-{{}}".format, count(1))
        self._visits = count(1)
        self._retiring: set[asyncio.Task[None]] = set()

    def begin(self, principal: str | None) -> tuple[bytes, LiveSession]:
        """A new id, and a held session for it that is in no store until it is `admit`ted."""
        session_id = secrets.token_urlsafe(24).encode()
        session = self._hold(session_id, principal)
        session.is_new = True
        if session.tracer and not self.store.shared:
            session.tracer.open()
        return session_id, session

    async def admit(self, session: LiveSession) -> None:
        snapshot = session.dispatcher.unsaved()
        assert snapshot is not None
        if not await self.store.create(session.key, snapshot):
            text = "This server has as many sessions as it allows. Try again later."
            raise Unavailable(text, _RETRY_WHEN_FULL_SECONDS)
        session.dispatcher.stored, session.is_new = snapshot, False

    async def find(self, session_id: bytes, principal: str | None) -> LiveSession:
        """The session, up to date and held until its `release`."""
        # It is live before it is loaded, so that no note about it can fall in between.
        session = self._hold(session_id, principal)
        try:
            await session.refresh()
            require_known(session)
        except BaseException:
            self.release(session)
            raise
        return session

    def release(self, session: LiveSession) -> None:
        """The last holder leaves no dispatcher behind, once the handlers have ended."""
        if session.holders > 1:
            session.holders -= 1
        elif session.has_handlers_running or self._worked_long(session):
            task = asyncio.create_task(self._retire(session))
            self._retiring.add(task)
            task.add_done_callback(self._retiring.discard)
        else:
            self.live.pop(session.key).discard()

    async def hear(self, note: Json | None) -> None:
        """Act on another worker's note about a session, or on having missed some."""
        if note is None:
            await self._refresh(list(self.live))
        elif "changed" in note:
            await self._refresh([note["changed"]])
        elif session := self.live.get(note.get("streaming", "")):
            session.end_stream()
        elif (session := self.live.get(note.get("session", ""))) and not (
            session.dispatcher.is_stray(note["message"])
        ):
            session.receive(note["message"], None, None)

    async def keep_live_ones(self) -> None:
        """Redis cannot know which sessions have work in flight, so tell it, until cancelled."""
        while self.store.shared:
            await asyncio.sleep(min(self._idle_timeout / 4, 60))
            await self._refresh(list(self.live))

    def _hold(self, session_id: bytes, principal: str | None) -> LiveSession:
        # Another principal's id finds nothing, and neither the store nor a trace has a usable id.
        key = hashlib.sha256(ascii((principal, session_id)).encode()).hexdigest()[:32]
        session = self.live.get(key)
        if session is None:
            clock = asyncio.get_running_loop().time
            replica = Replica(self._server.config, clock=clock, ids=self._ids, principal=principal)
            # With other workers about, we see pieces of a session, each of which begins midway.
            label = f"session-{key[:12]}" + (f"-{next(self._visits)}" if self.store.shared else "")
            session = self.live[key] = LiveSession(
                self._server, replica, principal, self._tracer_for(label), key, self.store
            )
        session.holders += 1
        return session

    def _is_working(self, key: str) -> bool:
        """Being looked up does not count, or a lookup would revive what has expired."""
        return key in self.live and self.live[key].is_stored

    def _worked_long(self, session: LiveSession) -> bool:
        """Whether enough time has passed that idling should be counted afresh."""
        elapsed = asyncio.get_running_loop().time() - session.touched
        return session.is_stored and elapsed > self._idle_timeout / 100

    async def _retire(self, session: LiveSession) -> None:
        await session.handlers_done()
        await self._refresh([session.key])
        session.touched = asyncio.get_running_loop().time()  # Even if the store was down.
        self.release(session)

    async def _refresh(self, keys: list[str]) -> None:
        with suppress(Unavailable):
            for key in keys:
                session = self.live.get(key)
                if session is not None and not session.is_new:
                    await session.refresh()


def require_known(session: LiveSession) -> None:
    if session.ended:
        raise Refusal(404, "There is no such session. Send initialize, with no Mcp-Session-Id.")
