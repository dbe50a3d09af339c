"""Offering Hypothesis the moves that the run knows least about.

Left alone, Hypothesis switches a random share of the rules off in each example, and picks evenly
among the rest. That suits thousands of cheap examples. Here each costs a process, and a run may
have only twenty, so each has to try much that is new.

A fault that needs an ordering needs a few moves in that order, either back to back or with anything
at all in between. So a move is worth more the less often it has followed the last one, and the more
ordered triples of moves it completes for the first time.
"""

import math
from collections import Counter
from collections.abc import Hashable, Sequence

from attrs import Factory, define

#: The share of the possible moves that is offered, and the fewest.
_OFFERED_SHARE, _FEWEST_OFFERED = 0.25, 3


@define
class TriedOrderings:
    """The orderings that have been tried."""

    #: How often each move was made in each context.
    counts: Counter[tuple[Hashable, str]] = Factory(Counter)
    #: For each move, the ordered pairs of moves that have come at some point before it, as bits.
    triples: dict[str, int] = Factory(dict)

    def merged(self, other: "TriedOrderings") -> "TriedOrderings":
        names = self.triples.keys() | other.triples.keys()
        triples = {name: self.triples.get(name, 0) | other.triples.get(name, 0) for name in names}
        return TriedOrderings(self.counts + other.counts, triples)


class Steering:
    """For one connection. What it tries is kept apart, so that Hypothesis can run it again."""

    def __init__(self, earlier: TriedOrderings, moves: Sequence[str]) -> None:
        self._earlier, self.history = earlier, TriedOrderings()
        self._numbers = {name: number for number, name in enumerate(moves)}
        #: The moves, and the ordered pairs of moves, of this connection so far, as bits.
        self._made = self._ordered = 0
        self._last = ""

    def offer(self, possible: Sequence[str], situation: Hashable) -> list[str]:
        """The newest of the possible moves. `situation` is the state of the connection, roughly."""
        earlier, own, contexts = self._earlier, self.history, self._contexts(situation)

        def novelty(name: str) -> float:
            counts = (earlier.counts[each, name] + own.counts[each, name] for each in contexts)
            tried = earlier.triples.get(name, 0) | own.triples.get(name, 0)
            triples = (self._ordered & ~tried).bit_count()
            return sum(1 / (1 + count) for count in counts) + math.sqrt(triples) / 4

        count = max(_FEWEST_OFFERED, round(_OFFERED_SHARE * len(possible)))
        return sorted(possible, key=novelty, reverse=True)[:count]

    def note(self, name: str, situation: Hashable) -> None:
        number, triples = self._numbers[name], self.history.triples
        self.history.counts.update((each, name) for each in self._contexts(situation))
        triples[name] = triples.get(name, 0) | self._ordered
        self._ordered |= self._made << number * len(self._numbers)
        self._made |= 1 << number
        self._last = name

    def _contexts(self, situation: Hashable) -> list[Hashable]:
        return [(situation,), self._last, (situation, self._last)]
