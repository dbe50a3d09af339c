"""Choosing the move that the run knows least about.

A fault that needs an ordering needs a few moves in that order, either back to back or with
anything at all in between. So a move is worth more the newer it is after the last edge and the last
moves, and the more ordered triples of moves it completes for the first time.
"""

import math
import threading
from collections import Counter
from collections.abc import Hashable, Sequence

from attrs import Factory, define

from ..core.table import Edge
from ..core.vocabulary import HANDSHAKE_VERSIONS
from .conversation import Conversation
from .moves import Move
from .player import Player
from .steps import UNKNOWN_VERSION
from .strategies import Era

_R1, _R2, _R3, _R4 = HANDSHAKE_VERSIONS
#: The era and the offer of each connection, in turn. A run has too few connections to leave these
#: to chance. The more moves a setting allows, the more often it comes; 2025-03-26 has batches.
SETTINGS: Sequence[tuple[Era, str]] = (
    ("handshake", _R4),
    ("modern", _R4),
    ("both", _R2),
    ("handshake", _R3),
    ("modern", _R4),
    ("both", _R4),
    ("handshake", _R2),
    ("modern", _R4),
    ("handshake", _R1),
    ("both", _R2),
    ("handshake", UNKNOWN_VERSION),
)


@define
class Coverage:
    """What the whole run has done so far."""

    connections: int = 0
    messages: int = 0
    edges: set[Edge] = Factory(set)
    #: How often each move was made in each context.
    tried: Counter[Hashable] = Factory(Counter)
    pairs: set[tuple[str, str]] = Factory(set)
    #: For each move, the ordered pairs of moves that have come at some point before it, as bits.
    triples: dict[str, int] = Factory(dict)
    judged: set[str] = Factory(set)
    #: The methods and result types that the server has sent.
    heard: set[str] = Factory(set)
    _lock: threading.Lock = Factory(threading.Lock)

    def add(self, conversation: Conversation, compass: "Compass | None" = None) -> None:
        referee = conversation.referee
        with self._lock:
            self.connections += 1
            self.messages += sum("message" in r or "raw" in r for r in referee.trace)
            self.edges |= referee.edges
            self.judged |= referee.judged | conversation.link.judged
            self.heard |= referee.heard
            if compass is not None:
                self.tried.update(compass.tried)
                self.pairs |= compass.pairs
                for name, pairs in compass.triples.items():
                    self.triples[name] = self.triples.get(name, 0) | pairs


class Compass:
    """Steers one connection. What it tries is kept apart, so that Hypothesis can run it again."""

    def __init__(self, coverage: Coverage, moves: Sequence[Move]) -> None:
        self._numbers = {move.name: number for number, move in enumerate(moves)}
        self.triples = dict(coverage.triples)
        #: The moves, and the ordered pairs of moves, of this connection so far, as bits.
        self._made = self._ordered = 0
        self._earlier = coverage.tried
        self.tried: Counter[Hashable] = Counter()
        self.pairs: set[tuple[str, str]] = set()
        self._last = self._before_last = ""

    def choose(self, player: Player, moves: Sequence[Move]) -> Move:
        contexts = self._contexts(player)

        def novelty(move: Move) -> float:
            counts = (self._earlier[c, move.name] + self.tried[c, move.name] for c in contexts)
            triples = (self._ordered & ~self.triples.get(move.name, 0)).bit_count()
            return sum(1 / (1 + count) ** 2 for count in counts) + math.sqrt(triples)

        chosen = player.dice.choices(moves, [novelty(move) ** 2 for move in moves])[0]
        self.tried.update((context, chosen.name) for context in contexts)
        self.pairs.add((self._last, chosen.name))
        self._before_last, self._last = self._last, chosen.name
        number = self._numbers[chosen.name]
        self.triples[chosen.name] = self.triples.get(chosen.name, 0) | self._ordered
        self._ordered |= self._made << number * len(self._numbers)
        self._made |= 1 << number
        return chosen

    def _contexts(self, player: Player) -> list[Hashable]:
        dealings = player.dealings
        situation = (
            player.is_modern,
            player.referee.is_ready,
            min(len(dealings.running), 2),
            min(len(dealings.listens), 2),
            min(len(dealings.questions), 2),
        )
        return [
            (player.version, player.referee.observer.edge),
            (player.is_modern, self._last),
            (situation, self._last),
            (self._before_last, self._last),
        ]
