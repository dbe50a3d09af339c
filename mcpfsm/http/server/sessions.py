"""One worker's handshake-era sessions. `session_table` has the life of each."""

import hashlib
import secrets
from collections import OrderedDict
from itertools import count
from typing import Any

from ...core.connection import ConnectionState
from ...core.message import Kind, Message
from ...core.replica import ABOUT_A_REQUEST, Replica
from ...core.vocabulary import is_id
from ...core.wire import encode_received
from .. import rules
from .channel import EndpointState
from .exchange import Exchange
from .live_session import LiveSession, no_such_session
from .refusal import Refusal
from .scheduler import Steps, Timer, logger
from .session_table import (
    DROP,
    ENDED,
    EVICT,
    FIRST_REQUEST,
    INITIALIZE,
    KEEP,
    RESUME,
    WORK_DONE,
    Input,
)
from .store import MemoryStore, Operation, StoreCall
from .tracing import Tracer

_OPEN = (ConnectionState.INITIALIZING, ConnectionState.READY)
_RETRY_WHEN_FULL_SECONDS = 30
#: How many expired sessions the host is given to close at a time.
_CLOSING_AT_ONCE = 256
#: How many copies are kept with no work. Any other idle session is only its snapshot in the store.
KEPT_IDLE = 256
#: A note to other workers begins with one of these: a client's message, or "I have the stream".
_MESSAGE, _STREAM = b"m", b"s"


class Sessions:
    """`worker_name` is this worker's name in a shared store. With none, the store is in memory."""

    def __init__(
        self, state: EndpointState, idle_timeout: float, capacity: int, worker_name: str | None
    ) -> None:
        self._state, self._scheduler = state, state.scheduler
        self.live: dict[str, LiveSession] = {}
        #: The one that has been idle longest comes first.
        self._idle: OrderedDict[str, LiveSession] = OrderedDict()
        #: For the host to make on the shared store.
        self.calls: list[StoreCall] = []
        self.is_shared = worker_name is not None
        self.name = worker_name or secrets.token_hex(4)
        self._memory = MemoryStore(idle_timeout, capacity, state.scheduler.clock)
        # A client's answer finds its worker and its request by id, so no two may be the same.
        self._ids = map(f"{self.name}-{{}}".format, count(1))
        self._trace_numbers = count(1)
        #: Sessions that have ended, and that the host is still closing.
        self.closing: dict[LiveSession, None] = {}
        self._expiry: Timer | None = None

    # Opening and finding.

    def begin(self, principal: str | None) -> tuple[str, LiveSession]:
        """A new id, and a retained session for it, which is in no store until `add_to_store`."""
        session_id = secrets.token_urlsafe(24)
        session = self._retain(session_id, principal, INITIALIZE)
        if session.tracer and not self.is_shared:
            session.tracer.open()
        return session_id, session

    def add_to_store(self, session: LiveSession) -> Steps[None]:
        session.dispatcher.told_until = self._state.changes.position
        snapshot = session.dispatcher.unsaved()
        assert snapshot is not None
        self._expire()
        if not (yield from self._call_store("create", session.key, snapshot)):
            cause = "This server has as many sessions as it allows."
            raise Refusal(rules.SESSION_LIMIT, cause, retry_after=_RETRY_WHEN_FULL_SECONDS)
        session.adopt(snapshot)

    def find(self, session_id: str, principal: str | None) -> Steps[LiveSession]:
        """The session, up to date and retained until its `release`."""
        # It is live before it is loaded, so that no note about it can fall in between.
        session = self._retain(session_id, principal, FIRST_REQUEST)
        try:
            yield from session.refresh()
            session.require_known()
        except Exception:
            session.release()
            raise
        return session

    def _retain(self, session_id: str, principal: str | None, cause: Input) -> LiveSession:
        # The key is a hash of the principal and the id. So another principal finds nothing with
        # this id, and whoever reads the store or a trace cannot get the id from it. Changing the
        # formula would lose every stored session.
        named = ascii((principal, session_id.encode("latin-1", "replace")))
        key = hashlib.sha256(named.encode()).hexdigest()[:32]
        session = self.live.get(key)
        if session is None:
            session = self._idle.pop(key, None) or self._new_session(key, principal)
            self.live[key] = session
            if session.move(cause) is RESUME:
                session.resume()
        session.retain()
        return session

    def _new_session(self, key: str, principal: str | None) -> LiveSession:
        state = self._state
        replica = Replica(
            state.config,
            clock=self._scheduler.clock,
            ids=self._ids,
            principal=principal,
            session_id=key,
        )
        replica.worker = self.name if self.is_shared else None
        return LiveSession(state, replica, self._tracer_for(key), self._on_unused, self._call_store)

    def _tracer_for(self, key: str) -> Tracer | None:
        if self._state.tracer_for is None:
            return None
        # With other workers about, we see pieces of a session, each of which begins midway.
        number = f"-{next(self._trace_numbers)}" if self.is_shared else ""
        return self._state.tracer_for(f"session-{key[:12]}{number}")

    def _on_unused(self, session: LiveSession) -> None:
        """A session has no work left on this worker, so its idle time begins."""
        effect = session.move(WORK_DONE)
        if effect is None:
            return
        session.pause()
        if self.live.get(session.key) is session:
            del self.live[session.key]
            if self.is_shared:
                self.calls.append(StoreCall("release", (session.key,)))
            else:
                self._memory.release(session.key)
        if effect is KEEP:
            self._idle[session.key] = session
            if not session.is_fit_to_keep:
                self._evict(session.key)
            elif len(self._idle) > KEPT_IDLE:
                self._evict(next(iter(self._idle)))
        self._on_closed(session)

    def _evict(self, key: str) -> None:
        if (session := self._idle.get(key)) and session.move(EVICT) is DROP:
            del self._idle[key]

    def _call_store(self, operation: Operation, *arguments: Any) -> Steps[Any]:
        if not self.is_shared:
            return getattr(self._memory, operation)(*arguments)
        call = StoreCall(operation, arguments)
        self.calls.append(call)
        yield call.done
        if call.failure is not None:
            raise Refusal(rules.STORE, call.failure.removesuffix(f" {rules.STORE.fix}"))
        return call.result

    # Notes between workers.

    def forward(self, session: LiveSession, message: Message, body: bytes) -> Steps[bool]:
        """Pass on what is about another worker's request. Returns whether nothing is left."""
        if not self.is_shared:
            return False
        parts = [(message, body)]
        if message.members and len(message.members) <= self._state.config.limits.in_flight:
            parts = [(session.dispatcher.parse(each), each) for each in message.members]
        for part, form in parts:
            if _is_for_another_worker(part):
                note = _MESSAGE + (form if part is message else encode_received(form))
                yield from self._call_store("send", session.key, note, _worker_named_by(part))
        return _is_for_another_worker(message)

    def open_stream(self, session: LiveSession, exchange: Exchange) -> Steps[None]:
        """A message goes on one stream only, so a new stream replaces the old, on any worker."""
        if self.is_shared:
            yield from self._call_store("send", session.key, _STREAM, None)
        session.begin_stream(exchange)

    def receive_note(self, key: str, note: bytes) -> None:
        session, tag, body = self.live.get(key), note[:1], note[1:]
        if session is not None and tag == _STREAM:
            session.end_stream()
        elif session is not None and tag == _MESSAGE:
            message = session.dispatcher.parse(body)
            if message.kind in ABOUT_A_REQUEST and not _is_for_another_worker(message):
                session.receive(message, body, None)

    def on_changed(self, key: str) -> None:
        if session := self.live.get(key):
            session.refresh_soon()

    # Ending. Whoever takes the last snapshot out of the store ends the session, so it ends once.

    def delete(self, session: LiveSession, exchange: Exchange) -> Steps[None]:
        snapshot = yield from session.delete()
        if snapshot is None:
            session.forget()
            raise no_such_session()
        ended = self.end(session.key, snapshot, "the client ended the session", exchange)
        if ended is not None and ended.transition_handled is not None:
            yield ended.transition_handled

    def revoke(self, key: str, reason: str) -> Steps[None]:
        """End a session from our side, even an idle one. Its client's next request gets 404."""
        if session := self.live.get(key):
            session.retain()
        try:
            snapshot = yield from session.delete() if session else self._call_store("delete", key)
            if snapshot is not None:
                self.end(key, snapshot, reason)
        except Refusal as refusal:
            logger.warning("Could not end the session %s: %s", key, refusal.cause)
        if session:
            session.release()

    def end(
        self, key: str, snapshot: str, reason: str, exchange: Exchange | None = None
    ) -> LiveSession | None:
        """End a session that the store has given up, in its live copy if that is still open."""
        self._evict(key)
        session = self.live.get(key)
        if session is None or session.state is ENDED or session.dispatcher.state not in _OPEN:
            if session is not None:
                session.forget()
            if not (self._state.is_closing_observed() or self._state.tracer_for):
                return None
            session = self._new_session(key, None)  # The snapshot names its principal.
        session.retain()
        self.closing[session] = None
        session.close(snapshot, reason, exchange)
        if session.transition_handled is not None:
            # Other work, such as a task, may retain it for much longer than its closing takes.
            session.transition_handled.listeners.append(lambda: self._on_closed(session))
        session.release()
        return session

    def _on_closed(self, session: LiveSession) -> None:
        self.closing.pop(session, None)
        self._set_expiry_timer()

    def expire_all(self) -> None:
        """Sessions in memory end with their worker."""
        self._memory.expire_all()
        self._expire()

    @property
    def count_in_memory(self) -> int:
        return len(self._memory)

    def _expire(self) -> None:
        reason = "the server stopped" if self._state.is_draining else "the session expired"
        while len(self.closing) < _CLOSING_AT_ONCE and (expired := self._memory.take_expired()):
            self.end(*expired, reason)
        self._set_expiry_timer()

    def _set_expiry_timer(self) -> None:
        """A timer that goes off early only sets the next, so requests need not move it."""
        due, timer = self._memory.next_expiry, self._expiry
        if due is None or len(self.closing) >= _CLOSING_AT_ONCE:
            return
        if timer is None or timer.action is None or due < timer.due:
            self._scheduler.cancel(timer)
            self._expiry = self._scheduler.call_at(due, self._expire)


def _is_for_another_worker(message: Message) -> bool:
    """Whether `message` answers, cancels or reports on a request that is not in flight here."""
    return message.kind in ABOUT_A_REQUEST and message.request is None


def _worker_named_by(message: Message) -> str | None:
    """Our own requests' ids begin with their worker's name. A cancel names one of the client's."""
    is_ours = message.kind is not Kind.CANCEL and is_id(message.reference)
    return str(message.reference).partition("-")[0][:64] if is_ours else None
