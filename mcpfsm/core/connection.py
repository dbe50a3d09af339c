"""All that is known about one connection."""

from enum import StrEnum
from typing import ClassVar

from attrs import Factory, define, field

from .ledger import Endings, Ledger
from .message import Message, Pending
from .role import Role
from .tasks.seen import SeenTasks
from .vocabulary import (
    CLIENT,
    META_CAPABILITIES,
    MODERN_VERSIONS,
    SERVER,
    Json,
    RequestId,
    Side,
)


class ConnectionState(StrEnum):
    """Where a connection is in its lifecycle."""

    DISCONNECTED = "DISCONNECTED"
    INITIALIZING = "INITIALIZING"
    READY = "READY"
    SHUTDOWN = "SHUTDOWN"
    CLOSED = "CLOSED"


@define(eq=False)
class Recording:
    """What an observer's recording lacks, and what it tells besides the messages.

    A server or a client sees all of its connection. An observer may read a log that starts late
    or cuts long messages short. A guard that would blame a peer for something that could lie in
    such a gap answers `UNKNOWN` instead.
    """

    #: The start of the connection was not seen, so the absence of something proves nothing.
    midway: bool = False
    #: The same peers had a connection before this one.
    reconnected: bool = False
    #: The log says that this is the handshake era, so params that it hides have no `_meta`.
    handshake_era: bool = False
    #: Sides with a request whose params were hidden, and with them any token, log level or URI.
    hidden_params: tuple[Side, ...] = ()
    #: Sides with a request that may have ended unseen, such as by a cancel whose id was hidden.
    hidden_endings: tuple[Side, ...] = ()


@define(eq=False)
class Connection:
    """Guards read this, effects write it, and the machine moves its `state`."""

    #: An endpoint misses nothing, so all of them share this one, which is never written to.
    recording: ClassVar[Recording] = Recording()
    #: How many ended ids to keep: enough to recognise any message that crossed another.
    remembered_ids: ClassVar[int | None] = 1024

    role: Role
    state: ConnectionState = ConnectionState.DISCONNECTED

    # The handshake. In a log, the offer and the answer may lack members.
    #: The `initialize` request that made the offer.
    opening: Pending | None = None
    offer: Json | None = None
    answer: Json | None = None
    revision: str | None = None
    #: An `initialize` has failed. This only chooses the words of a later refusal.
    rejected: bool = False
    #: `notifications/initialized` has come, which the state SHUTDOWN no longer shows.
    confirmed: bool = False
    #: The first request that did not wait for `notifications/initialized`, until that comes.
    early_request: Message | None = None
    log_level: str | None = None
    subscriptions: set[str] = Factory(set)
    #: What a server remembers of the URL elicitations that it has put. See `elicitations.py`.
    elicitations: tuple[str, ...] = ()

    # 2026-07-28 keeps no session. These are what the server has shown of itself.
    discovery: Json | None = None
    speaks_modern: bool = False

    #: Each side's own requests.
    ledgers: dict[Side, Ledger] = field()
    #: `None` until a message shows a task.
    tasks: SeenTasks | None = None
    #: Sides that sent an unparsable message. JSON-RPC answers one with an error that has no id,
    #: so such an error from the other side is then legal, not a stray reply.
    sent_unparsable: tuple[Side, ...] = ()
    #: The method of each side's latest notification, to name it if the other side replies to it.
    last_notification: dict[Side, str] = Factory(dict)
    #: Sides that have closed their output.
    ended: tuple[Side, ...] = ()

    # Over HTTP each stream has an order of its own. These hold the latest few of their kind.
    #: The server's requests whose cancels reached our client first.
    cancelled_early: tuple[RequestId, ...] = ()
    #: The exchanges on which the server has answered a request that asked for progress.
    answered_exchanges: tuple[object, ...] = ()

    @ledgers.default
    def _empty_ledgers(self) -> dict[Side, Ledger]:
        size = self.remembered_ids
        return {
            CLIENT: Ledger(Endings(size), Endings(size)),
            SERVER: Ledger(Endings(size), Endings(size)),
        }

    @property
    def modern_only(self) -> bool:
        """Whether a message that names no era has to belong to 2026-07-28."""
        return self.speaks_modern and self.offer is None and not self.recording.midway

    def capabilities(self, side: Side, message: Message) -> Json | None:
        """What `side` has declared, as it applies to `message`. `None` if that is not known."""
        if message.revision not in MODERN_VERSIONS:
            source, key = self.offer if side is CLIENT else self.answer, "capabilities"
        elif side is CLIENT:
            source = (message.request.message if message.request else message).meta
            key = META_CAPABILITIES
        else:
            source, key = self.discovery, "capabilities"
        declared = source.get(key) if source else None
        return declared if isinstance(declared, dict) else None

    def forget_history(self) -> None:
        """Note that requests were made which the ledgers never saw."""
        for ledger in self.ledgers.values():
            ledger.ended.complete = ledger.spent_tokens.complete = False


@define(eq=False)
class ObservedConnection(Connection):
    """A connection as an observer knows it: with gaps, and with every id remembered."""

    remembered_ids: ClassVar[None] = None

    recording: Recording = Factory(Recording)  # type: ignore[misc]
