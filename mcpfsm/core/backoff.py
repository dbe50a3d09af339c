"""How long to wait before trying again."""

from attrs import define

#: Only a success that lasts this long resets the pauses. A server may accept and at once hang up.
_STEADY_SECONDS = 10.0


@define
class Backoff:
    """Pauses that double from `first` to `longest` seconds, and start over after a steady spell."""

    first: float = 1.0
    longest: float = 30.0
    _last_pause: float = 0.0
    _working_since: float | None = None

    def note_success(self, now: float) -> None:
        self._working_since = now

    def reset(self) -> None:
        self._last_pause = 0.0

    def next_pause(self, now: float, retry_after: float | None = None) -> float:
        """After a failure. It is never shorter than the `retry_after` that a server asked for."""
        if self._working_since is not None and now - self._working_since >= _STEADY_SECONDS:
            self.reset()
        self._working_since = None
        self._last_pause = min(2 * self._last_pause or self.first, self.longest)
        return max(self._last_pause, retry_after or 0)
