"""One side's requests, with what the rows need to know of each.

The core's ledger says what a dispatcher would do, so it forgets a request at its cancel and knows
an id only by its exact value. To judge what a peer did, one also has to know which request a late
answer was for, or an answer to "1" under the id 1. Every operation here takes constant time,
unless requests share an id.
"""

import math
from collections import deque
from typing import Any

from attrs import Factory, define

from ..core.message import ABSENT
from ..core.vocabulary import MODERN, Json, RequestId, Side, is_id, member
from .messages import LISTEN, work_of
from .steps import Step


@define(eq=False)
class SeenRequest:
    sender: Side
    message: Json
    id: RequestId
    method: str
    params: Json
    meta: Json
    is_modern: bool
    #: How many records its sender had sent before it. The members of a batch share this.
    step: int
    #: How a verifier sent it.
    sent_as: Step
    sent_at: float
    exchange: int | str | None
    in_batch: bool
    #: A log has cut it, or its answer.
    is_partial: bool
    #: It has to be answered. Silence is a fair reaction to an illegal request.
    is_owed: bool = True
    #: There is no good reason to refuse it.
    is_legal: bool = True
    #: It is a `ping` or a `server/discover` before `initialize`.
    is_probe: bool = False
    #: How long it takes, if it is known to be a slow call.
    duration: float = 0.0
    #: How many requests its sender had made before it in this session, and how many the other side.
    number: int = 0
    questions_before: int = 0
    #: Another open request has had the same id, or one that differs as 1 does from "1".
    is_ambiguous: bool = False

    answer: Json | None = None
    #: The parts of `answer`. Each is empty if the answer lacks it.
    result: Json = ABSENT
    error: Json = ABSENT
    #: The code in `error`.
    code: Any = None
    answered_at: float = math.inf
    is_answered_in_batch: bool = False
    #: Its sender has hung up on its stream, and means to resume the stream.
    is_dropped: bool = False
    #: Its progress, or a question that only it can have led to, has come on a GET stream.
    has_news_on_get: bool = False
    #: It is long or in a batch, and an error with no id has come that seems to refuse it.
    seems_refused: bool = False
    #: Its sender has stopped waiting: it has an answer or an acknowledgement, or will get none.
    is_done: bool = False
    #: The step that cancelled it.
    cancel_step: int | None = None
    #: By the time of the cancel a later request had its answer, so the peer had begun this one.
    was_under_way: bool = False
    #: By when the peer had read the cancel: the time of the first answer to a request after it.
    cancel_read_at: float | None = None
    has_progress_after_cancel: bool = False

    @property
    def is_awaited(self) -> bool:
        return not self.is_done and self.cancel_step is None

    @property
    def is_listen(self) -> bool:
        return self.method == LISTEN

    @property
    def revision(self) -> str | None:
        """The revision that it is judged by, or `None` for that of its session."""
        return MODERN if self.is_modern else None

    @property
    def token(self) -> Any:
        return self.meta.get("progressToken")

    @property
    def work(self) -> str:
        return work_of(self.method, self.params)


def _spelling(request_id: object) -> str:
    """The same for 1, 1.0 and "1", which peers take for one another."""
    return str(request_id).removesuffix(".0")


@define(eq=False)
class SeenRequests:
    #: Whether a request stays open after its cancel. That takes memory for each one.
    keeps_cancelled: bool
    is_http: bool
    count: int = 0
    #: The requests with no answer yet, oldest first, as an ordered set.
    open: dict[SeenRequest, None] = Factory(dict)
    #: The latest step that was answered. The peer has read all that came before it.
    last_answered_step: int = -1
    #: The latest request, and the latest that was answered.
    latest: SeenRequest | None = None
    latest_answered: SeenRequest | None = None
    has_had_ambiguous: bool = False
    _by_spelling: dict[str, list[SeenRequest]] = Factory(dict)
    #: The types in which an id of digits has come back unchanged.
    _echoed_types: set[type] = Factory(set)
    #: The cancelled requests whose cancel the peer is not yet known to have read, oldest first.
    _unread_cancels: deque[tuple[int, SeenRequest]] = Factory(deque)

    @property
    def awaited(self) -> list[SeenRequest]:
        return [request for request in self.open if request.is_awaited]

    @property
    def running(self) -> list[SeenRequest]:
        return [request for request in self.awaited if request.method != "initialize"]

    @property
    def cancelled(self) -> list[SeenRequest]:
        return [request for request in self.open if request.cancel_step is not None]

    @property
    def listens(self) -> list[SeenRequest]:
        return [each for each in self.open if each.is_listen and each.cancel_step is None]

    def with_id(self, request_id: object) -> list[SeenRequest]:
        """The open requests with exactly this id."""
        alike = self._by_spelling.get(_spelling(request_id), ()) if is_id(request_id) else ()
        return [each for each in alike if each.id == request_id]

    def find(
        self, request_id: object, exchange: object = None, *, only_there: bool = False
    ) -> SeenRequest | None:
        """The open request with this id or, failing that, with this id in another type."""
        alike = self._by_spelling.get(_spelling(request_id), [])
        if only_there:
            alike = [each for each in alike if each.exchange == exchange]
        if len(alike) <= 1:
            return alike[0] if alike else None
        # Where "1" is awaited and 1 no longer is, an answer to 1 may be either's, unless the peer
        # has shown that it leaves such a string as it is.
        if exact := [each for each in alike if each.id == request_id]:
            changeable = (each for each in alike if type(each.id) not in self._echoed_types)
            alike = [*exact, *changeable]
        return min(alike, key=lambda each: (not each.is_awaited, each.exchange != exchange))

    def enter(self, request: SeenRequest) -> None:
        request.number, self.count = self.count, self.count + 1
        self.open[request], self.latest = None, request
        alike = self._by_spelling.setdefault(_spelling(request.id), [])
        if alike:
            self.has_had_ambiguous = alike[-1].is_ambiguous = request.is_ambiguous = True
        alike.append(request)

    def cancel(self, request: SeenRequest, step: int) -> None:
        if request.cancel_step is None and request in self.open:
            request.cancel_step = step
            request.was_under_way = self.last_answered_step > request.step
            if self.keeps_cancelled:
                self._unread_cancels.append((step, request))
            else:
                self.close(request)

    def answer(self, request: SeenRequest, answer: Json, now: float) -> None:
        request.answer, request.answered_at = answer, now
        request.result = member(answer, "result")
        if "error" in answer:
            request.error = member(answer, "error")
            request.code = request.error.get("code")
        self.close(request)
        if request.step >= self.last_answered_step:
            self.last_answered_step, self.latest_answered = request.step, request
        is_echoed = answer.get("id") == request.id and not request.is_ambiguous
        if is_echoed and str(request.id).isdigit():
            self._echoed_types.add(type(answer["id"]))
        while self._unread_cancels and self._unread_cancels[0][0] < request.step:
            _, cancelled = self._unread_cancels.popleft()
            # Over HTTP a cancel can arrive before its request, and then it cancels nothing.
            if cancelled in self.open and (cancelled.was_under_way or not self.is_http):
                cancelled.cancel_read_at = now

    def close(self, request: SeenRequest) -> None:
        """Nothing more can come for `request`."""
        request.is_done = True
        del self.open[request]
        spelling = _spelling(request.id)
        alike = self._by_spelling.pop(spelling)
        if len(alike) > 1:
            self._by_spelling[spelling] = [each for each in alike if each is not request]
