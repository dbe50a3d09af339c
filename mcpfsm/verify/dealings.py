"""The client's view of one connection: what it has asked, what it is owed, and what it owes."""

from typing import Any

from attrs import Factory, define

from ..core.vocabulary import Json, RequestId, is_id, member
from .steps import CANCELLED, LISTEN, is_modern, meta_of, params_of


@define(eq=False)
class Asked:
    """One of the client's requests."""

    message: Json
    #: The index of its step, which is also its HTTP exchange.
    step: int
    sent_at: float
    #: How long it takes, if it is a slow call.
    duration: float
    #: Silence would be a fault. To an illegal request, it is a fair reaction.
    is_owed: bool
    #: The client did nothing wrong in sending it.
    is_legal: bool
    in_batch: bool
    #: How many requests the server had made by then.
    questions_before: int = 0
    #: Another open request has had the same id, but perhaps for its type.
    is_ambiguous: bool = False
    answer: Json | None = None
    #: The client has stopped waiting: it has an answer or an acknowledgement, or will get none.
    is_done: bool = False
    #: A later request was answered while this one ran, so the server had taken it up.
    was_overtaken: bool = False
    #: The index of the step that cancelled it.
    cancel_step: int | None = None
    #: When a request sent after that cancel was answered, by when the server had read the cancel.
    cancel_read_at: float | None = None

    @property
    def id(self) -> RequestId:
        request_id: RequestId = self.message["id"]
        return request_id

    @property
    def method(self) -> str:
        return str(self.message["method"])

    @property
    def is_modern(self) -> bool:
        return is_modern(self.message)

    @property
    def is_awaited(self) -> bool:
        return not self.is_done and self.cancel_step is None

    @property
    def token(self) -> Any:
        return meta_of(self.message).get("progressToken")

    @property
    def result(self) -> Json:
        return member(self.answer or {}, "result")


@define(eq=False)
class Dealings:
    asked: list[Asked] = Factory(list)
    #: The requests with no answer yet, cancelled ones included.
    open: list[Asked] = Factory(list)
    #: The server's requests with no reply yet.
    questions: list[Json] = Factory(list)
    question_count: int = 0
    #: Those that the server has since cancelled. A reply may still cross the cancel.
    withdrawn: list[Json] = Factory(list)
    #: The requests that ended in `input_required`, and have not been tried again.
    wanting_input: list[Asked] = Factory(list)

    @property
    def awaited(self) -> list[Asked]:
        return [asked for asked in self.open if asked.is_awaited]

    @property
    def running(self) -> list[Asked]:
        return [asked for asked in self.awaited if asked.method != "initialize"]

    @property
    def listens(self) -> list[Asked]:
        return [a for a in self.open if a.method == LISTEN and a.cancel_step is None]

    def find(self, request_id: object, exchange: int | None = None) -> Asked | None:
        """The open request with this id or, failing that, with this id in another type."""
        candidates = [asked for asked in self.open if exchange in (None, asked.step)]
        exact = [asked for asked in candidates if is_id(request_id) and asked.id == request_id]
        alike = [a for a in candidates if str(request_id) in (str(a.id), f"{a.id}.0")]
        # Where "1" is awaited and 1 no longer is, an answer to 1 may be either's, unless the
        # server has shown that it leaves such a string as it is.
        if exact:
            alike = [a for a in alike if a not in exact and not self._has_echoed(type(a.id))]
        return min([*exact, *alike], key=lambda asked: not asked.is_awaited, default=None)

    def _has_echoed(self, id_type: type) -> bool:
        """Whether an id of digits has come back unchanged in this type."""
        return any(
            asked.answer.get("id") == asked.id and type(asked.answer["id"]) is id_type
            for asked in self.asked
            if asked.answer and str(asked.id).isdigit() and not asked.is_ambiguous
        )

    def reported_on(self, message: object) -> Asked | None:
        """The latest request with the progress token that a notification carries."""
        token = params_of(message).get("progressToken") if isinstance(message, dict) else None
        bearers = (a for a in reversed(self.asked) if token is not None and a.token == token)
        return next(bearers, None)

    def has_reacted_to(self, asked: Asked) -> bool:
        """Whether the server has answered, or has since asked something that may hold it up."""
        return asked.is_done or self.question_count > asked.questions_before

    def enter(self, asked: Asked) -> None:
        asked.questions_before = self.question_count
        for other in self.open:
            if str(other.id) == str(asked.id):
                other.is_ambiguous = asked.is_ambiguous = True
        self.asked.append(asked)
        self.open.append(asked)

    def note_sent(self, message: Json, step: int) -> None:
        """Follow one of the client's notifications or replies."""
        if message.get("method") == CANCELLED:
            target = params_of(message).get("requestId")
            for asked in self.open:
                if asked.id == target and asked.cancel_step is None:
                    asked.cancel_step = step
        elif "method" not in message:
            for pile in (self.questions, self.withdrawn):
                pile[:] = [question for question in pile if question["id"] != message.get("id")]

    def note_answer(self, asked: Asked, answer: Json, now: float) -> None:
        asked.answer, asked.is_done = answer, True
        self.open.remove(asked)
        if asked.result.get("resultType") == "input_required":
            self.wanting_input.append(asked)
        for other in self.open:
            if other.cancel_step is None:
                other.was_overtaken |= other.step < asked.step
            elif other.cancel_step < asked.step and other.cancel_read_at is None:
                other.cancel_read_at = now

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
