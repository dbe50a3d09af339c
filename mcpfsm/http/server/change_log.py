"""The latest changes that were announced, for sessions that had no GET stream at the time.

An idle session is only a snapshot, so nothing can be queued for it. Instead, every worker hears
every announcement and keeps this log, and a snapshot holds one number, `told_until`: the position
that the log had when the session began, or when its last stream ended. The next stream is owed the
changes after that position. Workers that share a store take their positions from it.

If the log does not reach back that far, the session is told that everything has changed.
"""

from collections import OrderedDict
from typing import NamedTuple

_CHANGES = 1024
_URI_CHARACTERS = 1024 * 1024


class Change(NamedTuple):
    method: str
    uri: str | None = None
    #: Whose sessions may hear of it, if not everybody's.
    principal: str | None = None
    #: The `Session.id` of the one session that it is for, as when a proxy passes it on.
    session_id: str | None = None


class ChangeLog:
    def __init__(self) -> None:
        self.position = 0
        #: Every change after this position is in the log. `None` until a position is known.
        self._complete_after: int | None = None
        #: The latest position of each change, oldest first.
        self._positions: OrderedDict[Change, int] = OrderedDict()
        self._uri_characters = 0

    def advance(self, position: int) -> None:
        """The changes that are added next have this position."""
        self.position = max(self.position, position)
        if self._complete_after is None:
            self._complete_after = position

    def add(self, change: Change) -> None:
        if self._positions.pop(change, None) is None:
            self._uri_characters += len(change.uri or "")
        self._positions[change] = self.position
        while len(self._positions) > _CHANGES or self._uri_characters > _URI_CHARACTERS:
            oldest, position = self._positions.popitem(last=False)
            self._uri_characters -= len(oldest.uri or "")
            self._complete_after = max(self._complete_after or 0, position)

    def note_loss(self) -> None:
        """Some changes up to `position` never came."""
        self._complete_after = self.position

    def between(self, after: int, until: int) -> list[Change] | None:
        """The changes that were last announced in that span, or `None` if some may be missing."""
        if self._complete_after is None or after < self._complete_after:
            return None
        return [change for change, at in self._positions.items() if after < at <= until]
