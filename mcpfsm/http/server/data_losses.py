"""Which requests have to be told that a change to `session.data` was not kept.

The handlers of a session share one dict on each worker, so a change does not say whose it is. What
is known is who has read `session.data`: each request carries a `DataUse` in its context variables,
which its guards, its handler and the tasks that they start all inherit. When a change is lost,
every request that had reached for the data by then fails, and the others are spared.
"""

from collections.abc import Callable
from contextvars import ContextVar

from attrs import define


@define(eq=False)
class DataUse:
    """How many losses the session had had when one request began, and when it first used data."""

    losses: "DataLosses"
    at_start: int
    at_first_use: int | None = None

    @property
    def has_begun(self) -> bool:
        return self.at_first_use is not None or self.losses.has_unknown_user

    @property
    def loss(self) -> str | None:
        """Why a change that this request may have made was not kept, if one was not."""
        since = self.at_start if self.losses.has_unknown_user else self.at_first_use
        return self.losses.latest if since is not None and self.losses.count > since else None


current_use: ContextVar[DataUse | None] = ContextVar("mcpfsm.data_use", default=None)


class DataLosses:
    """The losses of one session on one worker. `on_use` hears of each use of its data."""

    count = 0
    latest = ""
    #: The data has been used outside any request's context, as a bare endpoint's host does.
    has_unknown_user = False

    def __init__(self, on_use: Callable[[], None]) -> None:
        self._on_use = on_use

    def begin_request(self) -> DataUse:
        use = DataUse(self, self.count)
        current_use.set(use)
        return use

    def note_use(self) -> None:
        self._on_use()
        use = current_use.get()
        if use is None or use.losses is not self:
            self.has_unknown_user = True
        elif use.at_first_use is None:
            use.at_first_use = self.count

    def add(self, cause: str) -> None:
        self.count, self.latest = self.count + 1, cause
