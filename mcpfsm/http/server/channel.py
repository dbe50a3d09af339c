"""A live dispatcher, whose output goes to exchanges and whose events go to the host."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextvars import Context
from typing import Any

from attrs import Factory, define

from ...core.config import ServerConfig
from ...core.connection import ConnectionState
from ...core.events import Cancelled, Closed, Event, Ready, Request
from ...core.message import Message
from ...core.replica import Replica
from ...core.server import ServerDispatcher
from ...core.vocabulary import CLIENT, SERVER, Json
from ...core.wire import encode
from .. import rules
from .budget import MemoryBudget
from .change_log import ChangeLog
from .exchange import Exchange
from .refusal import Refusal
from .scheduler import Scheduler, Signal, Timer
from .tracing import Tracer

_TRANSITIONS = (Ready, Closed)


@define(eq=False)
class EndpointState:
    """What the parts of one endpoint share."""

    config: ServerConfig
    scheduler: Scheduler
    budget: MemoryBudget
    #: Makes the tracer for a label, if the traffic is recorded.
    tracer_for: Callable[[str | None], Tracer] | None
    #: Whether the host wants `Closed` for a sessionless request (True) or a session (False). If
    #: not, the work of closing is skipped.
    reports_closed: Callable[[bool], bool]
    is_draining: bool = False
    #: The application has been seen to use `session.data`.
    uses_session_data: bool = False
    changes: ChangeLog = Factory(ChangeLog)
    #: What the next tick returns.
    deliveries: list[Delivery] = Factory(list)
    #: What the last tick returned.
    delivered: list[Delivery] = Factory(list)

    def is_closing_observed(self, *, is_sessionless: bool = False) -> bool:
        return self.reports_closed(is_sessionless) or self.config.lifecycle is not None

    def note_data_use(self) -> None:
        self.uses_session_data = True

    def require_running(self) -> None:
        if self.is_draining:
            raise Refusal(rules.DRAINING, "This worker is shutting down.")


class Delivery:
    """An event of one of the endpoint's dispatchers.

    `Ready` and `Closed` come once for a session, on the worker that made the transition.
    """

    __slots__ = ("_handled", "_is_released", "channel", "event", "exchange", "is_held")

    def __init__(self, event: Event, channel: Channel, exchange: Exchange | None) -> None:
        self.event: Event = event
        self.channel, self.exchange = channel, exchange
        self.is_held = False
        channel.retain()
        if exchange is not None:
            exchange.retain()
        self._handled: Signal | None = None
        if isinstance(event, _TRANSITIONS):
            # A signal each, since a session can close while the host still works on its `Ready`.
            self._handled = channel.transition_handled = Signal()

    @property
    def dispatcher(self) -> ServerDispatcher:
        """Answer, report progress or ask the client with this, and then `flush`."""
        return self.channel.dispatcher

    def flush(self) -> None:
        """Hand what the dispatcher has to send to the exchanges that it belongs to."""
        self.channel.flush()

    def hold(self) -> None:
        """Say that work on this event goes on until `release`. A `Request` needs no holding.

        Meanwhile the session does not expire, and the message counts as in flight. After `Ready`
        or `Closed`, the reply waits too, so that the client goes on only once the work is done.
        Call it before the next tick, which takes any other delivery for done.
        """
        if not self.is_held:
            if self not in self.channel.endpoint_state.delivered:
                raise RuntimeError("Hold a delivery before the next tick. This one is over.")
            self.is_held, self._is_released = True, False

    def release(self) -> None:
        """End a `hold`. Without one, or a second time, this does nothing."""
        if self.is_held and not self._is_released:
            self._is_released = True
            self._finish()

    def _finish(self) -> None:
        if self._handled is not None:
            self._handled.set()
        if self.exchange is not None:
            self.exchange.release()
        self.channel.release()


class Channel:
    """A channel lasts until each `retain` has had its `release`. It then calls `on_unused`."""

    #: A session's GET stream, which carries what belongs to no request.
    stream: Exchange | None = None
    #: Set once the host has dealt with the latest `Ready` or `Closed`.
    transition_handled: Signal | None = None
    #: What runs this channel's handlers, for a host that keeps such an object.
    driver: Any = None
    has_delivered_request = False
    #: The session itself has been ended here, and not only this worker's copy of it.
    is_ended_here = False
    _timer: Timer | None = None

    def __init__(
        self,
        state: EndpointState,
        dispatcher: Replica,
        tracer: Tracer | None,
        on_unused: Callable[[Any], None],
    ) -> None:
        self.endpoint_state, self.dispatcher, self.tracer = state, dispatcher, tracer
        self.references = 0
        self._on_unused = on_unused

    @property
    def is_closed(self) -> bool:
        return self.dispatcher.state is ConnectionState.CLOSED

    def retain(self) -> None:
        self.references += 1

    def release(self) -> None:
        self.references -= 1
        if not self.references:
            self._on_unused(self)

    def receive(
        self, message: Message | Json, body: bytes, exchange: Exchange | None, modern: bool = False
    ) -> None:
        """Put a client's message to the dispatcher. `body` is how it came, for the trace."""
        self.deliver(self._events_of(message, body, exchange, modern), exchange)

    def _events_of(
        self, message: Message | Json, body: bytes, exchange: Exchange | None, modern: bool = False
    ) -> list[Event]:
        if self.tracer:
            self.flush()  # So that the trace has the order that the dispatcher saw.
            number = exchange.number if exchange else None
            self.tracer.message(CLIENT, body, number, modern)
        return self.dispatcher.receive(message, exchange=exchange, modern=modern)

    def deliver(self, events: Iterable[Event], exchange: Exchange | None = None) -> None:
        """Pass on what a call to the dispatcher returned, and what it has to send."""
        for event in events:
            about: object = exchange
            if isinstance(event, Request):
                # A check of an update came in no request. It is made for the stream's client.
                event.exchange = event.exchange or self.stream
                about, self.has_delivered_request = event.exchange, True
            elif isinstance(event, Cancelled):
                about = event.request.exchange
            elif isinstance(event, Closed) and not self.is_ended_here:
                continue
            about = about if isinstance(about, Exchange) else None
            self.endpoint_state.deliveries.append(Delivery(event, self, about))
        self.flush()

    def flush(self) -> None:
        for data, asker, final in self.dispatcher._outbox.take():
            exchange = asker if isinstance(asker, Exchange) else None
            if final and exchange is not None:
                exchange.set_answer(data)
            elif not final:
                exchange = exchange if exchange and exchange.can_stream else self.stream
                if exchange is None:
                    continue
                if not exchange.can_stream:
                    exchange.has_lost_output = True
                    continue
                exchange.put(data)
            if self.tracer and data and exchange is not None:
                self.tracer.message(SERVER, data, exchange.number, False)
        due = self.dispatcher.deadline if self.references else None
        if due is not None or self._timer is not None:
            self._set_timer(due)

    def announce(
        self, method: str, params: Json | None, principal: str | None, listener: Exchange
    ) -> None:
        """Guards decide what `listener` may hear, so they get its context, not the announcer's."""
        if principal is None or principal == self.dispatcher.session.principal:
            listener.copy_context().run(self.dispatcher.announce, method, params)
            self.flush()

    def cancel(self, exchange: Exchange) -> None:
        """In 2026-07-28, hanging up is how a client sends `notifications/cancelled`."""
        self.flush()
        if exchange.answer is None:
            params = {"requestId": exchange.request_id, "reason": "the client disconnected"}
            cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params}
            self.receive(cancel, encode(cancel), exchange)

    def shutdown(self, reason: str, drain: float | None = None) -> None:
        """Stop this worker's work. A session lives on in the store."""
        self.deliver(Context().run(self.dispatcher.shutdown, reason, drain=drain))
        self.end_stream()

    def end(self, reason: str, exchange: Exchange | None = None, drain: float | None = 0) -> None:
        """End the session itself, which runs its callbacks in `exchange`'s context or in none.

        Any caller's request can get here, as by finding that another's session has expired.
        """
        self.is_ended_here = True
        context = Context() if exchange is None else exchange.copy_context()
        self.deliver(context.run(self.dispatcher.end, reason, drain), exchange)
        self.end_stream()

    def end_stream(self) -> None:
        if self.stream is not None:
            self.stream.set_answer()
            self.stream = None

    def end_trace(self) -> None:
        if self.tracer:
            self.flush()
            self.tracer.eof(CLIENT)
            self.tracer.eof(SERVER)
            self.tracer = None

    def discard(self) -> None:
        """Break the cycle through the driver, so that it is freed without the collector's help."""
        self.driver = None
        if self._timer is not None:
            self._set_timer(None)

    def _set_timer(self, due: float | None) -> None:
        if self._timer is None or self._timer.due != due:
            self.endpoint_state.scheduler.cancel(self._timer)
            self._timer = (
                None if due is None else self.endpoint_state.scheduler.call_at(due, self._tick)
            )

    def _tick(self) -> None:
        self._timer = None
        self.deliver(self.dispatcher.tick())
