"""Keeping one listen or one subscribed URI up, by the table in `core/subscription.py`."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any

from attrs import Factory, define

from ...core.backoff import Backoff
from ...core.methods import LISTEN_FILTERS, METHODS, RESOURCE_UPDATED, declares
from ...core.subscription import SUBSCRIPTION, Effect, Input, State
from ...core.violation import LocalProtocolError
from ...core.vocabulary import INTERNAL_ERROR, Json, member
from ..driver import first_of, logger
from ..errors import (
    ConnectionClosed,
    RequestError,
    RequestTimeout,
    RpcError,
    is_lasting,
    retry_after,
)
from .driver import ClientDriver

_RESOURCES = LISTEN_FILTERS[RESOURCE_UPDATED]
_LIST_CHANGES = [method for method in LISTEN_FILTERS if method != RESOURCE_UPDATED]
_ATTEMPTING = (State.STARTING, State.RESTARTING)
_IN_FLIGHT = (*_ATTEMPTING, State.STOPPING, State.QUEUED)


def changing_lists(driver: ClientDriver) -> list[str]:
    """The methods that announce the lists which the server says may change."""
    declared = driver.agreement.server_capabilities
    return [method for method in _LIST_CHANGES if declares(declared, METHODS[method].capability)]


@define(eq=False)
class Holder:
    """One `async with client.subscription(...)`. It outlives the connection that it began on."""

    uris: Sequence[str]
    lists: bool
    on_lost: Callable[[Exception], object] | None
    #: Until its block is entered, an error is raised to the caller and not reported.
    is_inside: bool = False
    subscriptions: "list[Subscription]" = Factory(list)

    def report_loss(self, driver: ClientDriver, error: Exception) -> None:
        if self.is_inside:
            logger.warning("A subscription will not hear of changes: %s", error)
            if on_lost := self.on_lost:
                driver.run_callback(lambda: on_lost(error))


class Subscription:
    """Runs the table for one connection. A subclass says how to start and to stop."""

    def __init__(
        self,
        driver: ClientDriver,
        on_gap: "Callable[[Subscription], None]",
        on_unwanted: Callable[[], object],
    ) -> None:
        self._driver, self._on_gap, self._on_unwanted = driver, on_gap, on_unwanted
        self.state = SUBSCRIPTION.first
        self.holders: dict[Holder, None] = {}
        #: What the server last granted: the methods that announce lists, and the URIs.
        self.lists: list[str] = []
        self.uris: list[str] = []
        #: Why the subscription is not live, or why a part of it was not granted.
        self.error: Exception | None = None
        self.was_granted = False
        self._backoff = Backoff()
        self._pause: asyncio.TimerHandle | None = None
        self._work: asyncio.Task[None] | None = None
        self._settled = asyncio.Event()

    async def settled(self) -> None:
        """Wait until neither an attempt nor a stop is in flight."""
        await self._settled.wait()

    def step(self, given: Input) -> None:
        effect, self.state = SUBSCRIPTION.step(self.state, given)
        if effect is not None and self._pause is not None:
            self._pause.cancel()
        loop = asyncio.get_running_loop()
        match effect:
            case Effect.START:
                self._work = loop.create_task(self._attempt())
            case Effect.PAUSE:
                pause = self._backoff.next_pause(loop.time(), retry_after(self.error))
                self._pause = loop.call_later(pause, self.step, Input.RETRY)
            case Effect.STOP:
                assert self._work is not None
                self._work = loop.create_task(self._stop(self._work))
            case Effect.REPORT_GAP:
                self._on_gap(self)
            case Effect.REPORT_REFUSAL:
                self._report_error()
            case Effect.DROP if self._work is not None:
                self._work.cancel()
        if self.state in _IN_FLIGHT:
            self._settled.clear()
        else:
            self._settled.set()
        if self.state is State.UNWANTED:
            self._on_unwanted()

    def _start(self) -> Coroutine[Any, Any, None]:
        """Make one attempt: call `_take_grant` if it succeeds, and raise if it fails or ends."""
        raise NotImplementedError

    def _undo(self, attempt: "asyncio.Task[None]") -> Coroutine[Any, Any, None]:
        raise NotImplementedError

    async def _attempt(self) -> None:
        try:
            await self._start()
        except (RequestError, LocalProtocolError) as error:
            is_refusal = is_lasting(error) and not await self._driver.may_have_expired()
            self._take_failure(error, is_refusal)

    async def _stop(self, attempt: "asyncio.Task[None]") -> None:
        try:
            await self._undo(attempt)
        except (RequestError, LocalProtocolError) as error:
            logger.info("The server did not take the end of a subscription: %s", error)
        self.step(Input.STOPPED)

    def _take_grant(self) -> None:
        self.was_granted = True
        self._backoff.note_success(asyncio.get_running_loop().time())
        self.step(Input.GRANT)

    def _take_failure(self, error: Exception, is_refusal: bool) -> None:
        if self.state not in (*_ATTEMPTING, State.LIVE):
            return  # The subscription is being stopped, so its failure no longer matters.
        self.error = error
        if self.state is State.LIVE:
            self.step(Input.END)
        elif is_refusal:
            self.step(Input.REFUSE)
        else:
            if self.state is State.RESTARTING and not self._driver.closed.done():
                logger.warning("A subscription cannot hear of changes for now: %s", error)
            self.step(Input.FAIL)

    def _report_error(self) -> None:
        if self.error is not None:
            for holder in self.holders:
                holder.report_loss(self._driver, self.error)


class UriSubscription(Subscription):
    """A session's one subscription to a URI, however many holders want it.

    The server holds it until it gets an unsubscribe, even if the subscribe's answer was lost.
    """

    def __init__(self, uri: str, slots: asyncio.Semaphore, *common: Any) -> None:
        super().__init__(*common)
        self.uris, self._uri_slots = [uri], slots
        self._may_be_held = False

    async def _start(self) -> None:
        try:
            await self._send("resources/subscribe")
        except (ConnectionClosed, RequestTimeout) as error:
            self._may_be_held |= error.may_have_run
            raise
        except RpcError:
            with suppress(RequestError):  # An earlier attempt may have been granted.
                await self._unsubscribe()
            raise
        self._may_be_held = True
        if self.state in _ATTEMPTING:
            self.error = None
            self._take_grant()

    async def _undo(self, attempt: "asyncio.Task[None]") -> None:
        await attempt  # Otherwise the unsubscribe could overtake the subscribe.
        loop, backoff = asyncio.get_running_loop(), Backoff()
        while True:
            try:
                return await self._unsubscribe()
            except RequestError as error:
                if is_lasting(error):
                    raise
                await asyncio.sleep(backoff.next_pause(loop.time(), retry_after(error)))
            if self.state is State.QUEUED:
                return None

    async def _unsubscribe(self) -> None:
        if self._may_be_held:
            await self._send("resources/unsubscribe")
            self._may_be_held = False

    async def _send(self, method: str) -> None:
        async with self._uri_slots:
            await self._driver.request(method, {"uri": self.uris[0]})


class ListenSubscription(Subscription):
    """Each holder has a listen of its own."""

    def __init__(self, holder: Holder, *common: Any) -> None:
        super().__init__(*common)
        self._wanted = holder

    async def _start(self) -> None:
        driver, wanted = self._driver, self._wanted
        filters: Json = {LISTEN_FILTERS[method]: True for method in _LIST_CHANGES if wanted.lists}
        if wanted.uris:
            filters[_RESOURCES] = list(wanted.uris)
        driver.require_open()
        listen_id = driver.dispatcher.request("subscriptions/listen", {"notifications": filters})
        acknowledged: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        driver.watchers[listen_id] = acknowledged.set_result
        ended = driver.expect(listen_id)
        try:
            await first_of(acknowledged, ended)
            if acknowledged.done() and self.state in _ATTEMPTING:
                self._take_filters(member(acknowledged.result(), "notifications"))
            if self.state is not State.REFUSED and self._work is asyncio.current_task():
                await driver.wait_for_result(listen_id, ended)
                raise ConnectionClosed("the server ended the listen")
        finally:
            del driver.watchers[listen_id]
            driver.withdraw(listen_id)

    async def _undo(self, attempt: "asyncio.Task[None]") -> None:
        attempt.cancel()
        await asyncio.wait([attempt])

    def _take_filters(self, granted: Json) -> None:
        wanted, uris = self._wanted, granted.get(_RESOURCES) or []
        self.lists = [m for m in _LIST_CHANGES if wanted.lists and granted.get(LISTEN_FILTERS[m])]
        self.uris = [uri for uri in wanted.uris if not isinstance(uris, list) or uri in uris]
        expected = [*(changing_lists(self._driver) if wanted.lists else ()), *wanted.uris]
        got = {*self.lists, *self.uris}
        missing = ", ".join(each for each in expected if each not in got)
        cause = f"The server did not grant a subscription to {missing}."
        self.error = RpcError(INTERNAL_ERROR, cause) if missing else None
        if got:
            self._take_grant()
            self._report_error()
        else:
            self.step(Input.REFUSE)
