"""A session's GET stream, kept up by the table in `core/subscription.py`."""

import logging
from collections.abc import Callable

from ...core.backoff import Backoff
from ...core.subscription import SUBSCRIPTION, Effect, Input, State
from ..headers import LAST_EVENT_ID
from . import statuses
from .exchange import ClientExchange, Purpose, Transfer
from .schedule import Schedule

logger = logging.getLogger("mcpfsm")

#: Most servers drop what they announce before the stream is open, so requests wait this long.
_FIRST_WAIT_SECONDS = 1.0


class SessionStream:
    """The stream is wanted for as long as the session lasts, so it is never stopped."""

    def __init__(self, schedule: Schedule, clock: Callable[[], float], address: str) -> None:
        self._schedule, self._clock, self._address = schedule, clock, address
        self._transfer = Transfer(Purpose.STREAM)
        self._backoff = Backoff()
        self.state = SUBSCRIPTION.first
        self.retry_at: float | None = None
        self.grants = self.gaps = 0
        #: The status with which the server said that it offers no stream.
        self.refusal: int | None = None

    def want(self) -> None:
        self._step(Input.WANT)
        self._schedule.raise_barrier(self._transfer, _FIRST_WAIT_SECONDS)

    def note_request(self) -> None:
        """A request is being sent, whose result a change could put out of date."""
        if self.state is State.STARTING:
            self._step(Input.OVERDUE)

    def tick(self) -> None:
        if self.retry_at is not None and self._clock() >= self.retry_at:
            self._step(Input.RETRY)

    def note_head(self, exchange: ClientExchange) -> None:
        if exchange.is_stream and self.state is not State.CLOSED:
            self.grants += 1
            self._backoff.note_success(self._clock())
            self._schedule.lift_barrier(self._transfer)
            self._step(Input.RESUME if LAST_EVENT_ID in exchange.headers else Input.GRANT)

    def note_end(self, exchange: ClientExchange, failure: str | None) -> None:
        self._schedule.remove(self._transfer)
        cursor, status = self._transfer.cursor, exchange.status
        # After a 400, the next try finds the session expired, or else goes without the event id.
        is_in_doubt = status == statuses.SESSION_IN_DOUBT and self.grants > 0
        if is_in_doubt:
            cursor.last_event_id = ""
        if self.state is State.LIVE:
            if cursor.last_event_id not in ("", exchange.headers.get(LAST_EVENT_ID)):
                self._backoff.reset()  # A server may close a stream on purpose, to be polled.
            self._step(Input.END, exchange)
        elif self.state is State.CLOSED:
            return
        elif is_in_doubt or statuses.may_stream_later(status):
            cause = failure if status is None else f"HTTP {status}"
            logger.warning("Changes cannot arrive from %s for now: %s", self._address, cause)
            self._step(Input.FAIL, exchange)
        else:
            self._step(Input.REFUSE, exchange)

    def retry_if_refused(self) -> None:
        """The check of the connection has failed, so a refusal may only mean a change of era."""
        if self.state is State.REFUSED:
            self.refusal = None
            self._step(Input.WANT)
            self._schedule.start_in(self._backoff.next_pause(self._clock()), self._transfer)

    def close(self) -> None:
        if self.state is not State.CLOSED:
            self._step(Input.CLOSE)

    def _step(self, given: Input, ended: ClientExchange | None = None) -> None:
        effect, self.state = SUBSCRIPTION.step(self.state, given)
        match effect:
            case Effect.START:
                self.retry_at = None
                self._schedule.start_in(0, self._transfer)
            case Effect.PAUSE:
                assert ended is not None
                now = self._clock()
                pause = self._backoff.next_pause(now) + self._transfer.cursor.retry_seconds
                self.retry_at = now + max(pause, ended.retry_after or 0)
            case Effect.REPORT_GAP:
                self.gaps += 1
            case Effect.REPORT_REFUSAL:
                assert ended is not None
                self.refusal = ended.status
                if self.grants:
                    logger.warning("%s no longer offers a stream for changes.", self._address)
            case Effect.DROP:
                self.retry_at = None
                self._schedule.remove(self._transfer)
