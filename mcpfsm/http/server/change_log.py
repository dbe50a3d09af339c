"""The latest changes that were announced, for sessions that had no GET stream at the time.

An idle session is only a snapshot, so nothing can be queued for it. Instead, every worker hears
every announcement and keeps this log, and a snapshot holds one number, `told_until`: the position
that the log had when the session began, or when its last stream ended. The next stream is owed the
changes after that position. Workers that share a store take their positions from it.

If the log does not reach back that far, the session is told that everything has changed. Each
audience has a share of the log, so that one principal's changes do not bring that upon another.
"""

from collections import OrderedDict
from typing import NamedTuple

#: Room is counted in slots. A change takes one, and one more for each this many characters of URI.
_SLOT_CHARACTERS = 1024
_SLOTS_PER_AUDIENCE = 1024
_SLOTS = 8 * _SLOTS_PER_AUDIENCE


class Change(NamedTuple):
    method: str
    uri: str | None = None


class Audience(NamedTuple):
    """Who may hear of a change: one principal's sessions, one session or, with neither, all."""

    principal: str | None = None
    #: A `Session.id`, as when a proxy passes on a change from that session's own server.
    session_id: str | None = None


class ChangeLog:
    def __init__(self) -> None:
        self.position = 0
        #: Every change after this position has gone into a share that is still here. `None` until
        #: a position is known.
        self._complete_after: int | None = None
        #: The share whose last change is oldest comes first.
        self._shares: OrderedDict[Audience, _Share] = OrderedDict()
        self._slots = 0

    def advance(self, position: int) -> None:
        """The changes that are added next have this position."""
        self.position = max(self.position, position)
        if self._complete_after is None:
            self._complete_after = position

    def add(self, change: Change, audience: Audience) -> None:
        share = self._remove(audience) if audience in self._shares else _Share()
        share.add(change, self.position)
        self._shares[audience] = share
        self._slots += share.slots
        while self._slots > _SLOTS:
            oldest = self._remove(next(iter(self._shares)))
            self._complete_after = max(self._complete_after or 0, oldest.last_position)

    def note_loss(self) -> None:
        """Some changes up to `position` never came."""
        self._complete_after = self.position

    def between(
        self, after: int, until: int, principal: str | None, session_id: str
    ) -> list[Change] | None:
        """A session's changes that were last announced in that span. `None` if some may be gone."""
        audiences = (Audience(), Audience(principal=principal), Audience(session_id=session_id))
        shares = [self._shares[each] for each in audiences if each in self._shares]
        if self._complete_after is None or after < self._complete_after:
            return None
        if any(after < share.complete_after for share in shares):
            return None
        found = (c for share in shares for c, at in share.positions.items() if after < at <= until)
        return list(dict.fromkeys(found))

    def _remove(self, audience: Audience) -> "_Share":
        share = self._shares.pop(audience)
        self._slots -= share.slots
        return share


class _Share:
    """The latest changes for one audience."""

    def __init__(self) -> None:
        #: The latest position of each change, oldest first.
        self.positions: OrderedDict[Change, int] = OrderedDict()
        self.complete_after = self.last_position = self._filled_slots = 0

    @property
    def slots(self) -> int:
        """An empty share still has to remember that it lost a change, so it counts too."""
        return max(self._filled_slots, 1)

    def add(self, change: Change, position: int) -> None:
        if self.positions.pop(change, None) is None:
            self._filled_slots += _slots_of(change)
        self.positions[change] = self.last_position = position
        while self._filled_slots > _SLOTS_PER_AUDIENCE:
            oldest, self.complete_after = self.positions.popitem(last=False)
            self._filled_slots -= _slots_of(oldest)


def _slots_of(change: Change) -> int:
    return 1 + len(change.uri or "") // _SLOT_CHARACTERS
