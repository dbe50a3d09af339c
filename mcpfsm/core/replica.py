"""One worker's copy of a session that outlives it, and that other workers may serve too.

A replica remembers the snapshot that it last saw in the store. What differs from that here is this
worker's change, and what differs from it in a newer snapshot is another's. Both are kept: each
subscription, the log level and each top-level key of `session.data` is merged on its own.

Where both have changed one key of the data, even to equal values, no merge can keep both: two
increments of a counter look just so. The stored value stands, since a client may have been told of
it. This worker's is undone, and `on_data_lost` is called, so that no client is told of that one.
"""

import json
from collections.abc import Callable
from typing import NamedTuple

from attrs import evolve

from . import elicitations, snapshot
from .connection import Connection, ConnectionState
from .events import Event
from .ledger import Endings
from .machine import logger
from .message import Kind, Message
from .rules.handshake import send_initialized
from .server import ServerDispatcher
from .session_data import NOT_JSON, KeptData, as_texts, undo_what_is_not_json, updated
from .vocabulary import CLIENT, Json, Side
from .wire import encode_received

_INITIALIZED = {"jsonrpc": "2.0", "method": "notifications/initialized"}
#: The kinds of message that belong to a request in flight, and start no work of their own.
ABOUT_A_REQUEST = (Kind.RESPONSE, Kind.CANCEL, Kind.PROGRESS)
#: The member of a stored snapshot that names the worker whose turn it is to change the session.
_CLAIMANT = "claimant"
#: The member that names the worker which changed the data. Without it, a worker could take
#: another's equal change for its own.
_WRITER = "writer"
_TOLD_UNTIL = "toldUntil"
_CONFLICT = "Another worker changed session.data at the same time, and its change was kept instead."


class _Shared(NamedTuple):
    """The parts of a session that can change once it has been stored."""

    state: ConnectionState
    log_level: str | None
    subscriptions: frozenset[str]
    elicitations: tuple[str, ...]
    #: Each value as JSON text, so that it can be compared, and no handler can alter it.
    data: dict[str, str]
    told_until: int = 0


class Replica(ServerDispatcher):
    """Starts blank, and follows a stored snapshot by `catch_up`.

    Give it `ids` that no other replica uses, since the stored snapshot does not count them.
    """

    #: The snapshot that this replica last saw in the store.
    stored: str | None = None
    claimant: str | None = None
    #: The position in the log of changes up to which the client has been told. It only grows.
    told_until = 0
    #: This worker's name, if it shares the store.
    worker: str | None = None
    #: How many requests need this worker to stay the `claimant`.
    claims = 0
    #: How many requests wait for what their guards wrote to be stored. A guard may have read any
    #: key, so meanwhile any change of another worker's is a conflict.
    guards_waiting = 0
    #: Called with the cause when a change of this worker's to `session.data` is undone.
    on_data_lost: Callable[[str], None] | None = None
    #: The last result of `unsaved`, which the store may have taken although no reply said so.
    _offered: str | None = None
    _base = _Shared(ConnectionState.DISCONNECTED, None, frozenset(), (), {})
    #: Where the session stood when this worker, and not the session, began to shut down.
    _left_in: ConnectionState | None = None
    #: The session itself is ending, and not only this worker's copy of it.
    _is_ending = False

    def catch_up(self, text: str) -> list[Event]:
        """Take in what others have changed since `stored`, and keep what changed here."""
        if text == self.stored:
            return []
        if text == self._offered:
            self.mark_stored(text)
            return []
        is_blank, base, loaded = self.stored is None, self._base, snapshot.load(text, self._conn)
        self._note_stored(text, loaded)
        if is_blank:
            self._take_up(loaded.conn, KeptData(loaded.data))
            self._session._principal = self._session.principal or loaded.principal
            self._left_in = None
            return []
        conn, theirs = self._conn, self._base
        conn.subscriptions -= base.subscriptions - theirs.subscriptions
        conn.subscriptions |= theirs.subscriptions - base.subscriptions
        asked_here = [each for each in conn.elicitations if each not in base.elicitations]
        conn.elicitations = elicitations.joined(theirs.elicitations, asked_here)
        if theirs.log_level != base.log_level:
            conn.log_level = theirs.log_level
        self._merge_data(base.data, theirs.data)
        if theirs.state is ConnectionState.READY:
            if conn.state is ConnectionState.INITIALIZING:
                self._receive(self.parse(_INITIALIZED))
                # The worker that received it has run that transition's callbacks.
                self._forget_callbacks_of(Kind.INITIALIZED)
                return self._take_events()
            self._left_in = self._left_in and theirs.state
        return []

    def mark_stored(self, text: str) -> None:
        """The store has taken `text`, from `unsaved`. What has changed since then stays unsaved."""
        self._note_stored(text, snapshot.load(text, self._conn))

    def end(self, reason: str, drain: float | None = 0) -> list[Event]:
        """End the session itself, with its callbacks. `shutdown` ends only this worker's copy."""
        self._is_ending = True
        return self.shutdown(reason, drain=drain)

    def pause(self) -> None:
        """With no work left: let go of all that a snapshot lacks, and refuse writes to the data."""
        conn = self._conn
        if self._session._data:
            self.undo_what_is_not_json()
        self._session._stop_keeping_data()
        for ledger in conn.ledgers.values():
            ledger.ended = Endings(conn.remembered_ids, complete=False)
            ledger.spent_tokens = Endings(conn.remembered_ids, complete=False)
        conn.opening = conn.early_request = conn.tasks = None
        conn.sent_unparsable = conn.answered_exchanges = ()
        conn.last_notification.clear()

    def resume(self) -> None:
        """The data is read anew from the snapshot, since `pause` has closed it to changes."""
        data = self._session._data = KeptData()
        for key, text in self._base.data.items():
            data[key] = json.loads(text)

    @property
    def has_unsaved_changes(self) -> bool:
        conn, base = self._conn, self._base
        return (
            (self._left_in or conn.state) is not base.state
            or conn.log_level != base.log_level
            or conn.subscriptions != base.subscriptions
            or self._next_claimant != self.claimant
            or self.told_until != base.told_until
            or self.has_unsaved_elicitations
            or self.has_unsaved_data
        )

    @property
    def has_unsaved_elicitations(self) -> bool:
        return self._conn.elicitations != self._base.elicitations

    @property
    def has_unsaved_data(self) -> bool:
        stored = self._base.data
        return bool(stored or self._session._data) and self._storable_data(stored) != stored

    def unsaved(self) -> str | None:
        """The snapshot to store in place of `stored`, if anything has changed."""
        if not self.has_unsaved_changes:
            return None
        conn = evolve(self._conn, state=self._left_in) if self._left_in else self._conn
        texts = self._storable_data(self._base.data)
        data = {key: json.loads(text) for key, text in texts.items()}
        writer = self.worker if texts != self._base.data else None
        marks: Json = {_CLAIMANT: self._next_claimant, _WRITER: writer}
        marks[_TOLD_UNTIL] = self.told_until or None
        self._offered = snapshot.dump(conn, data, principal=self._session.principal, marks=marks)
        return self._offered

    def stored_with_claim(self) -> str:
        """`stored`, with this worker as its `claimant`."""
        return encode_received(json.loads(self.stored or "{}") | {_CLAIMANT: self.worker}).decode()

    def undo_what_is_not_json(self) -> None:
        if undo_what_is_not_json(self._session._data, self._base.data) and self.on_data_lost:
            self.on_data_lost(NOT_JSON)

    def client_bytes(self) -> int:
        """How much of the snapshot is the client's doing."""
        return len(encode_received([self._conn.offer, *self._conn.subscriptions]))

    @property
    def is_listening(self) -> bool:
        return bool(self._conn.ledgers[CLIENT].listens)

    @property
    def subscribed_uris(self) -> list[str]:
        return sorted(self._conn.subscriptions)

    def is_early(self, message: Message) -> bool:
        """Whether `message` would be refused only for want of `notifications/initialized`."""
        if self._conn.state is not ConnectionState.INITIALIZING or self.config.tolerant:
            return False
        members = message.members or ()
        if len(members) > self.config.limits.in_flight:
            return False
        return any(
            each.kind is Kind.REQUEST and send_initialized.guard(self._conn, each)
            for each in (message, *map(self.parse, members))
        )

    @property
    def _next_claimant(self) -> str | None:
        return None if self.claimant == self.worker and not self.claims else self.claimant

    def _note_stored(self, text: str, loaded: snapshot.Snapshot) -> None:
        conn: Connection = loaded.conn
        data = as_texts(loaded.data)[0]
        self.stored, self._offered, self.claimant = text, None, loaded.marks.get(_CLAIMANT)
        subscriptions = frozenset(conn.subscriptions)
        mark = loaded.marks.get(_TOLD_UNTIL)
        told_until = mark if type(mark) is int else 0
        self.told_until = max(self.told_until, told_until)
        self._base = _Shared(
            conn.state, conn.log_level, subscriptions, conn.elicitations, data, told_until
        )

    def _storable_data(self, base: dict[str, str]) -> dict[str, str]:
        """A key whose value is not JSON keeps what it had in `base`, and the others are stored."""
        texts, faults = as_texts(self._session._data)
        return texts | {key: base[key] for key in faults if key in base} if faults else texts

    def _merge_data(self, base: dict[str, str], theirs: dict[str, str]) -> None:
        if theirs == base:
            return
        data, ours, lost = self._session._data, self._storable_data(base), []
        for key in base | theirs | ours:
            if self.guards_waiting or theirs.get(key) != base.get(key):
                if ours.get(key) != base.get(key):
                    lost.append(key)
                if key in theirs:
                    data[key] = updated(data.get(key), json.loads(theirs[key]))
                else:
                    data.pop(key, None)
        if lost:
            logger.warning("Undid a change to session.data%r. %s", lost, _CONFLICT)
            if self.on_data_lost is not None:
                self.on_data_lost(_CONFLICT)

    def _begin_shutdown(self, sender: Side, kind: Kind, reason: str, drain: float | None) -> None:
        self._left_in = self._left_in or self._conn.state
        super()._begin_shutdown(sender, kind, reason, drain)

    def _run_callbacks(self) -> None:
        if self._session._due and not self._is_ending:
            self._forget_callbacks_of(Kind.STOP, Kind.EOF, Kind.DRAINED)
        super()._run_callbacks()

    def _forget_callbacks_of(self, *kinds: Kind) -> None:
        due = self._session._due
        due[:] = [event for event in due if event.args[0].kind not in kinds]  # type: ignore[index]
