"""One worker's copy of a session that outlives it, and that other workers may serve too."""

import json
from typing import Any

from attrs import evolve

from . import snapshot
from .connection import ConnectionState
from .events import Event
from .machine import logger
from .message import Kind
from .rules.handshake import send_initialized
from .server import ServerDispatcher
from .vocabulary import Json, Side
from .wire import encode_received

_INITIALIZED = {"jsonrpc": "2.0", "method": "notifications/initialized"}
#: The kinds of message that belong to a request in flight, and start no work of their own.
ABOUT_A_REQUEST = (Kind.RESPONSE, Kind.CANCEL, Kind.PROGRESS)
_CHANGE_THE_SNAPSHOT = (
    "notifications/initialized",
    "logging/setLevel",
    "resources/subscribe",
    "resources/unsubscribe",
)


class Replica(ServerDispatcher):
    """Starts blank, and follows a stored snapshot by `catch_up`.

    Give it `ids` that no other replica uses, since the stored snapshot does not count them.
    """

    #: The snapshot that it last saw in the store.
    stored: str | None = None
    #: Where the session stood when this worker, and not the session, began to shut down.
    _left_in: ConnectionState | None = None
    #: The session itself is ending, and not only this worker's copy of it.
    _is_ending = False

    def catch_up(self, text: str) -> list[Event]:
        """Take in what others have changed since `stored`, and keep what changed here."""
        if text == self.stored:
            return []
        theirs = snapshot.load(text, self._conn)
        if self.stored is None:
            self._take_up(theirs.conn, theirs.data)
            self.stored, self._left_in = text, None
            return []
        ours, base = self._conn, snapshot.load(self.stored, self._conn)
        self.stored = text
        ours.subscriptions -= base.conn.subscriptions - theirs.conn.subscriptions
        ours.subscriptions |= theirs.conn.subscriptions - base.conn.subscriptions
        if theirs.conn.log_level != base.conn.log_level:
            ours.log_level = theirs.conn.log_level
        _merge(self.session.data, base.data, theirs.data)
        if theirs.conn.state is ConnectionState.READY:
            if ours.state is ConnectionState.INITIALIZING:
                self._receive(self.parse(_INITIALIZED))
                # The worker that received it has run that transition's callbacks.
                self._forget_callbacks_of(Kind.INITIALIZED)
                return self._take_events()
            self._left_in = self._left_in and theirs.conn.state
        return []

    def end(self, reason: str) -> list[Event]:
        """End the session itself, at once. `shutdown` ends only this worker's copy."""
        self._is_ending = True
        return self.shutdown(reason, drain=0)

    @property
    def has_unsaved_changes(self) -> bool:
        return self.unsaved() is not None

    def unsaved(self) -> str | None:
        """The snapshot to store in place of `stored`, if it differs."""
        conn = evolve(self._conn, state=self._left_in) if self._left_in else self._conn
        try:
            text = snapshot.dump(conn, self.session.data)
        except (TypeError, ValueError):
            logger.exception("session.data is not JSON, so its changes were not stored.")
            text = snapshot.dump(conn, json.loads(self.stored or "{}").get("data", {}))
        return None if text == self.stored else text

    def client_bytes(self) -> int:
        """How much of the snapshot is the client's doing."""
        return len(encode_received([self._conn.offer, *self._conn.subscriptions]))

    def is_early(self, value: Any) -> bool:
        """Whether `value` would be refused only for want of `notifications/initialized`."""
        if self._conn.state is not ConnectionState.INITIALIZING or self.config.tolerant:
            return False
        return any(
            message.kind is Kind.REQUEST and send_initialized.guard(self._conn, message)
            for message in map(self.parse, members_of(value))
        )

    def is_stray(self, value: Any) -> bool:
        """Whether `value` answers, cancels or reports on a request that is not in flight here."""
        message = self.parse(value)
        return message.kind in ABOUT_A_REQUEST and message.request is None

    def _begin_shutdown(self, sender: Side, kind: Kind, reason: str, drain: float | None) -> None:
        self._left_in = self._left_in or self._conn.state
        super()._begin_shutdown(sender, kind, reason, drain)

    def _run_callbacks(self) -> None:
        if not self._is_ending:
            self._forget_callbacks_of(Kind.STOP, Kind.EOF, Kind.DRAINED)
        super()._run_callbacks()

    def _forget_callbacks_of(self, *kinds: Kind) -> None:
        due = self._session._due
        due[:] = [event for event in due if event.args[0].kind not in kinds]  # type: ignore[index]


def _merge(ours: Json, base: Json, theirs: Json) -> None:
    """Take the keys that they changed and we did not. Where both did, we are the later writer."""
    absent = object()
    for key in base.keys() | theirs.keys():
        if ours.get(key, absent) != base.get(key, absent):
            continue
        if key not in theirs:
            del ours[key]
        elif theirs[key] != base.get(key, absent):
            ours[key] = theirs[key]


def may_change_snapshot(value: Any) -> bool:
    members = members_of(value)
    return any(isinstance(m, dict) and m.get("method") in _CHANGE_THE_SNAPSHOT for m in members)


def members_of(value: Any) -> list[Any]:
    """The messages in a batch, or the one message that is not a batch."""
    return value if isinstance(value, list) else [value]
