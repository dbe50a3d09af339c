"""Noticing a change notification that stops coming.

Nothing says which tools change anything, so that is learnt on each connection: a call is expected
to cause a notification if it has done so every time, and at least twice. That alone accuses nobody,
since a tool may run out of things to change. A miss is evidence only if the client has switched
something else since the last one came, and stands only if the notification does come on a new
connection that has the same steps but for those switches. Over HTTP, what another client does
counts as a switch, and so does opening or dropping a GET stream.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from attrs import Factory, define, frozen

from ..core.methods import LISTEN_FILTERS, RESOURCE_UPDATED
from ..core.vocabulary import Json, RequestId
from .messages import CANCELLED, SWITCHES, params_of
from .requests import SeenRequest, SeenRequests

_SUBSCRIBE, _UNSUBSCRIBE = "resources/subscribe", "resources/unsubscribe"
#: A server may learn that a connection has closed only when its second write there fails.
_LOST_WITH_STREAM = 2
_LEAST_REPEATS = 2


class ChangeKind(NamedTuple):
    """A kind of notification, to one receiver."""

    method: str
    uri: str | None
    #: The id of the listen that it comes on, in 2026-07-28.
    listen: RequestId | None


@frozen
class MissedChange:
    change: ChangeKind
    call: SeenRequest
    #: The steps that have switched something since the last one came.
    switches: frozenset[int]


@define
class _Streak:
    """How often a call has caused a change in a row, and at which step it last did."""

    length: int = 0
    step: int = 0
    is_broken: bool = False


@define
class Changes:
    _requests: SeenRequests
    counts: Counter[ChangeKind] = Factory(Counter)
    #: By the `work` of the call.
    _streaks: dict[str, dict[ChangeKind, _Streak]] = Factory(dict)
    #: The latest call, unless it overlaps another, and what has come since it was sent.
    _call: SeenRequest | None = None
    _caused: set[ChangeKind] = Factory(set)
    _switches: list[int] = Factory(list)
    _subscribed: set[str] = Factory(set)
    #: How many notifications may yet go missing, by being written to a dropped stream.
    _may_lose: int = 0

    def note_disturbance(self, step: int | None, dropped_streams: int = 0) -> None:
        """A `step` of `None` is another client's call, which may leave nothing to change."""
        self.conclude_call()
        self._switches += [] if step is None else [step]
        self._may_lose += _LOST_WITH_STREAM * dropped_streams

    def forget(self) -> None:
        """The server has ended a stream, as it may."""
        self._call = None
        self._streaks.clear()

    def note_sent(self, message: Json, step: int) -> None:
        """For each message of the client's, before `SeenRequests` has taken it in."""
        method, params = message.get("method"), params_of(message)
        ends_listen = method == CANCELLED and any(
            listen.id == params.get("requestId") for listen in self._requests.listens
        )
        if method == "tools/call" or method in SWITCHES or ends_listen:
            self.conclude_call()
        if method in SWITCHES or ends_listen:
            self._switches.append(step)
        if method == _SUBSCRIBE:
            self._subscribed.add(str(params.get("uri")))
        elif method == _UNSUBSCRIBE:
            self._subscribed.discard(uri := str(params.get("uri")))
            for streaks in self._streaks.values():
                streaks.pop(ChangeKind(RESOURCE_UPDATED, uri, None), None)

    def note_request(self, request: SeenRequest) -> None:
        if request.method == "tools/call" and self._requests.running == [request]:
            self._call = request

    def note_notification(self, message: Json, listen: SeenRequest | None) -> None:
        if (method := str(message["method"])) in LISTEN_FILTERS:
            uri = str(params_of(message).get("uri")) if method == RESOURCE_UPDATED else None
            change = ChangeKind(method, uri, listen.id if listen else None)
            self.counts[change] += 1
            if listen or uri is None or uri in self._subscribed:
                self._caused.add(change)

    @property
    def is_expecting(self) -> bool:
        return any(self._expected())

    def missed(self) -> MissedChange | None:
        """A notification that the latest call should have caused, and that has not come yet."""
        return next((each for each in self._expected() if each.change not in self._caused), None)

    def _expected(self) -> Iterator[MissedChange]:
        if (call := self._successful_call()) is None or self._may_lose:
            return
        receivers = [None, *(listen.id for listen in self._requests.listens)]
        streaks = self._streaks.get(call.work, {})
        # A list comes first, since a missed update of a resource is only advice.
        for change in sorted(streaks, key=lambda change: change.method == RESOURCE_UPDATED):
            streak = streaks[change]
            if streak.is_broken or streak.length < _LEAST_REPEATS or change.listen not in receivers:
                continue
            if switches := frozenset(step for step in self._switches if step > streak.step):
                yield MissedChange(change, call, switches)

    def _successful_call(self) -> SeenRequest | None:
        call = self._call
        if call is None or not call.is_legal or call.cancel_step is not None:
            return None
        return call if "content" in call.result and not call.result.get("isError") else None

    def conclude_call(self) -> None:
        """Whatever the latest call has not caused by now, it has missed."""
        if (call := self._successful_call()) is not None:
            streaks = self._streaks.setdefault(call.work, {})
            missed = [streaks[change] for change in streaks.keys() - self._caused]
            if self._may_lose and not all(streak.is_broken for streak in missed):
                self._may_lose, missed = self._may_lose - 1, []
            for streak in missed:
                streak.is_broken = True
            for change in sorted(self._caused, key=str):
                streak = streaks.setdefault(change, _Streak())
                streak.length, streak.step = streak.length + 1, call.step
        self._call, self._caused = None, set()
