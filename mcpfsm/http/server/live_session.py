"""A handshake-era session while this worker has work for it.

Other workers may be serving it too, each from a replica of its own. A replica is brought up to date
for every request, and what it changes is stored by compare-and-swap before the client hears of it.
`models/sessions.pml` shows what goes wrong when either is left out.

That alone loses nothing that a client was told of, but of two requests that change one key of
`session.data` at once, one has to fail: its handler cannot be run again. So workers take turns. A
worker first writes its name into the stored session, as its claimant, and the others wait until the
name is gone. A claim lasts for a request's guards and the first moments of its handler, so no call
waits for a slow one. It is a courtesy and no lock: one that lasts too long is taken over, and what
is safe is still decided by the compare-and-swap.

The same claim makes sure that only one worker runs the callbacks of READY, when a client that sends
`notifications/initialized` again reaches two at once.
"""

from __future__ import annotations  # Inner functions then cost no annotations per request.

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar

from ...core.connection import ConnectionState
from ...core.events import Notification, Ready, Request
from ...core.message import Message
from ...core.replica import Replica
from ...core.snapshot import SnapshotError
from ...core.vocabulary import INTERNAL_ERROR
from .. import rules
from .budget import MemoryBudget
from .channel import EndpointState
from .data_losses import DataLosses, DataUse
from .exchange import Exchange
from .refusal import Refusal
from .scheduler import Signal, Steps, Timer, logger
from .session_table import (
    ACTIVE,
    CATCH_UP,
    DELETED_OR_EXPIRED,
    FOUND,
    MISSING,
    REPLY_404,
    RUN_ON_CLOSE,
    SERVE,
    SESSION,
    STOP_WORK,
    Effect,
    Input,
)
from .streaming_channel import StreamingChannel
from .tracing import Tracer

#: How long a request waits for the `notifications/initialized` that it may have overtaken.
OVERTAKING_SECONDS = 1.0
#: How long a worker has to run the callbacks of READY before another takes it for dead.
CLAIM_SECONDS = 10.0
#: How long a worker may keep a claim on `session.data` before another takes it over.
DATA_CLAIM_SECONDS = 2.0
#: How long a handler that has not answered keeps its worker's claim.
_TURN_SECONDS = 0.05
_RETRY_SECONDS = 1.0
#: How many times a change that no request is waiting for is offered to a failing store.
_RETRIES = 60
#: A session may use this part of its worker's budget.
_SHARE_OF_BUDGET = 4
#: The copy of a larger snapshot is not kept while idle, since nothing bounds `session.data`.
_KEPT_SNAPSHOT_CHARACTERS = 32 * 1024

_READY = ConnectionState.READY  # Before Python 3.12, looking that up costs as much as a call.

T = TypeVar("T")
#: Takes an operation of the store and its arguments.
CallStore: TypeAlias = Callable[..., Steps[Any]]


class LiveSession(StreamingChannel):
    #: The size of the subscriptions that are being asked for, and may yet be stored.
    reserved_bytes = 0
    state = SESSION.first

    def __init__(
        self,
        state: EndpointState,
        replica: Replica,
        tracer: Tracer | None,
        on_unused: Callable[[Any], None],
        call_store: CallStore,
    ) -> None:
        super().__init__(state, replica, tracer, on_unused)
        self.key = replica.session.id
        self.budget = MemoryBudget("session", state.budget.limit // _SHARE_OF_BUDGET)
        self._call_store = call_store
        self.losses = losses = DataLosses(state.note_data_use)
        replica.session._on_data_use, replica.on_data_lost = losses.note_use, losses.add
        self._initialized, self._adopted = Signal(), Signal()
        self._last_store_call: Signal | None = None
        self._store_failures, self._store_failure = 0, ""
        self._loads_begun = self._newest_load = 0
        self._is_saving_later = self._has_failed_to_save = self._awaits_client = False

    def move(self, given: Input) -> Effect | None:
        effect, self.state = SESSION.step(self.state, given)
        return effect

    def require_known(self) -> None:
        if self.move(SERVE) is REPLY_404:
            raise no_such_session()

    def flush(self) -> None:
        super().flush()
        if self.dispatcher.state is _READY:
            self._initialized.set()
        # A question can outlast its exchange, and keeps the session live meanwhile.
        awaits_client = self.references > 0 and self.dispatcher.deadline is not None
        if awaits_client and not self._awaits_client:
            self.retain()
        elif self._awaits_client and not awaits_client:
            self.endpoint_state.scheduler.call_later(0, self.release)
        self._awaits_client = awaits_client
        # Another worker may have the stream on which an elicitation is reported as complete. So
        # its id is stored before the call ends, by the release.
        if self.dispatcher.has_unsaved_elicitations and self.references:
            self.retain()
            self.release()

    def release(self) -> None:
        """Store any unsaved change first, and keep the reference until that is done.

        A request stores its changes before it is answered. A hook or a notification's handler has
        no answer, so its changes are stored here, when its work ends.
        """
        is_in_hooks = self.transition_handled is not None and not self.transition_handled.is_set
        if not (self._is_saving_later or is_in_hooks) and self.has_unsaved_changes:
            self._is_saving_later = True
            self.endpoint_state.scheduler.start(self._save_later())  # It calls `release` again.
        else:
            super().release()

    # Between requests.

    @property
    def is_fit_to_keep(self) -> bool:
        """Whether this copy is what its snapshot would give, and is likely to be used again.

        Sessions that are opened and abandoned must not push out those that are in use.
        """
        replica = self.dispatcher
        return (
            self.has_delivered_request
            and replica.state is _READY
            and not (self._has_failed_to_save or self.tracer)
            and len(replica.stored or "") <= _KEPT_SNAPSHOT_CHARACTERS
        )

    def pause(self) -> None:
        """Refuse writes to `session.data` while idle, since nothing would store them."""
        self.dispatcher.pause()
        self.discard()

    def resume(self) -> None:
        self.dispatcher.resume()
        self.losses.has_unknown_user = False
        self.dispatcher.session._on_data_use = self.losses.note_use

    # Keeping in step with the store.

    @property
    def has_unsaved_changes(self) -> bool:
        return self.state is ACTIVE and self.dispatcher.has_unsaved_changes

    @property
    def has_unsaved_data(self) -> bool:
        return self.state is ACTIVE and self.dispatcher.has_unsaved_data

    def refresh(self) -> Steps[None]:
        """Requests that queue up share a load, provided that it began after they came."""
        loads_before = self._loads_begun

        def load() -> Steps[None]:
            if self._newest_load <= loads_before:
                self._loads_begun += 1
                self.adopt((yield from self._call_store("load", self.key)))
                self._newest_load = self._loads_begun

        return self._serialized(load())

    def refresh_soon(self) -> None:
        """Take in a change that another worker has stored."""
        refreshed = self._refreshed = Signal()

        def steps() -> Steps[None]:
            if not (yield from self._keep_trying(self.refresh)):
                self.end_stream_with_loss()
            refreshed.set()
            self.release()

        self.retain()
        self.endpoint_state.scheduler.start(steps())

    def save(self) -> Steps[None]:
        """Store what has changed, on top of whatever other workers have stored meanwhile."""

        def swap() -> Steps[None]:
            replica = self.dispatcher
            while self.has_unsaved_changes and (snapshot := replica.unsaved()):
                stored = yield from self._call_store("swap", self.key, replica.stored, snapshot)
                if stored == snapshot:
                    replica.mark_stored(snapshot)
                    return  # A later change is stored by the request that made it.
                self.adopt(stored)

        return self._serialized(swap())

    def delete(self) -> Steps[str | None]:
        """Take the session out of the store. Only one worker gets its last snapshot."""
        return self._serialized(self._call_store("delete", self.key))

    def forget(self) -> None:
        """The session has ended elsewhere, or never existed."""
        if self.move(MISSING) is STOP_WORK:
            self._stop_work()

    def close(self, snapshot: str, reason: str, exchange: Exchange | None) -> None:
        """End the session here, with its callbacks. `snapshot` is the store's last."""
        if self.move(DELETED_OR_EXPIRED) is RUN_ON_CLOSE:
            if self._catch_up(snapshot):
                self.end(reason, exchange)
            self._stop_work()
            self.end_trace()

    def adopt(self, snapshot: str | None) -> None:
        """Take the store's word on what the session is now."""
        if snapshot is None or (self.move(FOUND) is CATCH_UP and not self._catch_up(snapshot)):
            self.forget()
            if self.dispatcher.stored is not None:
                self.end_trace()

    def _catch_up(self, snapshot: str) -> bool:
        """Returns whether `snapshot` can be read."""
        if snapshot == self.dispatcher.stored:
            return True
        try:
            events = self.dispatcher.catch_up(snapshot)
        except SnapshotError as error:
            logger.warning("Gave up a stored session: %s", error)
            return False
        self.deliver(event for event in events if not isinstance(event, Ready))
        adopted, self._adopted = self._adopted, Signal()
        adopted.set()
        return True

    def _stop_work(self) -> None:
        self._initialized.set()
        self._adopted.set()
        self.shutdown("the session has ended", drain=0)

    def _serialized(self, steps: Steps[T]) -> Steps[T]:
        """One store call at a time, or an old snapshot could be taken in after a newer one."""
        previous, failures = self._last_store_call, self._store_failures
        self._last_store_call = done = Signal()
        try:
            if previous is not None and not previous.is_set:
                yield previous
                # The store has failed a call ahead of this one. Fail too, or the last in the queue
                # would wait for the timeouts of all the others, one after another.
                if self._store_failures > failures:
                    raise Refusal(rules.STORE, self._store_failure)
            return (yield from steps)
        except Refusal as refusal:
            self._store_failures, self._store_failure = self._store_failures + 1, refusal.cause
            raise
        finally:
            done.set()

    def _save_later(self) -> Steps[None]:
        is_saved = yield from self._keep_trying(self.save)
        self._is_saving_later = False
        if is_saved:
            self.release()
        else:
            logger.warning("A change to the session %s could not be stored.", self.key)
            self._has_failed_to_save = True
            super().release()

    def _keep_trying(self, attempt: Callable[[], Steps[None]]) -> Steps[bool]:
        for _ in range(_RETRIES):
            with suppress(Refusal):
                yield from attempt()
                return True
            if self.endpoint_state.is_draining:
                break
            yield from self.endpoint_state.scheduler.wait(_RETRY_SECONDS)
        return False

    # The end of the handshake.

    def wait_for_initialized(self, message: Message) -> Steps[None]:
        """If `message` overtook `notifications/initialized`, give that a moment to arrive."""
        if self.dispatcher.is_early(message):
            yield from self.endpoint_state.scheduler.wait(OVERTAKING_SECONDS, self._initialized)
            yield from self.refresh()
            yield from self._wait_for_claimant()

    def _wait_for_claimant(self) -> Steps[None]:
        if self.dispatcher.claimant and self.dispatcher.state is ConnectionState.INITIALIZING:
            yield from self.endpoint_state.scheduler.wait(CLAIM_SECONDS, self._initialized)
            yield from self.refresh()

    # Taking turns.

    def claim(self) -> Steps[Claim]:
        """Wait for this worker's turn. A claimant that takes too long is taken for dead."""
        replica, scheduler = self.dispatcher, self.endpoint_state.scheduler
        patience = DATA_CLAIM_SECONDS if self._initialized.is_set else CLAIM_SECONDS
        awaited, give_up = None, 0.0
        while True:
            self.require_known()
            is_others = replica.claimant not in (None, replica.worker)
            if is_others and replica.claimant != awaited:
                awaited, give_up = replica.claimant, scheduler.clock() + patience
            if is_others and (left := give_up - scheduler.clock()) > 0:
                yield from scheduler.wait(left, self._adopted)
            elif claim := (yield from self._serialized(self._try_to_claim(replica.claimant))):
                return claim

    def _try_to_claim(self, instead_of: str | None) -> Steps[Claim | None]:
        replica = self.dispatcher
        if replica.claimant != replica.worker and replica.claimant in (None, instead_of):
            claimed = replica.stored_with_claim()
            self.adopt((yield from self._call_store("swap", self.key, replica.stored, claimed)))
        is_ours = replica.claimant == replica.worker and self.state is ACTIVE
        return Claim(self) if is_ours else None

    # `session.data`.

    def receive_request(self, message: Message, exchange: Exchange, use: DataUse) -> Steps[None]:
        """As `receive`, but what guards have written is stored before any handler starts."""
        replica = self.dispatcher
        events = self._events_of(message, exchange.take_body(), exchange)
        if not (replica.worker and use.has_begun and self.has_unsaved_data):
            self.deliver(events, exchange)
            return
        work = [event for event in events if isinstance(event, Request | Notification)]
        self.deliver((e for e in events if not isinstance(e, Request | Notification)), exchange)
        if not work:
            return
        replica.guards_waiting += 1
        try:
            yield from self.save()
            self.require_known()
            if use.loss:
                raise Refusal(rules.DATA_CONFLICT, use.loss)
        except Refusal as refusal:
            for event in work:
                if isinstance(event, Request):
                    replica.fail(event, INTERNAL_ERROR, refusal.cause)
            self.flush()
            raise
        finally:
            replica.guards_waiting -= 1
        self.deliver(work, exchange)

    def store_data(self, use: DataUse) -> Steps[None]:
        """After a handler has run: store its changes, or refuse to let its result go out."""
        if not use.has_begun and not self.has_unsaved_data:
            return
        if use.has_begun:
            self.dispatcher.undo_what_is_not_json()
        try:
            if self.has_unsaved_data:
                yield from self.save()
        except Refusal as refusal:
            cause = (
                f"The request was served, but what it changed is not stored yet. {refusal.cause}"
            )
            raise Refusal(rules.UNSAVED, cause) from None
        if use.loss:
            raise Refusal(rules.UNSAVED, f"The request was served. {use.loss}")


class Claim:
    """One request's share in its worker's turn. The turn ends once every share is given back."""

    def __init__(self, session: LiveSession) -> None:
        self._session: LiveSession | None = session
        self._scheduler = session.endpoint_state.scheduler
        self._timer: Timer | None = None
        session.retain()
        session.dispatcher.claims += 1

    def give_back(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            self._scheduler.cancel(self._timer)
            session.dispatcher.claims -= 1
            session.release()  # The release stores the end of the turn, and the turn's changes.

    def give_back_soon(self, answered: Signal) -> None:
        """Keep the claim for the first moments of a handler that is about to start."""
        if answered.is_set:
            self.give_back()
        else:
            self._timer = self._scheduler.call_later(_TURN_SECONDS, self.give_back)
            answered.listeners.append(self.give_back)


def no_such_session() -> Refusal:
    return Refusal(rules.SESSION_ENDED, "There is no such session.")
