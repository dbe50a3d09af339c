"""The wall time of a run. `Budget.elapsed` is the clock that the whole search reads."""

import math
import threading
import time

from .errors import Stopped

#: The search ends a little before the budget does. Whatever it has found by then may be shrunk and
#: confirmed until a little after. The rest of the promised quarter is for stopping the peer.
_SEARCH_SHARE, _HARD_SHARE = 0.95, 1.1
#: No peer can be started and surveyed in less, so a smaller budget means "no random search".
_LEAST_SECONDS = 1.0
DEFAULT_SECONDS = 60.0
#: What the findings of a run with no given budget share, once the default has been spent.
_OVERTIME_SECONDS = 30.0


class Budget:
    """Every wait calls `check`, so no part of a run can outlast the budget.

    With `None` for `seconds`, the default applies, but `check` ignores it until `enforce`.
    """

    def __init__(self, seconds: float | None = math.inf) -> None:
        self.seconds = DEFAULT_SECONDS if seconds is None else seconds
        self._start = time.monotonic()
        self._end = _HARD_SHARE * self.seconds if self.seconds >= _LEAST_SECONDS else math.inf
        self._limit = math.inf if seconds is None else self._end
        self._interrupted = threading.Event()

    def enforce(self) -> None:
        self._limit = self._end

    @property
    def left_to_share(self) -> float:
        """The seconds that shrinking may plan with."""
        return min(self.left, max(self._end - self.elapsed, _OVERTIME_SECONDS))

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    @property
    def left_to_search(self) -> float:
        is_wanted = self.seconds >= _LEAST_SECONDS
        return _SEARCH_SHARE * self.seconds - self.elapsed if is_wanted else 0.0

    @property
    def left(self) -> float:
        """The seconds until `check` raises."""
        return self._limit - self.elapsed

    @property
    def is_interrupted(self) -> bool:
        return self._interrupted.is_set()

    def interrupt(self) -> None:
        """Make `check` raise, in every thread."""
        self._interrupted.set()

    def check(self) -> None:
        if self.is_interrupted or self.left <= 0:
            raise Stopped
