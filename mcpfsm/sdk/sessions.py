"""The SDK's `Connection` for each session that this process serves.

mcpfsm answers `initialize` and `logging/setLevel` itself, and a session may come to a worker that
saw neither. So both are replayed to the SDK before the session's next message. Its middleware
then sees them, and a client that it refuses at `initialize` is refused every request instead.
"""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from starlette.requests import Request

from ..aio.server.base import BaseServer
from ..core.session import Session
from ..core.vocabulary import Json
from .channels import MessageChannel, SessionChannel
from .seams import Connection, ServerRunner, aclose_shielded

Runner = ServerRunner[Any]

#: With Redis, a session can end on another worker without this one being told. So an SDK
#: connection that has been unused for this long is closed, and made again if it is needed.
IDLE_SECONDS = 30 * 60


class HostedSession:
    def __init__(
        self, server: BaseServer, session: Session, new_runner: Callable[[Connection], Runner]
    ) -> None:
        self.channel = SessionChannel(server, session.id)
        self.runner = new_runner(Connection.for_loop(self.channel))
        self.calls_running = 0
        self.last_used = 0.0
        self._log_level: str | None = None
        self._replaying = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()

    async def catch_up(self, session: Session, http_request: Request | None) -> None:
        """Raises what the SDK's middleware raises to refuse the client."""
        connection, level = self.runner.connection, session._conn.log_level
        if connection.initialized.is_set() and level == self._log_level:
            return
        async with self._replaying:
            if not connection.initialized.is_set():
                agreement = session.agreement
                assert agreement is not None
                if http_request is not None:
                    connection.session_id = http_request.headers.get("mcp-session-id")
                offer = {**(session._conn.offer or {}), "protocolVersion": agreement.version}
                await self._replay("initialize", offer, http_request)
                connection.initialized.set()
            if level != self._log_level:
                self._log_level = level
                if self.runner.server.get_request_handler("logging/setLevel"):
                    await self._replay("logging/setLevel", {"level": level}, http_request)

    def start_task(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await aclose_shielded(self.runner.connection)

    async def _replay(self, method: str, params: Json, http_request: Request | None) -> None:
        channel = MessageChannel(self.channel, http_request, request_id=method)
        await self.runner.on_request(channel, method, params)


class HostedSessions:
    """The limits on sessions, and `IDLE_SECONDS`, bound how many there are."""

    def __init__(self, server: BaseServer, new_runner: Callable[[Connection], Runner]) -> None:
        self._server, self._new_runner = server, new_runner
        self._hosted: dict[str, HostedSession] = {}

    def of(self, session: Session) -> HostedSession:
        hosted = self._hosted.get(session.id)
        if hosted is None:
            hosted = HostedSession(self._server, session, self._new_runner)
            self._hosted[session.id] = hosted
        hosted.last_used = asyncio.get_running_loop().time()
        return hosted

    async def close(self, session: Session) -> None:
        if session.agreement is not None and (hosted := self._hosted.pop(session.id, None)):
            await hosted.close()

    async def close_all(self) -> None:
        hosted, self._hosted = self._hosted, {}
        await asyncio.gather(*(each.close() for each in hosted.values()))

    async def close_idle_for_ever(self) -> None:
        while True:
            await asyncio.sleep(IDLE_SECONDS / 10)
            long_ago = asyncio.get_running_loop().time() - IDLE_SECONDS
            idle = [
                session_id
                for session_id, hosted in self._hosted.items()
                if hosted.last_used < long_ago
                and not (hosted.calls_running or self._server.find_peer(session_id))
            ]
            await asyncio.gather(*(self._hosted.pop(each).close() for each in idle))
