"""When each of a client's transfers may be sent, and when it is given up.

Every message is a POST of its own, and POSTs can overtake each other. Mostly that does no harm.
Where it would, the earlier transfer is a *barrier*: requests and notifications wait behind it, in
order. Responses never wait there, because the server may need one before it can lift the barrier.

Each request gets a connection at once, since its answer may take minutes, and the dispatcher bounds
their number. One-way messages take turns on a few connections, since the server decides how many
responses we owe it.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator

from .exchange import Purpose, Transfer
from .session import INITIALIZED

_ONE_WAY_CONNECTIONS = 16
#: With this many one-way messages queued, a stream that asks for responses is not read on.
_BACKLOG_MESSAGES = 256
#: What a queued message counts for, besides its body.
_MESSAGE_OVERHEAD_BYTES = 512
_BARRIER_METHODS = (INITIALIZED, "logging/setLevel")


class Schedule:
    def __init__(self, clock: Callable[[], float], queue_bytes: int) -> None:
        self._clock, self._queue_bytes = clock, queue_bytes
        self._behind_barriers: OrderedDict[Transfer, None] = OrderedDict()
        self._awaiting_connection: OrderedDict[Transfer, None] = OrderedDict()
        #: The size of each one-way message in those two queues, and the sum.
        self._sizes: dict[Transfer, int] = {}
        self._queued_bytes = 0
        self._sending_one_way: set[Transfer] = set()
        #: Each barrier, with the time at which it lifts by itself, if it does.
        self._barriers: dict[Transfer, float | None] = {}
        self._start_at: dict[Transfer, float] = {}
        self._give_up_at: dict[Transfer, float] = {}

    @property
    def has_backlog(self) -> bool:
        size = self._queued_bytes
        return len(self._sizes) >= _BACKLOG_MESSAGES or size > self._queue_bytes // 2

    @property
    def has_one_way_messages(self) -> bool:
        return bool(self._sizes or self._sending_one_way)

    @property
    def deadline(self) -> float | None:
        lifts = [time for time in self._barriers.values() if time is not None]
        return min([*self._start_at.values(), *self._give_up_at.values(), *lifts], default=None)

    def add(self, transfer: Transfer) -> bool:
        """Queue a message, unless it is one-way and the queue is full."""
        if transfer.purpose is Purpose.ONE_WAY:
            if self._queued_bytes >= self._queue_bytes:
                return False
            size = self._sizes[transfer] = len(transfer.body) + _MESSAGE_OVERHEAD_BYTES
            self._queued_bytes += size
        (self._behind_barriers if transfer.method else self._awaiting_connection)[transfer] = None
        return True

    def start_in(self, seconds: float, transfer: Transfer) -> None:
        """Send `transfer` after `seconds`, ahead of any queue or barrier."""
        self._start_at[transfer] = self._clock() + seconds

    def give_up_in(self, seconds: float, transfer: Transfer) -> None:
        self._give_up_at[transfer] = self._clock() + seconds

    def raise_barrier(self, transfer: Transfer, seconds: float | None = None) -> None:
        self._barriers[transfer] = None if seconds is None else self._clock() + seconds

    def lift_barrier(self, transfer: Transfer) -> None:
        self._barriers.pop(transfer, None)

    def remove(self, transfer: Transfer) -> None:
        for table in (self._behind_barriers, self._awaiting_connection):
            table.pop(transfer, None)
        for times in (self._barriers, self._start_at, self._give_up_at):
            times.pop(transfer, None)
        self._queued_bytes -= self._sizes.pop(transfer, 0)
        self._sending_one_way.discard(transfer)

    def overdue(self) -> list[Transfer]:
        return self._pop_due(self._give_up_at)

    def ready(self) -> Iterator[Transfer]:
        """The transfers to send now. Removing one meanwhile lets those behind it follow."""
        yield from self._pop_due(self._start_at)
        now = self._clock()
        self._barriers = {k: time for k, time in self._barriers.items() if not time or time > now}
        while True:
            if self._awaiting_connection and len(self._sending_one_way) < _ONE_WAY_CONNECTIONS:
                transfer, _ = self._awaiting_connection.popitem(last=False)
                self._queued_bytes -= self._sizes.pop(transfer)
                self._sending_one_way.add(transfer)
                yield transfer
            elif self._behind_barriers and not self._barriers:
                transfer, _ = self._behind_barriers.popitem(last=False)
                if transfer.method in _BARRIER_METHODS:
                    self.raise_barrier(transfer)
                if transfer.purpose is Purpose.ONE_WAY:
                    self._awaiting_connection[transfer] = None
                else:
                    yield transfer
            else:
                return

    def _pop_due(self, times: dict[Transfer, float]) -> list[Transfer]:
        now = self._clock()
        due = [transfer for transfer, time in times.items() if time <= now]
        for transfer in due:
            del times[transfer]
        return due
