"""Carries a `ClientDispatcher`'s messages over Streamable HTTP, in either era.

The host uses the dispatcher as always, but never takes its output. It calls `poll` instead, after
anything has happened and whenever `deadline` comes, and gets three kinds of thing:

- a `ClientExchange`, which is an HTTP request to send. Several may be open at once. The host
  reports the reply with `receive_head`, then `receive_body` or `receive_event`, and last `end`;
- an `Abort`, which says to close an exchange's connection;
- the dispatcher's events.

The host's HTTP library cuts an event stream into events. It has to read the stream as UTF-8,
whatever charset is declared, and to skip a byte order mark.
"""

import json
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from itertools import count
from typing import Any

from ...core.backoff import Backoff
from ...core.client import ClientDispatcher
from ...core.config import ClientConfig
from ...core.events import Event, Failed, Response
from ...core.opening import TRY_LATER
from ...core.vocabulary import Json, RequestId, is_id, member
from ...core.wire import decode
from ..headers import SESSION_ID, Headers
from . import statuses
from .exchange import Abort, ClientExchange, Purpose, Transfer
from .schedule import Schedule
from .session import INITIALIZED, ClientSession
from .stream import SessionStream

logger = logging.getLogger("mcpfsm")

#: How long we wait for what a server may never do: end a reply that has been answered, give the id
#: of a task that is no longer wanted, or take our last messages.
_OPTIONAL_WAIT_SECONDS = 1.0
_DELETE_SECONDS = 2.0
_CHECK_SECONDS = 5.0
#: A path can die with no FIN, and only silence shows it. A server need not send keep-alives, so
#: this is long: a quiet stream that is taken for dead costs a reconnection and a reported gap.
_SILENCE_SECONDS = 300.0
_SILENT = "the server did not reply in time"


class ClientEndpoint:
    """`clock` is the dispatcher's, and `address` names the server in error messages.

    It is not thread-safe: a threaded host holds one lock around its calls and the dispatcher's.
    """

    #: The `detail` of a `Failed` request that the server did not act on, as the session was gone.
    EXPIRED = "the server no longer knows the session"

    def __init__(
        self,
        dispatcher: ClientDispatcher,
        *,
        clock: Callable[[], float] = time.monotonic,
        address: str = "the server",
    ) -> None:
        self._dispatcher, self._clock, self._address = dispatcher, clock, address
        self._limits = dispatcher.config.limits
        #: The session is gone, or the server has changed era. Only a new dispatcher and endpoint
        #: can go on.
        self.expired = False
        #: `close` has run its course.
        self.is_closed = False
        self._session = ClientSession(dispatcher)
        self._schedule = Schedule(clock, self._limits.message_bytes)
        self._stream = SessionStream(self._schedule, clock, address)
        self._open: dict[ClientExchange, Transfer] = {}
        self._exchange_of: dict[Transfer, ClientExchange] = {}
        #: Our requests that have no outcome yet.
        self._unanswered: dict[RequestId, Transfer] = {}
        #: The streams on which the server has sent requests.
        self._asking: set[ClientExchange] = set()
        self._output: list[Event | ClientExchange | Abort] = []
        self._check: Transfer | None = None
        #: The latest check has shown that the connection is still good.
        self._has_passed_check = False
        self._check_numbers, self._stream_numbers = count(1), count(1)
        self._is_deleting = False
        self._close_at: float | None = None

    @property
    def stream_expired(self) -> bool:
        """The session had a stream, so announcements are missed until there is another session."""
        return self.expired and self._stream.grants > 0

    @property
    def stream_gaps(self) -> int:
        """How often the stream has opened after a time in which announcements could be missed."""
        return self._stream.gaps

    @property
    def stream_refusal(self) -> int | None:
        """The status with which the server has refused a stream to a session that it knows."""
        return None if self.expired or self.is_in_doubt else self._stream.refusal

    @property
    def is_in_doubt(self) -> bool:
        """Whether a check is finding out if the connection has expired. Requests wait for it."""
        return self._check is not None

    @property
    def deadline(self) -> float | None:
        """When to call `poll` next. It covers the dispatcher's deadline."""
        own = self._schedule.deadline, self._stream.retry_at, self._close_at
        times = (*own, self._dispatcher.deadline)
        return min((each for each in times if each is not None), default=None)

    def poll(self) -> list[Event | ClientExchange | Abort]:
        """What the host has to act on, in order."""
        self._add_events(self._dispatcher.tick())
        for transfer in self._schedule.overdue():
            exchange = self._exchange_of.get(transfer)
            self._abort(transfer)
            if exchange is not None and transfer.purpose is Purpose.STREAM:
                self._stream.note_end(exchange, _SILENT)
            else:
                self._end_transfer(transfer, _SILENT)
        if self.expired:
            self._stream.close()
        self._stream.tick()
        # Starting a transfer can fail a request, after which the dispatcher may have more to send.
        while True:
            for transfer in self._schedule.ready():
                self._start(transfer)
            outgoing = [each.data for each in self._dispatcher.messages_to_send() if each.data]
            if not outgoing or self._is_deleting:
                break
            for body in outgoing:
                self._queue(body)
        if self._close_at is not None and (
            self._clock() >= self._close_at or not self._schedule.has_one_way_messages
        ):
            self._end_session()
        output, self._output = self._output, []
        return output

    def close(self) -> None:
        """Give unsent messages a second, abort the rest, and DELETE the session.

        Shut the dispatcher down first, and then go on polling until `is_closed`.
        """
        if self._close_at is None and not self._is_deleting:
            self._close_at = self._clock() + _OPTIONAL_WAIT_SECONDS

    # What the host reports.

    def receive_head(
        self,
        exchange: ClientExchange,
        status: int,
        headers: Mapping[str, str] | Iterable[tuple[str, str]],
    ) -> None:
        """Afterwards, `exchange.is_stream` says how to read the rest."""
        headers = Headers(headers)
        exchange.status, exchange.body = status, b""
        exchange.is_stream = statuses.is_stream(status, headers.get("content-type"))
        if not statuses.is_success(status):
            exchange.challenge = headers.get("www-authenticate")
            exchange.retry_after = statuses.retry_after(headers)
        transfer = self._open.get(exchange)
        if transfer is None:
            return
        self.receive_keep_alive(exchange)
        if transfer.purpose is Purpose.CHECK:
            self.expired |= status in (*statuses.SESSION_GONE, statuses.SESSION_IN_DOUBT)
            self._has_passed_check = statuses.is_success(status)
            self._schedule.lift_barrier(transfer)
        elif transfer.purpose is Purpose.STREAM:
            self._receive_stream_head(exchange)
        elif transfer.method == "initialize" and exchange.verb == "POST":
            if statuses.is_success(status) and not self._session.adopt_id(headers.get(SESSION_ID)):
                self._abort(transfer)
                self._end_transfer(transfer, f"the server's {SESSION_ID} is not visible ASCII")
        elif self._dispatcher.agreement is not None and not transfer.modern_headers:
            self.expired |= statuses.says_session_is_gone(exchange) and not self._is_deleting
            if status == statuses.SESSION_IN_DOUBT:
                self._check_connection()

    def receive_body(self, exchange: ClientExchange, body: bytes) -> None:
        """A whole body, or enough of one to show that it is past `limits.message_bytes`."""
        transfer = self._open.get(exchange)
        if transfer is None or transfer.purpose is Purpose.CHECK or exchange.verb != "POST":
            return
        value, status = decode(body, self._limits), exchange.status
        if transfer.purpose is Purpose.ONE_WAY:
            exchange._error = statuses.error_in(value)
            return
        if statuses.is_success(status):
            if body.strip():
                self._receive(exchange, value, body)
            return
        error = statuses.error_in(value)
        if self._session.is_modern and statuses.doubts_the_era(status, error):
            self._check_connection()
        if error is None or statuses.says_session_is_gone(exchange):
            return
        if status in statuses.CARRIES_ANSWER:
            # A server that refused before reading the body could not know the id.
            answer = {"jsonrpc": "2.0", "id": transfer.request_id, "error": error}
            self._receive(exchange, answer, body)
        else:
            self._refuse_request(transfer, exchange, error, statuses.text_of(error))

    def receive_keep_alive(self, exchange: ClientExchange) -> None:
        """Bytes have come on a stream, if only a comment, which shows that its path is alive."""
        transfer = self._open.get(exchange)
        if transfer is not None and _is_open_ended(transfer, self._dispatcher.config):
            self._schedule.give_up_in(_SILENCE_SECONDS, transfer)

    def receive_event(
        self,
        exchange: ClientExchange,
        data: str,
        *,
        event: str = "message",
        id: str = "",
        retry: int | None = None,
        terminated: bool = True,
    ) -> None:
        """One event of a stream. It is not `terminated` if the stream ended before its blank line.

        Such an event counts only if it holds a whole message. Otherwise it was cut off, and
        resuming from its id would skip it.
        """
        transfer = self._open.get(exchange)
        if transfer is None:
            return
        self.receive_keep_alive(exchange)
        body = data.encode()
        value = decode(body, self._limits) if event == "message" and body.strip() else None
        if terminated or isinstance(value, dict | list):
            transfer.cursor.record_event(id, retry)
            if event == "message" and body.strip() and not self._answers_check(transfer, value):
                self._receive(exchange, value, body)

    def should_pause(self, exchange: ClientExchange) -> bool:
        """Whether to stop reading this stream, as it asks faster than the server takes answers."""
        return exchange in self._asking and self._schedule.has_backlog

    def end(
        self,
        exchange: ClientExchange,
        failure: str | None = None,
        *,
        unreadable: bool = False,
        unsent: bool = False,
    ) -> None:
        """The exchange is over. `failure` says how, if it broke.

        A stream is `unreadable` if its content was at fault, as with an event past the limit.
        Resuming it would only bring the same again. An exchange is `unsent` if no connection could
        be made for it.
        """
        transfer = self._forget(exchange)
        if transfer is None:
            return
        if unreadable:
            transfer.cursor.last_event_id = ""
        if transfer.purpose is Purpose.STREAM:
            self._stream.note_end(exchange, failure)
        elif self._is_unanswered(transfer) and statuses.can_resume(exchange, transfer):
            # A server may close a stream early and be polled. The request's timeout ends this.
            pause = max(transfer.cursor.retry_seconds, exchange.retry_after or 0)
            self._schedule.start_in(pause, transfer)
        elif _is_worth_resending(transfer, exchange, unsent):
            transfer.backoff = transfer.backoff or Backoff()
            pause = transfer.backoff.next_pause(self._clock(), exchange.retry_after)
            self._schedule.start_in(pause, transfer)
        elif exchange.verb == "GET" and not exchange.is_stream:
            reason = f"the server closed the stream, and resuming it got HTTP {exchange.status}"
            self._end_transfer(transfer, reason, status=exchange.status)
        elif statuses.says_session_is_gone(exchange):
            self._end_transfer(transfer, self.EXPIRED, may_have_run=False, status=exchange.status)
        elif exchange.status is not None and not statuses.is_success(exchange.status):
            self._refuse_request(transfer, exchange, None, failure)
            self._end_transfer(transfer, self._describe(exchange))
        else:
            self._end_transfer(transfer, failure, may_have_run=not unsent or transfer.attempts > 1)

    def _waiting_for_user(self, exchange: ClientExchange) -> AbstractContextManager[None]:
        transfer = self._open.get(exchange)
        if transfer is None or transfer.request_id is None:
            return nullcontext()
        return self._dispatcher._waiting_for_user(transfer.request_id)

    # Sending.

    def _queue(self, body: bytes) -> None:
        value = json.loads(body)
        # Our only batch is the answers to the server's, and it goes like any one answer.
        message: Json = value[0] if isinstance(value, list) else value
        transfer = self._session.transfer_of(message, body)
        if transfer.method == "notifications/cancelled":
            request_id = member(message, "params").get("requestId")
            cancelled = self._unanswered.get(request_id) if is_id(request_id) else None
            if cancelled is not None:
                self._stop_awaiting(cancelled, has_answer=False)
            # In 2026-07-28, hanging up is the cancel.
            if transfer.modern_headers or (cancelled and not cancelled.attempts):
                return
        if transfer.request_id is not None:
            self._unanswered[transfer.request_id] = transfer
        if not self._schedule.add(transfer):
            logger.warning("Dropped a message: %s is not taking those before it.", self._address)

    def _start(self, transfer: Transfer) -> None:
        if self.expired and transfer.body:
            self._end_transfer(transfer, self.EXPIRED, may_have_run=False)
            return
        exchange = self._exchange_of[transfer] = self._session.next_exchange(transfer)
        self._open[exchange] = transfer
        self._output.append(exchange)
        if transfer.purpose is Purpose.ONE_WAY and transfer.attempts == 1:
            self._schedule.give_up_in(self._dispatcher.config.request_timeout, transfer)
        elif transfer.purpose is Purpose.STREAM:
            self._schedule.give_up_in(_SILENCE_SECONDS, transfer)
        elif transfer.purpose is Purpose.REQUEST:
            self._stream.note_request()

    def _end_session(self) -> None:
        self._stream.close()
        for transfer in list(self._exchange_of):
            self._abort(transfer)
        self._schedule = Schedule(self._clock, self._limits.message_bytes)
        self._unanswered.clear()
        self._close_at, self._is_deleting = None, True
        self.is_closed = self.expired or self._session.id is None
        if not self.is_closed:
            delete = Transfer(Purpose.DELETE)
            self._start(delete)
            self._schedule.give_up_in(_DELETE_SECONDS, delete)

    # Receiving.

    def _receive(self, exchange: ClientExchange, value: Any, body: bytes) -> None:
        transfer = self._open[exchange]
        if transfer.method == "tools/list" and transfer.modern_headers and isinstance(value, dict):
            self._session.learn_tools(member(value, "result"))
        if isinstance(value, list) or (
            isinstance(value, dict) and value.keys() >= {"id", "method"}
        ):
            self._asking.add(exchange)
        transfer.stream_number = transfer.stream_number or next(self._stream_numbers)
        # `receive` takes no str, so a body that is a JSON string goes in as its bytes.
        message = body if isinstance(value, str) else value
        self._add_events(self._dispatcher.receive(message, exchange=transfer.stream_number))

    def _add_events(self, events: list[Event]) -> None:
        self._output += events
        for event in events:
            if isinstance(event, Response | Failed) and event.id in self._unanswered:
                if isinstance(event, Response):
                    self._stop_awaiting(self._unanswered[event.id], has_answer=True)
                elif event.reason != "timeout":  # A timeout is followed by a cancel.
                    self._stop_awaiting(self._unanswered[event.id], has_answer=False)

    def _describe(self, exchange: ClientExchange) -> str:
        return f"{self._address} answered HTTP {exchange.status}"

    # The end of a transfer.

    def _is_unanswered(self, transfer: Transfer) -> bool:
        return transfer.request_id in self._unanswered

    def _stop_awaiting(self, request: Transfer, has_answer: bool) -> None:
        """Give the server a moment to end the reply, so that its connection can be used again.

        A reply that has not begun is aborted, since the request's body may still be unsent. The
        exception is a call that may have become a task: its reply has the id to cancel it by.
        """
        assert request.request_id is not None
        del self._unanswered[request.request_id]
        exchange = self._exchange_of.get(request)
        is_worth_a_wait = has_answer or request.may_become_task
        if exchange and (is_worth_a_wait or (exchange.status and not request.modern_headers)):
            self._schedule.give_up_in(_OPTIONAL_WAIT_SECONDS, request)
        else:
            self._abort(request)
            self._schedule.remove(request)

    def _abort(self, transfer: Transfer) -> None:
        if exchange := self._exchange_of.get(transfer):
            self._forget(exchange)
            exchange.body = b""
            self._output.append(Abort(exchange))

    def _forget(self, exchange: ClientExchange) -> Transfer | None:
        self._asking.discard(exchange)
        if transfer := self._open.pop(exchange, None):
            del self._exchange_of[transfer]
        return transfer

    def _end_transfer(self, transfer: Transfer, failure: str | None, **known: Any) -> None:
        """`known` are further fields of a request's `Failed`."""
        self._schedule.remove(transfer)
        if transfer.purpose is Purpose.REQUEST:
            reason = failure or "the server ended its reply before it had answered"
            self._fail_request(transfer, reason, **known)
        elif transfer.purpose is Purpose.CHECK:
            self._check = None
            if not (self._has_passed_check or self.expired):
                self._stream.retry_if_refused()
        elif transfer.purpose is Purpose.DELETE:
            self.is_closed = True
        elif failure is not None:
            logger.info("A message was not delivered: %s", failure)
        if transfer.method == INITIALIZED and not self._session.is_modern:
            # A session that was never confirmed is of no use.
            self.expired |= failure is not None and self._session.id is not None
            if not self.expired:
                self._stream.want()

    def _refuse_request(
        self, request: Transfer, exchange: ClientExchange, error: Json | None, detail: str | None
    ) -> None:
        self._fail_request(
            request,
            self._describe(exchange) + (f": {detail}" if detail else ""),
            may_have_run=statuses.may_have_run(exchange.status, error),
            status=exchange.status,
            challenge=exchange.challenge,
            retry_after=exchange.retry_after,
        )

    def _fail_request(self, request: Transfer, reason: str, **known: Any) -> None:
        if request.request_id is not None and self._is_unanswered(request):
            del self._unanswered[request.request_id]
            self._add_events(self._dispatcher.lose(request.request_id, reason, **known))

    # Whether the connection has expired.

    def _receive_stream_head(self, exchange: ClientExchange) -> None:
        """Before any GET has succeeded, 404 may only mean that the server has no such route."""
        status, has_streamed = exchange.status, self._stream.grants > 0
        self._stream.note_head(exchange)
        if has_streamed and statuses.says_session_is_gone(exchange):
            self.expired = True
            self._stream.close()
        elif status in (*statuses.SESSION_GONE, statuses.SESSION_IN_DOUBT):
            if has_streamed or SESSION_ID in exchange.headers:
                self._check_connection()
        elif has_streamed and status == statuses.NO_STREAM:  # As from a 2026-07-28 server.
            self._check_connection()

    def _check_connection(self) -> None:
        """Tell a bad request from a dead session or another era, by a request that cannot be bad.

        Giving the session up at once would lose what the server keeps in it. The check is no
        request of the dispatcher's, since only its status matters.
        """
        if self._check is None and not self._is_deleting:
            self._check = self._session.check(next(self._check_numbers))
            self._has_passed_check = False
            self._schedule.start_in(0, self._check)
            self._schedule.raise_barrier(self._check)
            self._schedule.give_up_in(_CHECK_SECONDS, self._check)

    def _answers_check(self, transfer: Transfer, value: object) -> bool:
        is_response = isinstance(value, dict) and "method" not in value
        return is_response and transfer.purpose is Purpose.CHECK


def _is_worth_resending(message: Transfer, exchange: ClientExchange, unsent: bool) -> bool:
    """Nobody else would repeat a user's answer or a cancel that the server has not taken."""
    if message.purpose is not Purpose.ONE_WAY or message.method == "notifications/progress":
        return False  # Progress would arrive after later progress.
    if message.method == INITIALIZED and exchange.retry_after is None:
        return False  # Requests wait behind it, and a new session would fail them sooner.
    is_busy = exchange.status in TRY_LATER
    return unsent or (is_busy and not statuses.may_have_run(exchange.status, exchange._error))


def _is_open_ended(transfer: Transfer, config: ClientConfig) -> bool:
    """A GET stream or a listen, which no request's timeout covers."""
    return transfer.purpose is Purpose.STREAM or transfer.method in config.role.open_ended
