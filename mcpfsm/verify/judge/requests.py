"""The client's view of one connection: what it has asked, what it is owed, and what it owes."""

from collections import Counter
from typing import Any

from attrs import Factory, define, field

from ...core.methods import LIST_KEYS
from ...core.vocabulary import META_SUBSCRIPTION, Json, RequestId, is_id, member
from ..messages import CANCELLED, LISTEN, is_modern, meta_of, params_of

#: The client numbers its requests from here, which leaves the server's first ids free to be shared.
FIRST_ID = 101


@define(eq=False)
class SentRequest:
    message: Json
    #: The index of its step, which is also its HTTP exchange.
    step: int
    sent_at: float
    #: How long it takes, if it is a slow call.
    duration: float
    #: Silence would be a fault. To an illegal request, it is a fair reaction.
    is_owed: bool
    #: There is no good reason to refuse it.
    is_legal: bool
    in_batch: bool
    #: How many requests the server had made by then.
    questions_before: int = 0
    #: Another open request has had the same id, but perhaps for its type.
    is_ambiguous: bool = False
    answer: Json | None = None
    #: It is long or in a batch, and an error with no id has come that seems to refuse it.
    seems_refused: bool = False
    #: The client has stopped waiting: it has an answer or an acknowledgement, or will get none.
    is_done: bool = False
    #: A later request was answered while this one ran, so the server had taken it up.
    was_overtaken: bool = False
    #: The index of the step that cancelled it.
    cancel_step: int | None = None
    #: When a request sent after that cancel was answered, by when the server had read the cancel.
    cancel_read_at: float | None = None

    # Read off the message once, as they are looked at for each later message.
    id: RequestId = field(init=False)
    method: str = field(init=False)
    params: Json = field(init=False)
    token: Any = field(init=False)
    is_modern: bool = field(init=False)

    def __attrs_post_init__(self) -> None:
        message = self.message
        self.id, self.method, self.params = (
            message["id"],
            str(message["method"]),
            params_of(message),
        )
        self.token, self.is_modern = meta_of(message).get("progressToken"), is_modern(message)

    @property
    def is_awaited(self) -> bool:
        return not self.is_done and self.cancel_step is None

    @property
    def result(self) -> Json:
        return member(self.answer or {}, "result")

    @property
    def error(self) -> Json:
        return member(self.answer or {}, "error")


@define(eq=False)
class Requests:
    is_http: bool = False
    sent: list[SentRequest] = Factory(list)
    by_id: dict[RequestId, list[SentRequest]] = Factory(dict)
    #: Those with no answer yet, cancelled ones included.
    open: list[SentRequest] = Factory(list)
    #: The index of the latest step that was answered. The server has read all that came before.
    last_answered_step: int = -1
    #: Those that ended in `input_required`, and have not been tried again.
    wanting_input: list[SentRequest] = Factory(list)
    #: The request that first gave out each cursor, by method and cursor.
    cursors: dict[tuple[str, str], SentRequest] = Factory(dict)
    #: How many cancels have named each id, as text.
    cancels: Counter[str] = Factory(Counter)

    #: The server's own requests that have no reply yet.
    questions: list[Json] = Factory(list)
    question_count: int = 0
    #: The questions that the server has since cancelled. A reply may still cross the cancel.
    withdrawn: list[Json] = Factory(list)

    @property
    def awaited(self) -> list[SentRequest]:
        return [request for request in self.open if request.is_awaited]

    @property
    def running(self) -> list[SentRequest]:
        return [request for request in self.awaited if request.method != "initialize"]

    @property
    def cancelled(self) -> list[SentRequest]:
        return [request for request in self.open if request.cancel_step is not None]

    @property
    def listens(self) -> list[SentRequest]:
        return [each for each in self.open if each.method == LISTEN and each.cancel_step is None]

    def fresh_id(self) -> int:
        number = FIRST_ID + len(self.sent)
        while number in self.by_id:
            number += 1
        return number

    def find(self, request_id: object, exchange: int | None = None) -> SentRequest | None:
        """The open request with this id or, failing that, with this id in another type."""
        candidates = [each for each in self.open if exchange in (None, each.step)]
        exact = [each for each in candidates if is_id(request_id) and each.id == request_id]
        alike = [each for each in candidates if str(request_id) in (str(each.id), f"{each.id}.0")]
        # Where "1" is awaited and 1 no longer is, an answer to 1 may be either's, unless the
        # server has shown that it leaves such a string as it is.
        if exact:
            alike = [e for e in alike if e not in exact and not self._has_echoed(type(e.id))]
        return min([*exact, *alike], key=lambda each: not each.is_awaited, default=None)

    def _has_echoed(self, id_type: type) -> bool:
        """Whether an id of digits has come back unchanged in this type."""
        return any(
            request.answer.get("id") == request.id and type(request.answer["id"]) is id_type
            for request in self.sent
            if request.answer and str(request.id).isdigit() and not request.is_ambiguous
        )

    def tagged_on(self, message: object) -> SentRequest | None:
        """The open listen whose id a notification carries."""
        tag = meta_of(message).get(META_SUBSCRIPTION) if isinstance(message, dict) else None
        return next((each for each in self.open if each.method == LISTEN and each.id == tag), None)

    def shareable_id(self) -> RequestId | None:
        """The id of one of the server's open requests that the client has not used itself."""
        return next((each["id"] for each in self.questions if each["id"] not in self.by_id), None)

    def reported_on(self, message: object) -> SentRequest | None:
        """The latest request with the progress token that a notification carries."""
        token = params_of(message).get("progressToken") if isinstance(message, dict) else None
        if token is None:
            return None
        return next((each for each in reversed(self.sent) if each.token == token), None)

    def answers_idle_cancel(self, message: object) -> bool:
        """Whether it is an error under an id that was cancelled when it was not running."""
        if not isinstance(message, dict) or "error" not in message:
            return False
        return self.cancels[str(message.get("id"))] > (self.find(message.get("id")) is not None)

    def has_reacted_to(self, request: SentRequest) -> bool:
        """Whether the server has answered, or has since asked something that may hold it up."""
        return request.is_done or self.question_count > request.questions_before

    def enter(self, request: SentRequest) -> None:
        request.questions_before = self.question_count
        for other in self.open:
            if str(other.id) == str(request.id):
                other.is_ambiguous = request.is_ambiguous = True
        self.sent.append(request)
        self.by_id.setdefault(request.id, []).append(request)
        self.open.append(request)

    def note_sent(self, message: Json, step: int) -> None:
        """Follow one of the client's notifications or replies."""
        if message.get("method") == CANCELLED:
            target = params_of(message).get("requestId")
            self.cancels[str(target)] += 1
            for request in self.open:
                if request.id == target and request.cancel_step is None:
                    request.cancel_step = step
        elif "method" not in message:
            for questions in (self.questions, self.withdrawn):
                questions[:] = [each for each in questions if each["id"] != message.get("id")]

    def note_answer(self, request: SentRequest, answer: Json, now: float) -> None:
        request.answer, request.is_done = answer, True
        self.open.remove(request)
        self.last_answered_step = max(self.last_answered_step, request.step)
        if request.result.get("resultType") == "input_required":
            self.wanting_input.append(request)
        cursor = request.result.get("nextCursor")
        if request.method in LIST_KEYS and isinstance(cursor, str):
            self.cursors.setdefault((request.method, cursor), request)
        for other in self.open:
            if other.cancel_step is None:
                other.was_overtaken |= other.step < request.step
            elif other.cancel_step < request.step and other.cancel_read_at is None:
                # Over HTTP a cancel can arrive before its request, and then it cancels nothing.
                other.cancel_read_at = now if other.was_overtaken or not self.is_http else None

    def note_question(self, question: Json) -> None:
        self.questions.append(question)
        self.question_count += 1

    def note_cancel(self, request_id: object) -> None:
        """The server withdraws a request of its own, or ends a listen."""
        withdrawn = [question for question in self.questions if question["id"] == request_id]
        for question in withdrawn:
            self.questions.remove(question)
            self.withdrawn.append(question)
        for listen in () if withdrawn else self.listens:
            if listen.id == request_id:
                self.open.remove(listen)
