"""One worker's copy of a session that outlives it, and that other workers may serve too."""

from typing import Any

from attrs import evolve

from . import snapshot
from .classify import classify
from .connection import ConnectionState
from .events import Event
from .message import Kind
from .rules.handshake import send_initialized
from .server import ServerDispatcher
from .vocabulary import CLIENT, Side
from .wire import encode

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

    def catch_up(self, text: str) -> list[Event]:
        """Take in what others have changed since `stored`, and keep what changed here."""
        if text == self.stored:
            return []
        theirs, _ = snapshot.load(text, self._conn)
        if self.stored is None:
            self._conn, self.stored, self._left_in = theirs, text, None
            return []
        ours, (base, _) = self._conn, snapshot.load(self.stored, self._conn)
        self.stored = text
        ours.subscriptions -= base.subscriptions - theirs.subscriptions
        ours.subscriptions |= theirs.subscriptions - base.subscriptions
        if theirs.log_level != base.log_level:
            ours.log_level = theirs.log_level
        if theirs.state is ConnectionState.READY:
            if ours.state is ConnectionState.INITIALIZING:
                return self.receive(_INITIALIZED)
            self._left_in = self._left_in and theirs.state
        return []

    def unsaved(self) -> str | None:
        """The snapshot to store in place of `stored`, if it differs."""
        conn = evolve(self._conn, state=self._left_in) if self._left_in else self._conn
        text = snapshot.dump(conn, None)
        return None if text == self.stored else text

    def client_bytes(self) -> int:
        """How much of the snapshot is the client's doing."""
        return len(encode([self._conn.offer, *self._conn.subscriptions]))

    def is_early(self, value: Any) -> bool:
        """Whether `value` would be refused only for want of `notifications/initialized`."""
        if self._conn.state is not ConnectionState.INITIALIZING or self.config.tolerant:
            return False
        messages = [classify(self._conn, CLIENT, each) for each in members_of(value)]
        return any(
            message.kind is Kind.REQUEST and send_initialized.guard(self._conn, message)
            for message in messages
        )

    def is_stray(self, value: Any) -> bool:
        """Whether `value` answers, cancels or reports on a request that is not in flight here."""
        message = classify(self._conn, CLIENT, value)
        return message.kind in ABOUT_A_REQUEST and message.request is None

    def _begin_shutdown(self, sender: Side, kind: Kind, reason: str, drain: float | None) -> None:
        self._left_in = self._left_in or self._conn.state
        super()._begin_shutdown(sender, kind, reason, drain)


def may_change_snapshot(value: Any) -> bool:
    members = members_of(value)
    return any(isinstance(m, dict) and m.get("method") in _CHANGE_THE_SNAPSHOT for m in members)


def members_of(value: Any) -> list[Any]:
    """The messages in a batch, or the one message that is not a batch."""
    return value if isinstance(value, list) else [value]
