"""A client's successive connections, run by the table in `core/renewal.py`."""

import asyncio
from collections.abc import Callable, Coroutine
from copy import copy
from typing import Any

from attrs import evolve

from ...core.backoff import Backoff
from ...core.config import ClientConfig
from ...core.events import Agreement
from ...core.renewal import CLIENT, Effect, Input, State
from ..driver import logger
from ..errors import ConnectionClosed, RequestTimeout
from .driver import ClientDriver
from .subscriptions import Subscriptions

_OPENING = (State.OPENING, State.OPENING_UNPROBED)
_CLOSED_BY_CALLER = "the client was closed"


class Link:
    """`connect` makes the driver of a new connection.

    Opening and closing run in the caller's task: a `Server` in memory starts and stops with them,
    and its hooks may need one task for both. A renewal has no caller, so it gets its own task.
    """

    def __init__(
        self,
        connect: Callable[[ClientConfig], ClientDriver],
        config: ClientConfig,
        on_open: Callable[[Agreement], None] | None,
    ) -> None:
        self._connect, self._on_open = connect, on_open
        #: The configuration for the next connection.
        self.config = config
        self.subscriptions = Subscriptions()
        self._state = CLIENT.first
        self._driver: ClientDriver | None = None
        #: The driver of the attempt that is under way.
        self._candidate: ClientDriver | None = None
        #: Why the last attempt failed, or else why the last connection was given up.
        self._failure = ConnectionClosed(_CLOSED_BY_CALLER)
        self._attempt_ended = asyncio.Event()
        self._backoff = Backoff()
        self._pause: asyncio.TimerHandle | None = None
        #: The tasks that `close` waits for, and for each whether `close` cancels it first.
        self._background: dict[asyncio.Task[object], bool] = {}

    @property
    def driver(self) -> ClientDriver:
        """An expired connection stays here until it is replaced, so its agreement can be read."""
        if self._driver is None:
            raise RuntimeError("The client is not open. Use `async with Client(...) as client`.")
        return self._driver

    @property
    def is_open(self) -> bool:
        return self._state not in (State.CLOSED, *_OPENING) and not self.driver.closed.done()

    async def open(self) -> None:
        self._notice_end()
        if self._state is State.CLOSED and self._driver is not None:
            await self.close()
        if self._state is not State.CLOSED:
            raise RuntimeError("The client is open already.")
        self._step(Input.OPEN)
        while self._candidate is not None and self._state in _OPENING:
            if not await self._attempt(self._candidate):
                raise ConnectionClosed(_CLOSED_BY_CALLER)
        if self._state is State.CLOSED:
            raise self._failure

    async def close(self) -> None:
        drivers = dict.fromkeys((self._candidate, self._driver))
        self._failure = ConnectionClosed(_CLOSED_BY_CALLER)
        self._step(Input.CLOSE)
        background = dict(self._background)
        background.pop(asyncio.current_task(), None)  # type: ignore[arg-type]
        for task, is_cancelled in background.items():
            if is_cancelled:
                task.cancel()
        for driver in filter(None, drivers):
            await driver.close()
        if background:
            await asyncio.wait(background)

    async def ready(self, method: str, timeout: float | None = None) -> ClientDriver:
        """The connection to send a request on, once any attempt that it has to wait for is over."""
        self._notice_end()
        if self._state is State.OPEN:
            return self.driver
        self.driver.require_open()
        self._step(Input.REQUEST)
        if self._state is not State.CLOSED:
            old = self._driver
            try:
                async with asyncio.timeout(timeout or self.config.request_timeout):
                    await self._attempt_ended.wait()
            except TimeoutError:
                reason = f"{method}: not sent, for lack of a connection: {self._failure.reason}"
                raise RequestTimeout(reason, may_have_run=False) from None
            # The client may be opening once more by now, so a new driver need not be ready.
            is_replaced = self._driver is not old and self.driver.dispatcher.agreement is not None
            if is_replaced or (self.is_open and not self.driver.expired):
                return self.driver
        failure = copy(self._failure)  # Each caller adds what it knows of its own request.
        failure.may_have_run = False
        raise failure

    def report_open(self, agreement: Agreement) -> None:
        if on_open := self._on_open:
            self.driver.run_callback(lambda: on_open(agreement))

    def start_task(
        self, work: Coroutine[Any, Any, object], *, cancel_on_close: bool = False
    ) -> "asyncio.Task[object]":
        """Run `work` for no longer than the client is open, whichever connection it then has."""
        task = asyncio.create_task(work)
        self._background[task] = cancel_on_close
        task.add_done_callback(self._background.pop)
        return task

    def _step(self, given: Input) -> None:
        effect, self._state = CLIENT.step(self._state, given)
        if effect is None:
            return
        if self._pause is not None:
            self._pause.cancel()
        match effect:
            case Effect.CONNECT:
                self._begin_attempt(self.config)
            case Effect.CONNECT_UNPROBED:
                self.subscriptions.detach(self._failure)
                self._begin_attempt(evolve(self.config, versions=self.config.handshake_versions))
            case Effect.ADOPT:
                self._adopt()
            case Effect.PAUSE:
                self._leave_connection()
                loop = asyncio.get_running_loop()
                pause = self._backoff.next_pause(loop.time(), self._failure.retry_after)
                self._pause = loop.call_later(pause, self._step, Input.RETRY)
            case Effect.DISCONNECT:
                self._leave_connection()

    def _begin_attempt(self, config: ClientConfig) -> None:
        self._candidate = self._connect(config)
        if self._state is State.RENEWING:
            self.start_task(self._attempt(self._candidate))
        else:
            self._driver = self._candidate

    async def _attempt(self, driver: ClientDriver) -> bool:
        """Open `driver`, and give the machine the outcome. False if the client closed meanwhile."""
        outcome = Input.FAILED
        failure = ConnectionClosed("the opening was interrupted")
        try:
            await driver.open()
            if driver is self._candidate:
                await self.subscriptions.attach(driver)
            driver.require_open()
            outcome = Input.CONNECTED
        except ConnectionClosed as error:
            failure, outcome = error, self._input_for(driver, error)
        finally:
            try:
                if outcome is not Input.CONNECTED:
                    await driver.close()
            except BaseException:
                outcome = Input.FAILED
                raise
            finally:
                if is_current := driver is self._candidate:
                    self._end_attempt(outcome, failure)
        return is_current

    def _input_for(self, driver: ClientDriver, error: ConnectionClosed) -> Input:
        if error.retry_after is not None:
            return Input.TURNED_AWAY
        config = driver.dispatcher.config
        may_fall_back = config.probes_first and config.handshake_versions
        return Input.DIED_OF_PROBE if may_fall_back and driver.ended_on_probe() else Input.FAILED

    def _end_attempt(self, outcome: Input, failure: ConnectionClosed) -> None:
        if outcome is not Input.CONNECTED:
            self._failure = failure
            if self._state is State.RENEWING:
                logger.warning("The connection could not be renewed, for now: %s", failure)
        self._step(outcome)

    def _adopt(self) -> None:
        old, new = self.driver, self._candidate
        assert new is not None
        self._driver, self._candidate = new, None
        self._wake_requests()
        if old is new:
            self._backoff.reset()
        else:
            self.start_task(old.close())
        self._backoff.note_success(asyncio.get_running_loop().time())
        new.closed.add_done_callback(lambda _: self._notice_end())
        new.on_expiry = self._notice_expiry
        self.report_open(new.agreement)
        self.subscriptions.report_new_connection(is_renewal=old is not new)
        self._notice_expiry()

    def _leave_connection(self) -> None:
        self._candidate = None
        self.subscriptions.detach(self._failure)
        self._wake_requests()

    def _wake_requests(self) -> None:
        self._attempt_ended.set()
        self._attempt_ended = asyncio.Event()

    def _notice_expiry(self) -> None:
        if self._state is State.OPEN and self.driver.expired:
            self._failure = ConnectionClosed("the server no longer knows the connection")
            self._step(Input.EXPIRED)

    def _notice_end(self) -> None:
        """A caller whose request has failed can get here before the future's callback does."""
        if self._state is State.OPEN and self.driver.closed.done():
            self._failure = self.driver.closed_error(self.driver.closed.result())
            self._step(Input.ENDED)
            self.subscriptions.report_loss(ConnectionClosed(self._failure.reason))
