"""What a run has done so far."""

import threading
from itertools import pairwise

from attrs import Factory, define

from ...core.rules.base import Rule
from ...core.table import Edge
from ..evidence.reactions import PeerInput, PeerReaction
from ..play.connection import PlayedConnection


@define
class Coverage:
    """The sets are replaced and never changed, so any thread may read them."""

    connections: int = 0
    messages: int = 0
    edges: frozenset[Edge] = frozenset()
    #: The pairs of moves that were made one after the other.
    pairs: frozenset[tuple[str, str]] = frozenset()
    judged: frozenset[Rule] = frozenset()
    peer_actions: frozenset[str] = frozenset()
    reactions: frozenset[tuple[PeerInput, PeerReaction]] = frozenset()
    _lock: threading.Lock = Factory(threading.Lock)

    def add(self, connection: PlayedConnection) -> None:
        transcript = connection.transcript
        with self._lock:
            self.connections += 1
            self.messages += transcript.message_count
            self.edges |= transcript.edges
            self.pairs = self.pairs.union(pairwise(connection.moves))
            self.judged |= transcript.run.judged
            self.peer_actions |= transcript.run.peer_actions
            self.reactions = self.reactions.union(connection.reactions())
