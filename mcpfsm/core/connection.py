"""All that is known about one connection: the model that the machine moves."""

from enum import StrEnum

from attrs import Factory, define, field

from .config import Stance
from .ledger import Ledger, Memory, Pending
from .message import Message
from .vocabulary import CLIENT, META_CAPABILITIES, MODERN, PEER, Json, Side

# Enough to recognise any message that crossed another. Observers remember everything.
_REMEMBERED_IDS = 1024


class ConnectionState(StrEnum):
    """Where a connection is in its lifecycle."""

    DISCONNECTED = "DISCONNECTED"
    INITIALIZING = "INITIALIZING"
    READY = "READY"
    SHUTDOWN = "SHUTDOWN"
    CLOSED = "CLOSED"


@define(eq=False)
class Connection:
    """Guards read this, effects write it, and only the machine assigns `state`."""

    stance: Stance
    state: ConnectionState = ConnectionState.DISCONNECTED
    #: Its start was not seen, so the absence of something proves nothing.
    midway: bool = False
    #: The same peers had a connection before this one.
    reconnected: bool = False
    #: A log has said that it is of the handshake era, so hidden params hide no `_meta`.
    told_handshake: bool = False

    # The handshake. In a log, the offer and the answer may lack members.
    opening: Pending | None = None
    offer: Json | None = None
    answer: Json | None = None
    revision: str | None = None
    rejected: bool = False
    #: `notifications/initialized` has come, which SHUTDOWN no longer shows.
    confirmed: bool = False
    #: The first request that did not wait for `notifications/initialized`, until that comes.
    hasty: Message | None = None
    log_level: str | None = None
    subscriptions: set[str] = Factory(set)

    # 2026-07-28 keeps no session. These are what the server has shown of itself.
    discovery: Json | None = None
    speaks_modern: bool = False

    #: Each side's own requests.
    ledgers: dict[Side, Ledger] = field()
    #: Sides that have sent something that earns an error with no id.
    garbled: tuple[Side, ...] = ()
    #: The method of each side's latest notification.
    notified: dict[Side, str] = Factory(dict)
    ended: tuple[Side, ...] = ()

    @ledgers.default
    def _empty_ledgers(self) -> dict[Side, Ledger]:
        size = _REMEMBERED_IDS if self.stance.side else None
        seen = not self.midway
        return {side: Ledger(Memory(size, seen), Memory(size, seen)) for side in PEER}

    @property
    def modern_only(self) -> bool:
        """Whether whatever names no era has to belong to 2026-07-28."""
        return self.speaks_modern and self.offer is None and not self.midway

    def capabilities(self, side: Side, message: Message) -> Json | None:
        """What `side` has declared, as it applies to `message`. `None` if that is not known."""
        if message.revision != MODERN:
            source, key = self.offer if side is CLIENT else self.answer, "capabilities"
        elif side is CLIENT:
            source = (message.request.message if message.request else message).meta
            key = META_CAPABILITIES
        else:
            source, key = self.discovery, "capabilities"
        declared = source.get(key) if source else None
        return declared if isinstance(declared, dict) else None
