"""A handshake-era session while this worker has work for it.

Other workers may be serving it too, each from a replica of its own. A replica is brought up to date
for every request, and what it changes is stored by compare-and-swap before the client hears of it.
`models/sessions.pml` shows what goes wrong when either is left out.
"""

from __future__ import annotations  # Or those of inner functions are built for each request.

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar

from ...core.connection import ConnectionState
from ...core.events import Ready
from ...core.message import Message
from ...core.replica import Replica
from ...core.snapshot import SnapshotError
from .. import rules
from .budget import Budget
from .channel import Channel, EndpointState, Tracer
from .refusal import Refusal
from .scheduler import Signal, Steps, logger

#: How long a request waits for the `notifications/initialized` that it may have overtaken.
OVERTAKING_SECONDS = 1.0
#: How long a worker has to run the callbacks of READY before another takes it for dead.
CLAIM_SECONDS = 10.0
_RETRY_SECONDS = 1.0
#: How many times a change that no request is waiting for is offered to a failing store.
_RETRIES = 60
#: A session may use this part of its worker's budget.
_SHARE_OF_BUDGET = 4

T = TypeVar("T")
#: Takes an operation of the store and its arguments.
CallStore: TypeAlias = Callable[..., Steps[Any]]


class LiveSession(Channel):
    #: The size of the subscriptions that are being asked for, and may yet be stored.
    reserved_bytes = 0
    #: The store does not have it, or no longer does.
    is_gone = False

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
        self.budget = Budget("session", state.budget.limit // _SHARE_OF_BUDGET)
        self._call_store = call_store
        self._initialized = Signal()
        self._last_store_call: Signal | None = None
        self._store_failures, self._store_failure = 0, ""
        self._loads_begun = self._newest_load = 0
        self._is_saving_later = self._awaits_client = False

    def require_known(self) -> None:
        if self.is_gone:
            raise no_such_session()

    def flush(self) -> None:
        super().flush()
        if self.dispatcher.state is ConnectionState.READY:
            self._initialized.set()
        # Our own request can outlast the exchange that it went out on, and its answer needs us.
        awaits_client = self.references > 0 and self.dispatcher.deadline is not None
        if awaits_client and not self._awaits_client:
            self.retain()
        elif self._awaits_client and not awaits_client:
            self.endpoint_state.scheduler.call_later(0, self.release)
        self._awaits_client = awaits_client

    def release(self) -> None:
        """Store any unsaved change first, and keep the reference until that is done.

        A request stores its changes before it is answered. A hook or a notification's handler has
        no answer, so its changes are stored here, when its work ends.
        """
        is_in_hooks = self.transition_handled is not None and not self.transition_handled.is_set
        if not (self._is_saving_later or is_in_hooks) and self.has_unsaved_changes:
            self._is_saving_later = True
            self.endpoint_state.scheduler.start(self._save_later())  # It releases in our place.
        else:
            super().release()

    # Keeping in step with the store.

    @property
    def has_unsaved_changes(self) -> bool:
        is_stored = self.dispatcher.stored is not None and not self.is_gone
        return is_stored and self.dispatcher.has_unsaved_changes

    @property
    def has_unsaved_data(self) -> bool:
        return not self.is_gone and self.dispatcher.has_unsaved_data

    def refresh(self) -> Steps[None]:
        """Requests that queue up share a load, provided that it began after they came."""
        loads_before = self._loads_begun

        def load() -> Steps[None]:
            if self._newest_load <= loads_before:
                self._loads_begun += 1
                self._adopt((yield from self._call_store("load", self.key)))
                self._newest_load = self._loads_begun

        return self._serialized(load())

    def refresh_soon(self) -> None:
        def steps() -> Steps[None]:
            yield from self._keep_trying(self.refresh)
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
                    return  # What has changed since is for whoever changed it to store.
                self._adopt(stored)

        return self._serialized(swap())

    def delete(self) -> Steps[str | None]:
        """Take it out of the store. Only one of those who try at once gets the last snapshot."""
        return self._serialized(self._call_store("delete", self.key))

    def forget(self) -> None:
        """The session has ended elsewhere, or never existed, so no callback runs here."""
        self.is_gone = True
        self._initialized.set()
        self.shutdown("the session has ended", drain=0)

    def catch_up(self, snapshot: str) -> None:
        events = self.dispatcher.catch_up(snapshot)
        self.deliver(event for event in events if not isinstance(event, Ready))

    def _adopt(self, snapshot: str | None) -> None:
        if snapshot is not None and not self.is_gone:
            try:
                self.catch_up(snapshot)
                return
            except SnapshotError as error:
                logger.warning("Gave up a stored session: %s", error)
        self.forget()
        if self.dispatcher.stored is not None:
            self.end_trace()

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

    def claim_ready_transition(self, name: str) -> Steps[None]:
        """Make sure that no other worker is taking the session to READY, and running callbacks.

        A client that sends `notifications/initialized` again can reach two workers at once. So a
        worker first writes its name into the stored session. The other waits for it to finish, and
        then sees a mere repeat. If it does not finish, it has died, and the other takes over.
        """
        replica = self.dispatcher
        while replica.state is ConnectionState.INITIALIZING and replica.claimant != name:
            claimant = replica.claimant
            yield from self._wait_for_claimant()
            if replica.claimant == claimant:
                yield from self._serialized(self._claim(name, claimant))

    def _claim(self, name: str, instead_of: str | None) -> Steps[None]:
        replica = self.dispatcher
        if replica.state is ConnectionState.INITIALIZING and replica.claimant == instead_of:
            claimed = replica.stored_with_claimant(name)
            self._adopt((yield from self._call_store("swap", self.key, replica.stored, claimed)))

    def _wait_for_claimant(self) -> Steps[None]:
        if self.dispatcher.claimant and self.dispatcher.state is ConnectionState.INITIALIZING:
            yield from self.endpoint_state.scheduler.wait(CLAIM_SECONDS, self._initialized)
            yield from self.refresh()


def no_such_session() -> Refusal:
    return Refusal(rules.SESSION_ENDED, "There is no such session.")
