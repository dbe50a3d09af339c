"""A client as a server reaches it, for a server that passes on what another one sends."""

from collections.abc import Callable

from ...core.events import Request
from ...core.server import ServerDispatcher
from ...core.session import Session
from ...core.vocabulary import Json
from ..driver import Driver


class Peer:
    """The client of one session. From `call.peer`, what is sent belongs to that call.

    Over HTTP it lasts only while the session has a request or a stream open, so do not keep it.
    """

    __slots__ = ("_driver", "_exchange", "_request")

    def __init__(
        self,
        driver: Driver[ServerDispatcher],
        request: Request | None = None,
        exchange: object = None,
    ) -> None:
        self._driver, self._request = driver, request
        self._exchange = exchange if request is None else request.exchange

    @property
    def session(self) -> Session:
        return self._driver.dispatcher.session

    @property
    def is_on_http(self) -> bool:
        return self._exchange is not None

    def keep_session_live(self) -> Callable[[], None]:
        """Keep an HTTP session from being idle, until the result is called."""
        return self._driver.keep_session_live()

    def notify(self, method: str, params: Json | None = None) -> None:
        """Send a notification, unless the client may not be sent it or has not asked for it."""
        self._driver.context_of(self._exchange).run(self._relay, method, params)

    def _relay(self, method: str, params: Json | None) -> None:
        self._driver.dispatcher.relay(method, params, related=self._request)
        self._driver.wake()

    async def request(
        self, method: str, params: Json | None = None, *, timeout: float | None = None
    ) -> Json:
        """Ask a handshake-era client. It raises what `Client.request` does."""
        driver = self._driver
        context = driver.context_of(self._exchange)
        request_id = context.run(
            driver.dispatcher.request, method, params, timeout=timeout, related=self._request
        )
        return await driver.wait_for_result(request_id, context.run(driver.expect, request_id))

    @property
    def has_room(self) -> bool:
        """Whether it keeps up with what it is sent."""
        return self._driver.has_room_for(self._exchange)

    async def wait_for_room(self) -> None:
        await self._driver.wait_for_room(self._exchange)

    def set_reading(self, is_reading: bool) -> None:
        """Stop taking its messages on stdio, or start again. HTTP has a budget of bytes instead."""
        self._driver.set_reading(is_reading)

    def end_session(self, reason: str) -> None:
        """Fail what is in flight, and close the connection or forget the session."""
        self._driver.end_session(reason)
