"""When each of our requests runs out of time."""

import heapq
from itertools import count

from attrs import Factory, define

from .message import Pending


@define(eq=False)
class _Timer:
    due: float
    timeout: float
    #: Progress moves `due` on by `timeout`, but never past this.
    latest: float


@define(eq=False)
class Deadlines:
    """A heap that deletes lazily, so that the next deadline is found in constant time."""

    _timers: dict[Pending, _Timer] = Factory(dict)
    _heap: list[tuple[float, int, Pending]] = Factory(list)
    _order: "count[int]" = Factory(count)

    def start(self, pending: Pending, now: float, timeout: float, longest: float) -> None:
        self._timers[pending] = _Timer(now + timeout, timeout, now + max(timeout, longest))
        heapq.heappush(self._heap, (now + timeout, next(self._order), pending))

    def extend(self, pending: Pending, now: float) -> None:
        if timer := self._timers.get(pending):
            timer.due = min(now + timer.timeout, timer.latest)

    def stop(self, pending: Pending) -> None:
        self._timers.pop(pending, None)
        if len(self._heap) > 2 * len(self._timers) + 32:
            self._heap = [entry for entry in self._heap if entry[2] in self._timers]
            heapq.heapify(self._heap)

    def next(self) -> float | None:
        while self._heap:
            due, order, pending = self._heap[0]
            timer = self._timers.get(pending)
            if timer is None:
                heapq.heappop(self._heap)
            elif timer.due != due:
                heapq.heapreplace(self._heap, (timer.due, order, pending))
            else:
                return due
        return None

    def pop_expired(self, now: float) -> Pending | None:
        due = self.next()
        if due is None or due > now:
            return None
        pending = heapq.heappop(self._heap)[2]
        del self._timers[pending]
        return pending
