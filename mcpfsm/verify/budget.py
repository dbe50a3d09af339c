"""The wall time of a run."""

import math
import threading
import time

from .errors import Stopped

#: The search ends a little before the budget does. Whatever it has found by then may be shrunk and
#: confirmed until a little after. The rest of the promised quarter is for stopping the peer.
_SEARCH_SHARE, _HARD_SHARE = 0.95, 1.1
#: No peer can be started and surveyed in less, so a smaller budget means "no random search".
_LEAST_SECONDS = 1.0


class Budget:
    """Every wait calls `check`, so no part of a run can outlast the budget."""

    def __init__(self, seconds: float = math.inf) -> None:
        self.seconds = seconds
        self._start = time.monotonic()
        self._limit = _HARD_SHARE * seconds if seconds >= _LEAST_SECONDS else math.inf
        self._interrupted = threading.Event()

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
