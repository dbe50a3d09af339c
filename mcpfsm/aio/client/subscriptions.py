"""All that a client's callers want to hear of, asked for anew on each connection in its era."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from copy import copy
from functools import partial

from ...core.events import Notification
from ...core.methods import RESOURCE_UPDATED
from ...core.subscription import Input, State
from ..errors import ConnectionClosed, RequestTimeout
from .driver import ClientDriver
from .subscription import Holder, ListenSubscription, Subscription, UriSubscription, changing_lists

#: How long a new connection waits for subscriptions to start, and a leaving holder for its own to
#: stop. Past this, the starting or stopping goes on in the background.
_PATIENCE_SECONDS = 5.0
#: Over HTTP each `resources/subscribe` in flight takes a connection.
_URIS_AT_ONCE = 16


class Subscriptions:
    """A holder lasts as long as its `async with`, and a subscription as long as one connection."""

    def __init__(self) -> None:
        self._holders: dict[Holder, None] = {}
        self._subscriptions: dict[Holder | str, Subscription] = {}
        self._driver: ClientDriver | None = None
        #: Why there is no connection to subscribe on, if there is none.
        self._why_disconnected: ConnectionClosed | None = ConnectionClosed("the client is not open")
        #: Until a new connection is in use, the subscriptions whose gaps wait to be reported.
        self._unreported: list[Subscription] | None = None
        self._uri_slots = asyncio.Semaphore(_URIS_AT_ONCE)

    # Holders.

    async def add(self, holder: Holder, wait: float) -> None:
        """Start the holder's subscriptions, and wait up to `wait` seconds for their outcomes."""
        if holder not in self._holders:
            self._holders[holder] = None
            self._join(holder)
        await _settled(holder.subscriptions, wait)

    def enter(self, holder: Holder, *, must_be_live: bool) -> None:
        """Raise why `holder` will not hear, or else let it go on into its block."""
        if must_be_live and self._why_disconnected is not None:
            raise copy(self._why_disconnected)
        losses = []
        for each in holder.subscriptions:
            if each.state is not State.LIVE:
                each.step(Input.OVERDUE)
            if must_be_live and not each.was_granted and each.state is not State.REFUSED:
                raise each.error or RequestTimeout("a subscription: it did not start in time")
            if each.error is not None and each.state in (State.LIVE, State.REFUSED):
                if each.state is State.REFUSED or (holder.uris and not each.uris):
                    raise each.error
                losses.append(each.error)
        holder.is_inside = True
        if self._driver is not None and self._why_disconnected is None:
            for loss in losses:
                holder.report_loss(self._driver, loss)
            self._report_stream_refusal([holder])

    async def remove(self, holder: Holder) -> None:
        """Wait until the server has ended the holder's live subscriptions, but not the others."""
        self._holders.pop(holder, None)
        stopping = []
        for each in holder.subscriptions:
            del each.holders[holder]
            if not each.holders:
                stopping += [each] if each.state is State.LIVE else []
                each.step(Input.UNWANT)
        holder.subscriptions = []
        await _settled(stopping, _PATIENCE_SECONDS)

    # Connections.

    async def attach(self, driver: ClientDriver) -> None:
        """Subscribe on a new connection. `report_new_connection` or `detach` follows."""
        self._driver, self._why_disconnected, self._unreported = driver, None, []
        self._uri_slots = asyncio.Semaphore(_URIS_AT_ONCE)
        for holder in self._holders:
            self._join(holder)
        subscriptions = list(self._subscriptions.values())
        for each in subscriptions:
            each.step(Input.OVERDUE)
        await _settled(subscriptions, _PATIENCE_SECONDS)

    def report_new_connection(self, is_renewal: bool) -> None:
        assert self._driver is not None
        subscriptions, self._unreported = self._unreported or [], None
        self._driver.on_gap = self._report_stream_gap
        self._driver.on_stream_refused = lambda: self._report_stream_refusal(self._holders)
        if is_renewal or self._holders:
            self._report_changes(subscriptions, self._lists_on_stream())
        self._report_stream_refusal(self._holders)

    def detach(self, reason: ConnectionClosed) -> None:
        subscriptions, self._subscriptions, self._why_disconnected = self._subscriptions, {}, reason
        for each in subscriptions.values():
            each.step(Input.CLOSE)
        for holder in self._holders:
            holder.subscriptions = []
        if self._driver is not None:
            self._driver.on_gap = self._driver.on_stream_refused = lambda: None

    def report_loss(self, error: Exception) -> None:
        assert self._driver is not None
        for holder in self._holders:
            holder.report_loss(self._driver, error)

    def _join(self, holder: Holder) -> None:
        if (driver := self._driver) is None or self._why_disconnected is not None:
            return
        keys: Iterable[Holder | str] = [holder] if driver.is_modern else holder.uris
        for key in keys:
            if key not in self._subscriptions:
                common = driver, self._report_gap, partial(self._subscriptions.pop, key)
                self._subscriptions[key] = (
                    UriSubscription(key, self._uri_slots, *common)
                    if isinstance(key, str)
                    else ListenSubscription(key, *common)
                )
            subscription = self._subscriptions[key]
            subscription.holders[holder] = None
            holder.subscriptions.append(subscription)
            subscription.step(Input.WANT)

    # Reports.

    def _report_gap(self, subscription: Subscription) -> None:
        if self._unreported is None:
            self._report_changes([subscription], [])
        else:
            self._unreported.append(subscription)

    def _report_stream_gap(self) -> None:
        """A session's changes all come on its GET stream."""
        live = [each for each in self._subscriptions.values() if each.state is State.LIVE]
        self._report_changes(live, self._lists_on_stream())

    def _report_stream_refusal(self, holders: Iterable[Holder]) -> None:
        if self._driver is not None and (error := self._driver.stream_refusal):
            for holder in holders:
                if holder.uris or (holder.lists and self._lists_on_stream()):
                    holder.report_loss(self._driver, error)

    def _lists_on_stream(self) -> list[str]:
        """A handshake-era client hears of the lists without subscribing."""
        assert self._driver is not None
        return [] if self._driver.is_modern else changing_lists(self._driver)

    def _report_changes(self, subscriptions: list[Subscription], lists: list[str]) -> None:
        assert self._driver is not None
        for method in dict.fromkeys([*lists, *(m for each in subscriptions for m in each.lists)]):
            self._driver.on_notification(Notification(method, {}))
        for uri in dict.fromkeys(uri for each in subscriptions for uri in each.uris):
            self._driver.on_notification(Notification(RESOURCE_UPDATED, {"uri": uri}))


async def _settled(subscriptions: list[Subscription], seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            for each in subscriptions:
                await each.settled()
