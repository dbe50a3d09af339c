"""Asking a server for changes, in whichever era a connection turns out to speak."""

import asyncio
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

from ...core.events import Notification
from ...core.methods import LISTEN_FILTERS, METHODS, RESOURCE_UPDATED, declares
from ...core.violation import LocalProtocolError
from ...core.vocabulary import INTERNAL_ERROR, MODERN, Json, RequestId, member
from ..driver import first_of, logger
from ..errors import ConnectionClosed, RequestTimeout, RpcError
from .driver import ClientDriver

_LISTEN_AGAIN_SECONDS = 1.0
_RESOURCES = LISTEN_FILTERS[RESOURCE_UPDATED]
_LIST_CHANGES = [method for method in LISTEN_FILTERS if method != RESOURCE_UPDATED]


class Subscription:
    """One `async with client.subscription(...)`. It outlives the connection that it began on.

    With `listens_again`, a listen that the server ends is opened anew. That is for HTTP, where a
    listen ends with the worker that held it and another worker can take it on.
    """

    def __init__(self, uris: Sequence[str], listens_again: bool, lists: bool = True) -> None:
        self._list_filters = [LISTEN_FILTERS[method] for method in _LIST_CHANGES if lists]
        self.uris = list(dict.fromkeys(uris))
        self._listens_again = listens_again
        self._driver: ClientDriver | None = None
        #: What the server has accepted: by `resources/subscribe`, or as the filters of a listen.
        self._subscribed: list[str] = []
        self._granted: Json = {}
        self._listen_id: RequestId | None = None
        self._listening_again: asyncio.Task[None] | None = None

    async def start(self, driver: ClientDriver, *, again: bool = False) -> None:
        """Subscribe on `driver`, and raise if the server refuses.

        When subscribing `again` on a new connection there is no caller to raise to, so a refusal
        is logged, and the other URIs are still asked for.
        """
        self._end_listen()
        self._driver, self._subscribed, self._granted = driver, [], {}
        agreement = driver.dispatcher.agreement
        is_modern = agreement is not None and agreement.version == MODERN
        for uri in [None] if is_modern else self.uris:
            try:
                await (
                    self._keep_listening(driver) if uri is None else self._subscribe(driver, uri)
                )
            except (RpcError, LocalProtocolError) as error:
                if not again:
                    raise
                logger.warning("A subscription was lost on reconnecting: %s", error)

    async def stop(self, still_wanted: Collection[str]) -> None:
        """Unsubscribe, except from the URIs that other subscriptions of this client share."""
        self._end_listen()
        with suppress(ConnectionClosed):
            for uri in reversed(self._subscribed):
                if self._driver is not None and uri not in still_wanted:
                    await self._driver.request("resources/unsubscribe", {"uri": uri})

    @property
    def granted_lists(self) -> list[str]:
        """The methods that announce the lists which its listen covers."""
        return [method for method in _LIST_CHANGES if self._granted.get(LISTEN_FILTERS[method])]

    @property
    def granted_uris(self) -> list[str]:
        granted = self._granted.get(_RESOURCES) or self._subscribed
        return [uri for uri in self.uris if not isinstance(granted, list) or uri in granted]

    async def _subscribe(self, driver: ClientDriver, uri: str) -> None:
        await driver.request("resources/subscribe", {"uri": uri})
        self._subscribed.append(uri)

    async def _keep_listening(self, driver: ClientDriver) -> None:
        ended = await self._listen(driver)
        if self._listens_again:
            self._listening_again = asyncio.create_task(self._listen_again(driver, ended))

    async def _listen(self, driver: ClientDriver) -> "asyncio.Future[Any]":
        """Open a listen, and return the future of its end."""
        wanted: Json = dict.fromkeys(self._list_filters, True)
        if self.uris:
            wanted[_RESOURCES] = self.uris
        driver.require_open()
        self._withdraw_listen()
        self._granted = {}
        listen_id = driver.dispatcher.request("subscriptions/listen", {"notifications": wanted})
        self._listen_id = listen_id
        acknowledged: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        driver.watchers[listen_id] = acknowledged.set_result
        ended = driver.expect(listen_id)
        await first_of(acknowledged, ended)
        if not acknowledged.done():
            await driver.wait_for_result(listen_id, ended)
        else:
            self._granted = member(acknowledged.result(), "notifications")
            if self.uris:
                self._check_grant(self._granted.get(_RESOURCES))
        return ended

    def _check_grant(self, granted: object) -> None:
        if not granted:
            raise RpcError(INTERNAL_ERROR, "The server did not grant resource subscriptions.")
        if isinstance(granted, list) and (refused := [u for u in self.uris if u not in granted]):
            logger.warning("The server did not grant a subscription to %s.", ", ".join(refused))

    async def _listen_again(self, driver: ClientDriver, ended: "asyncio.Future[Any]") -> None:
        await first_of(ended)
        while not driver.closed.done():
            await asyncio.sleep(_LISTEN_AGAIN_SECONDS)
            with suppress(ConnectionClosed, RequestTimeout, RpcError, LocalProtocolError):
                ended = await self._listen(driver)
                report_gap(driver, [self])
                await first_of(ended)

    def _end_listen(self) -> None:
        if self._listening_again is not None:
            self._listening_again.cancel()
        self._withdraw_listen()

    def _withdraw_listen(self) -> None:
        if self._driver is not None and self._listen_id is not None:
            self._driver.watchers.pop(self._listen_id, None)
            self._driver.withdraw(self._listen_id)
            self._listen_id = None


def report_gap(driver: ClientDriver, subscriptions: Iterable[Subscription]) -> None:
    """Nobody knows what changed in a gap, so report a change to all that is subscribed to."""
    lists, uris = [], []
    for subscription in subscriptions:
        lists += subscription.granted_lists
        uris += subscription.granted_uris
    agreement = driver.dispatcher.agreement
    if agreement is not None and agreement.version != MODERN:  # It hears of the lists unasked.
        declared = agreement.server_capabilities
        lists = [
            method for method in _LIST_CHANGES if declares(declared, METHODS[method].capability)
        ]
    for method in dict.fromkeys(lists):
        driver.on_notification(Notification(method, {}))
    for uri in dict.fromkeys(uris):
        driver.on_notification(Notification(RESOURCE_UPDATED, {"uri": uri}))
