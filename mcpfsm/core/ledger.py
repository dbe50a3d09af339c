"""One side's requests: those in flight, and how recent ones ended."""

from collections.abc import Iterator
from typing import Any

from attrs import Factory, define

from .message import Ending, Message, Pending
from .vocabulary import META_LOG_LEVEL, RequestId, is_id


@define(eq=False)
class Endings:
    """How ids or tokens ended: at least the last `size` of them, or all if that is `None`."""

    size: int | None
    #: Whether a key that is not here was never used.
    complete: bool = True
    # When the recent ones fill up they become the older ones, so forgetting costs nothing.
    _recent: dict[RequestId, Ending] = Factory(dict)
    _older: dict[RequestId, Ending] = Factory(dict)

    def get(self, key: RequestId) -> Ending | None:
        return self._recent.get(key) or self._older.get(key)

    def put(self, key: RequestId, ending: Ending) -> None:
        if len(self._recent) == self.size:
            self.complete = self.complete and not self._older
            self._older, self._recent = self._recent, {}
        self._recent[key] = ending


_Index = dict[RequestId, list[Pending]]


@define(eq=False)
class Ledger:
    """Every operation takes constant time, however many requests are in flight."""

    ended: Endings
    spent_tokens: Endings
    count: int = 0
    # Lists, oldest first: a faulty client, or any client over HTTP, can use one id twice at once.
    by_id: _Index = Factory(dict)
    by_token: _Index = Factory(dict)
    # Dicts as ordered sets.
    listens: dict[Pending, None] = Factory(dict)
    wanting_logs: dict[Pending, None] = Factory(dict)
    #: A request that asked for logs was cancelled, so a stray log may have crossed the cancel.
    cancelled_logs: bool = False
    #: A `resources/subscribe` was cancelled, and may have taken effect all the same.
    cancelled_subscribe: bool = False

    def __iter__(self) -> Iterator[Pending]:
        return iter([pending for sharing in self.by_id.values() for pending in sharing])

    def with_other_id_type(self, echoed: object) -> Pending | None:
        """The request in flight whose id is `echoed` but for its type, as 1 is for "1"."""
        key: Any = str(echoed) if type(echoed) is int else echoed
        if isinstance(echoed, str) and echoed.removeprefix("-").isdecimal() and len(echoed) < 40:
            key = int(echoed)
        sharing = self.by_id.get(key) if is_id(key) else None
        return sharing[0] if sharing else None

    def enter(self, message: Message, refused: bool = False) -> Pending:
        request_id = message.id
        assert request_id is not None
        pending = Pending(message, request_id, refused)
        self.count += 1
        if request_id in self.by_id:
            _add(self.by_id, request_id, pending)
        else:
            self.by_id[request_id] = [pending]
        if meta := message.meta:
            token = meta.get("progressToken")
            if token is not None and is_id(token):
                pending.token = token
                _add(self.by_token, token, pending)
            if META_LOG_LEVEL in meta:
                self.wanting_logs[pending] = None
        if message.method == "subscriptions/listen":
            self.listens[pending] = None
        return pending

    def settle(self, pending: Pending, ending: Ending) -> None:
        pending.ending = ending
        self.count -= 1
        if pending.ambiguous:
            _remove(self.by_id, pending.id, pending)
        else:
            del self.by_id[pending.id]
        self.ended.put(pending.id, ending)
        if pending.token is not None:
            _remove(self.by_token, pending.token, pending)
            is_task = ending is not Ending.CANCELLED and "task" in pending.message.body
            self.spent_tokens.put(pending.token, Ending.TASK if is_task else ending)
        if self.wanting_logs and pending in self.wanting_logs:
            del self.wanting_logs[pending]
            self.cancelled_logs |= ending is Ending.CANCELLED
        if self.listens:
            self.listens.pop(pending, None)


def _add(index: _Index, key: RequestId, pending: Pending) -> None:
    sharing = index.get(key)
    if sharing is None:
        index[key] = [pending]
    else:
        sharing[-1].ambiguous = pending.ambiguous = True
        sharing.append(pending)


def _remove(index: _Index, key: RequestId, pending: Pending) -> None:
    sharing = index[key]
    if len(sharing) == 1:
        del index[key]
    else:
        sharing.remove(pending)
