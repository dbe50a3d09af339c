"""One connection of a server, whatever carries it."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

from ...core.events import Notification, Ready, Request
from ...core.server import ServerDispatcher
from ...core.vocabulary import Json
from ..driver import CANCEL_GRACE, Driver, logger
from .base import BaseServer, NotificationHandler, SessionHook, run_hook
from .call import Call, copy_of, run_handler


class ServerDriver(Driver[ServerDispatcher]):
    """Runs a server's handlers and hooks for one dispatcher, whose clock has to be the loop's.

    `flush` takes the dispatcher's output, and `room` waits until the transport can take more of
    it for an exchange. A transport calls `finish` when the session has ended, and only
    `stop_handlers` when the session lives on elsewhere.
    """

    #: False for requests that mcpfsm makes itself, which users' middleware should not see.
    uses_middleware = True

    def __init__(
        self,
        server: BaseServer,
        dispatcher: ServerDispatcher,
        flush: Callable[[], None],
        room: Callable[[object], Awaitable[object]] | None = None,
    ) -> None:
        super().__init__(dispatcher, flush)
        self.server, self._room = server, room
        self._ready_hooks: asyncio.Task[None] | None = None
        self._is_finished = False

    async def wait_for_room(self, exchange: object = None) -> None:
        if self._room is not None:
            await self._room(exchange)

    def is_addressed(self, principal: str | None) -> bool:
        """Whether an announcement for `principal` is meant for this connection."""
        return principal is None or principal == self.dispatcher.session.principal

    def announce(self, method: str, params: Json | None, principal: str | None = None) -> None:
        if self.is_addressed(principal):
            self.dispatcher.announce(method, params)
            self.wake()

    # Handlers.

    def handle(self, request: Request) -> Coroutine[Any, Any, Json]:
        call = Call(self, request, self.server.signer)
        if self._ready_hooks is None:
            return self._proceed(0, call)
        return self._handle_when_ready(call)

    def on_notification(self, event: Notification) -> None:
        if handler := self.server.notification_handler_for(event.method, self.dispatcher.session):
            self.spawn(self._notify_when_ready(handler, event.params))

    def _proceed(self, depth: int, call: Call) -> Coroutine[Any, Any, Json]:
        """Run the middleware from `depth` inwards, and the handler inside them."""
        layers = self.server.middleware_layers
        if depth == len(layers) or not self.uses_middleware:
            return run_handler(self.server.handler_for(call.method), call)
        if depth == 0:
            # Middleware may change the params. A subscription or a requestState must not follow.
            call.params = copy_of(call.params)
        proceed = partial(self._proceed, depth + 1)
        return run_handler(lambda call: layers[depth](call, proceed), call)

    async def _handle_when_ready(self, call: Call) -> Json:
        await self.wait_for_ready_hooks()
        return await self._proceed(0, call)

    async def _notify_when_ready(self, handler: NotificationHandler, params: Json) -> None:
        await self.wait_for_ready_hooks()
        await handler(params)

    # The session's hooks.

    def on_ready(self, event: Ready) -> None:
        super().on_ready(event)
        if self.server.ready_hooks:
            self._ready_hooks = self.start_task(self._run_ready_hooks())

    async def wait_for_ready_hooks(self, timeout: float | None = None) -> None:
        if self._ready_hooks is not None and not self._ready_hooks.done():
            await asyncio.wait([self._ready_hooks], timeout=timeout)

    async def finish(self) -> None:
        """Stop the handlers of a session that has ended, and then run the `on_close` hooks."""
        if self._is_finished:
            return
        self._is_finished = True
        timeout = max(self.dispatcher.config.drain_timeout, CANCEL_GRACE)
        await self.wait_for_ready_hooks(timeout)
        await self.stop_handlers()
        for hook in reversed(self.server.close_hooks):
            task = self.start_task(self._run_hook("on_close", hook))
            await asyncio.wait([task], timeout=timeout)
            if task.cancel():
                logger.warning("An on_close hook was cancelled after %g s.", timeout)

    async def _run_ready_hooks(self) -> None:
        for hook in self.server.ready_hooks:
            await self._run_hook("on_ready", hook)

    async def _run_hook(self, name: str, hook: SessionHook) -> None:
        try:
            await run_hook(hook, self.dispatcher.session)
        except Exception:
            logger.exception("An %s hook failed.", name)
