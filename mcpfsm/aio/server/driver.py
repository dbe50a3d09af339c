"""One connection of a `Server`, whatever carries it."""

from collections.abc import Awaitable, Callable

from ...core.events import Notification, Request
from ...core.server import ServerDispatcher
from ...core.vocabulary import METHOD_NOT_FOUND, Json
from ..driver import Driver
from ..errors import RpcError
from .base import BaseServer
from .call import Call, InputRequired


class ServerDriver(Driver[ServerDispatcher]):
    """Runs a server's handlers for one dispatcher, whose clock has to be the loop's.

    `room` waits until the transport can take more output for an exchange.
    """

    def __init__(
        self,
        server: BaseServer,
        dispatcher: ServerDispatcher,
        flush: Callable[[], None],
        room: Callable[[object], Awaitable[object]] | None = None,
        principal: str | None = None,
    ) -> None:
        super().__init__(dispatcher, flush)
        self.server, self.principal, self._room = server, principal, room

    async def handle(self, request: Request) -> Json:
        handler = self.server.handlers.get(request.method)
        if handler is None:
            raise RpcError(METHOD_NOT_FOUND, f"This server has no handler for {request.method}.")
        try:
            return await handler(Call(self, request, self.server.signer, self.principal))
        except InputRequired as needed:
            return needed.result

    def on_notification(self, event: Notification) -> None:
        if handler := self.server.notification_handlers.get(event.method):
            self.spawn(handler(event.params))

    def announce(self, method: str, params: Json | None) -> None:
        self.dispatcher.notify(method, params)
        self.wake()

    async def wait_for_room(self, exchange: object = None) -> None:
        if self._room is not None:
            await self._room(exchange)
