"""What every kind of server has in common, which is all that a transport needs of one."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from ...core.config import ServerConfig
from ...core.server import ServerDispatcher
from ...core.violation import LocalProtocolError
from ...core.vocabulary import Json
from ..driver import logger
from .call import Handler
from .request_state import StateSigner

NotificationHandler = Callable[[Json], Coroutine[Any, Any, None]]
HookT = TypeVar("HookT", bound=Callable[[], Awaitable[None] | None])


class BaseServer:
    def __init__(self, state_key: bytes | None, state_lifetime: float) -> None:
        self._startup: list[Callable[[], Awaitable[None] | None]] = []
        self._shutdown: list[Callable[[], Awaitable[None] | None]] = []
        self._users = 0

        # For sessions and transports.
        self.handlers: dict[str, Handler] = {}
        self.notification_handlers: dict[str, NotificationHandler] = {}
        self.audiences: set[Callable[[str, Json | None], None]] = set()
        self.signer = StateSigner(lifetime=state_lifetime)
        if state_key is not None:
            self.signer = StateSigner(state_key, state_lifetime)

    @property
    def config(self) -> ServerConfig:
        raise NotImplementedError

    def on_startup(self, hook: HookT) -> HookT:
        """Run `hook`, plain or async, once before the first message is served."""
        self._startup.append(hook)
        return hook

    def on_shutdown(self, hook: HookT) -> HookT:
        """Run `hook` once after the last. Hooks run in reverse order, even if one fails."""
        self._shutdown.append(hook)
        return hook

    def announce(self, method: str, params: Json | None = None) -> None:
        """Tell every client that asked about a change, such as a list's or a resource's."""
        # A dispatcher with no peer still refuses what is undeclared or cannot be sent.
        try:
            ServerDispatcher(self.config).notify(method, params)
        except LocalProtocolError as error:
            error.add_note("A Server declares changes with list_changed=[...] and subscribe=True.")
            raise
        for audience in list(self.audiences):
            audience(method, params)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run the hooks around whatever serves. Nested uses share one start-up and shutdown."""
        self._users += 1
        try:
            for hook in self._startup if self._users == 1 else ():
                await _call(hook)
            yield
        finally:
            self._users -= 1
            for hook in reversed(self._shutdown) if self._users == 0 else ():
                try:
                    await _call(hook)
                except Exception:
                    logger.exception("A shutdown hook failed.")


async def _call(hook: Callable[[], Awaitable[None] | None]) -> None:
    if inspect.isawaitable(outcome := hook()):
        await outcome
