"""The client's end of one connection: taking steps, and all the waiting that goes with it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from attrs import evolve

from ....core.methods import ACKNOWLEDGED
from ....core.vocabulary import Json
from ....core.wire import quote
from ...budget import Budget
from ...errors import Stopped
from ...judge.base import Outcome
from ...judge.profile import Profile
from ...judge.requests import SentRequest
from ...judge.server import ServerJudge
from ...messages import (
    DISCOVER,
    LISTEN,
    PLAIN_REQUESTS,
    meta_of,
    reply_to,
)
from ...rules import (
    BATCH_RECEIVE,
    CHANGE_NOTIFIED,
    CHILDREN_EXIT,
    EXIT_ON_EOF,
    HANG,
    LIST_CHANGED,
    LONG_MESSAGE,
)
from ...steps import Pace, Step
from ...transports.base import Ended, Output, Transport
from ..connection import Connection, WaitsInFull
from .fitting import fit

#: Seconds for what follows an answer at once, such as a second answer.
_LINGER = 0.005
#: The share of a slow call after which it is well under way.
_MIDWAY = 0.3
#: Seconds that a server's children get to notice that it has exited.
_CHILDREN_SECONDS = 1.0
#: Seconds for a change notification to follow its call, since a server may gather several.
_CHANGE_SECONDS = 1.0
#: A silence of this many seconds is worth a warning, should the budget end in the middle of it.
_NOTABLE_SILENCE = 1.0
#: Bounds on a server that talks, or asks, without end.
_MOST_RECORDS, _MOST_QUESTIONS = 20_000, 64
_EXIT = "exit"


class ClientConnection(Connection):
    judge: ServerJudge

    def __init__(
        self, transport: Transport, profile: Profile, budget: Budget, waits_in_full: WaitsInFull
    ) -> None:
        super().__init__(ServerJudge(profile, is_http=transport.is_http), budget, waits_in_full)
        self.transport, self.profile = transport, profile
        transport.seconds_left = lambda: 0.0 if budget.is_interrupted else budget.left
        self.requests = self.judge.requests
        self.ended: Ended | None = None
        #: When the server first showed that it was reading.
        self.up_since: float | None = None
        self._gave_up = False
        #: The longest wait since the last step, which a replay has to make as well.
        self._waited = Pace.PROMPT

    @property
    def is_over(self) -> bool:
        return self._gave_up or self.judge.input_ended or self.judge.server_ended

    def close(self) -> None:
        self.transport.close()

    def play(self, script: Iterable[Step], until: Callable[[], object] = lambda: False) -> None:
        for step in script:
            if until():
                return
            self.take(step)
        self.wait(Pace.PROMPT)
        if not until():
            self.finish()

    def take(self, step: Step) -> SentRequest | None:
        """Wait as the step's pace says, send it, and return the request that it made."""
        self.wait(step.pace)
        fitted = fit(self, step)
        if self.is_over or fitted is None or self.completes_known_fault(fitted):
            return None
        count = len(self.requests.sent)
        self._send(evolve(fitted, pace=self._waited))
        if not step.is_automatic:
            self._waited = Pace.JOINED
        request = self.requests.sent[count] if len(self.requests.sent) > count else None
        if step.message is None:
            self._await_exit()
        elif step.withholds_replies and request is not None and request.is_owed:
            self._await_or_give_up([request], lambda: request.is_done)
        return request

    def wait(self, pace: Pace) -> None:
        if self.is_over or pace is Pace.JOINED or not self.judge.script:
            return
        self._waited = max(self._waited, pace)
        self.budget.check()
        self.receive(0)
        if pace >= Pace.PROMPT and not self._await_quick_answers():
            self.settle()  # If it has hung, there is no point in going on.
        if pace >= Pace.PROMPT:
            self._await_change()
        if pace is Pace.MIDWAY and (slow := [r for r in self.requests.running if r.duration]):
            self.idle(self._began(slow[-1]) + _MIDWAY * slow[-1].duration - self.now)
        if pace is Pace.SETTLED:
            self.settle()

    def settle(self) -> None:
        """Answer the server's requests, and wait for every answer that it owes."""
        self._waited = Pace.SETTLED
        self._await_quick_answers()
        for _ in range(_MOST_QUESTIONS):
            self._await_answers()
            if self.is_over or not self.requests.questions:
                break
            self._send(Step(reply_to(self.requests.questions[0]), is_automatic=True))
        self._await_change()
        for request in self.requests.cancelled:
            if request.duration:  # Watch it for as long as it would have taken.
                self.judge.occasions.add("silence")
                due = self._began(request) + 1.25 * request.duration
                self.await_answer(request, due - self.now)

    def check_alive(self, *, is_last: bool = False) -> None:
        """Settle, send a harmless request, and settle again."""
        self.settle()
        if message := self._plain_request():
            self.take(Step(message, is_automatic=is_last))
            self.settle()
        else:  # Only time can show whether it is about to exit.
            starting = 1.5 * (self.profile.startup or 0.0) if self.up_since is None else 0.0
            self.idle(max(0.0, starting - self.now) + 5 * _LINGER)

    def finish(self) -> None:
        self.settle()
        self.idle(_LINGER)
        self.check_alive(is_last=True)

    def end_input(self) -> None:
        self.take(Step(None))

    def await_answer(self, request: SentRequest, seconds: float) -> None:
        """Wait for an answer that may rightly never come, or until the server has a question."""
        requests = self.requests
        self.wait_until(lambda: request not in requests.open or requests.questions, seconds)

    # Sending.

    def _plain_request(self) -> Json | None:
        """A harmless request in the era in use, if any is legal yet."""
        envelope = {"jsonrpc": "2.0", "id": self.requests.fresh_id()}
        if self.judge.is_ready:
            return {**envelope, "method": "ping"}
        served = (r for r in self.requests.sent if r.is_modern and r.is_legal and r.result)
        if model := next(served, None):
            meta = {k: v for k, v in meta_of(model.message).items() if k != "progressToken"}
            return {**envelope, "method": DISCOVER, "params": {"_meta": meta}}
        return None

    def _send(self, step: Step) -> None:
        exchange = len(self.judge.script)
        self.judge.note_step(step, self.now)
        self.transport.send(step, exchange)

    # Waiting.

    def _began(self, request: SentRequest) -> float:
        return max(request.sent_at, self.up_since or 0.0)

    def wait_seconds(self, kind: str, *, in_full: bool) -> float:
        is_starting = self.up_since is None
        extra = self.profile.start_seconds(in_full=in_full) if is_starting else 0.0
        return self.profile.wait_seconds(kind, in_full=in_full) + extra

    def _await_quick_answers(self) -> bool:
        """Wait a little, and judge nothing. False if one is missing for no reason that shows."""
        requests = self.requests
        # A batch is answered as a whole.
        slow_steps = {request.step for request in requests.awaited if request.duration}
        for request in requests.awaited:
            if request.step in slow_steps:
                continue
            due = self._began(request) + self.wait_seconds(request.method, in_full=False)
            is_in = self.wait_until(partial(requests.has_reacted_to, request), due - self.now)
            if request.is_owed and not (is_in or slow_steps or requests.questions):
                return False
        return True

    def _await_answers(self) -> None:
        """Return once all are in, or the server has a question, or one is overdue."""
        requests = self.requests
        while (awaited := requests.awaited) and not (self.is_over or requests.questions):
            self._await_or_give_up(
                awaited, lambda: len(requests.awaited) < len(awaited) or requests.questions
            )

    def _await_or_give_up(
        self, awaited: list[SentRequest], has_progressed: Callable[[], object]
    ) -> None:
        """Wait for news of these requests. With none, give up the first, and blame the server."""
        first = next((request for request in awaited if request.is_owed), awaited[0])
        rule = BATCH_RECEIVE if first.in_batch else HANG
        in_full = first.is_owed and self.waits_in_full(rule)
        work = self._seconds_of_open_calls()
        seconds = self.wait_seconds(first.method, in_full=in_full) + (2 if in_full else 1.25) * work
        if not first.is_owed:
            seconds -= self.now - self._began(first)
        with self._recording_if_stopped(work, partial(self._record_silence, first, in_full=False)):
            self.wait_until(lambda: has_progressed() or first.seems_refused, seconds)
            if has_progressed():
                return
            if first.seems_refused and self._answers_later_request(first, in_full=in_full):
                in_full = True  # No wait could show more.
        if first.answer is not None:
            return
        first.is_done = True
        self._record_silence(first, in_full=in_full)

    def _answers_later_request(self, refused: SentRequest, *, in_full: bool) -> bool:
        """Whether the server has moved on from a request, with nothing more to say to it."""
        if (message := self._plain_request()) is None:
            return False
        self._send(Step(message, is_automatic=True))
        later = self.requests.sent[-1]
        seconds = self.wait_seconds(later.method, in_full=in_full)
        has_moved_on = self.wait_until(lambda: later.is_done or refused.answer, seconds)
        # The two answers may have changed places.
        self.wait_until(lambda: refused.answer, self.wait_seconds(later.method, in_full=False))
        return has_moved_on

    def _await_change(self) -> None:
        changes, script = self.judge.changes, self.judge.script
        if self.is_over or self.judge.mixed_eras:
            return
        if changes.missing(script):
            in_full = self.waits_in_full(CHANGE_NOTIFIED)
            self.wait_until(lambda: not changes.missing(script), self.change_seconds(in_full))
            if (missed := changes.missing(script)) and not self.is_over:
                outcome = missed.outcome(self.profile, self.judge.observer.version)
                details = {"after_short_wait": not in_full, "comparison": missed}
                self.judge.record_outcome(outcome, missed.call, **details)
                changes.conclude_call()
        self.judge.judged.update([CHANGE_NOTIFIED] * changes.was_tested)
        self._await_list_changed()

    def _await_list_changed(self) -> None:
        lists = self.judge.lists
        self.judge.judged.update([LIST_CHANGED] * lists.was_tested)
        if not lists.unannounced:
            return
        in_full = self.waits_in_full(LIST_CHANGED)
        self.wait_until(lambda: not lists.unannounced, self.wait_seconds("", in_full=in_full))
        while lists.unannounced and not self.is_over:
            notification, request = lists.unannounced.popitem()
            cause = f"The result of {request.method} changed, and no {notification} came."
            outcome = Outcome(LIST_CHANGED, cause)
            self.judge.record_outcome(outcome, request, after_short_wait=not in_full)

    def change_seconds(self, in_full: bool) -> float:
        return self.wait_seconds("tools/call", in_full=False) + _CHANGE_SECONDS * in_full

    def _record_silence(self, request: SentRequest, *, in_full: bool) -> None:
        if request.seems_refused and not request.in_batch:
            cause = "Answered a long request with an error that has no id."
            self.judge.record_outcome(Outcome(LONG_MESSAGE, cause), request)
        if self.is_over or not request.is_owed:
            return
        self._gave_up = True
        step = self.judge.script[request.step]
        cause = f"Never answered {quote(request.method)} (id {quote(request.id)})"
        if request.in_batch:
            outcome, signature = Outcome(BATCH_RECEIVE, f"{cause} in a batch."), "batch"
        elif step.withholds_replies and self.requests.questions:
            question = quote(self.requests.questions[0]["method"])
            outcome = Outcome(HANG, f"{cause} while its own {question} awaited a reply.")
            signature = "blocked"
        else:
            outcome = Outcome(HANG, f"{cause}.")
            tool = request.params.get("name") if request.method == "tools/call" else ""
            signature = "any" if request.method in PLAIN_REQUESTS else f"{request.method} {tool}"
        self.judge.record_outcome(
            outcome, request, signature=signature, after_short_wait=not in_full
        )

    def _await_exit(self) -> None:
        def record(in_full: bool) -> None:
            outcome = Outcome(EXIT_ON_EOF, "The server went on running after its input had ended.")
            self.judge.record_outcome(outcome, after_short_wait=not in_full)

        in_full, since, work = (
            self.waits_in_full(EXIT_ON_EOF),
            self.now,
            self._seconds_of_open_calls(),
        )
        work += self.judge.tasks.seconds_of_open_tasks
        seconds = self.wait_seconds(_EXIT, in_full=in_full) + 2 * work
        with self._recording_if_stopped(work, partial(record, False)):
            has_exited = self.wait_until(lambda: self.judge.server_ended, seconds)
        if has_exited:
            self.profile.note_latency(_EXIT, max(0.0, self.now - since - work))
            self._await_children()
        elif not self.transport.is_http:
            record(in_full)

    def _seconds_of_open_calls(self) -> float:
        """The seconds that the open calls take, since a server may work through them one by one.

        That includes a cancelled call, until something sent after its cancel has been answered.
        """
        return sum(each.duration for each in self.requests.open if each.cancel_read_at is None)

    @contextmanager
    def _recording_if_stopped(self, work: float, note: Callable[[], object]) -> Iterator[None]:
        """Should the budget end well into a wait, keep that as a sign, so that the user is told."""
        since = self.now
        try:
            yield
        except Stopped:
            if self.up_since is not None and self.now - since > _NOTABLE_SILENCE + work:
                note()
            raise

    def _await_children(self) -> None:
        in_full = self.waits_in_full(CHILDREN_EXIT)
        give_up = self.now + (_CHILDREN_SECONDS if in_full else 10 * _LINGER)
        while (remain := self.transport.has_processes()) and self.now < give_up:
            self.budget.check()
            self.transport.poll(2 * _LINGER)
        if remain is not None:
            cause = "The server exited, and left processes of its own running."
            outcome = Outcome(CHILDREN_EXIT, cause if remain else None)
            self.judge.record_outcome(outcome, after_short_wait=not in_full)

    # Receiving.

    def receive(self, seconds: float) -> bool:
        if self._gave_up or self.judge.server_ended:
            return False
        arrivals = self.transport.poll(seconds)
        for arrival in arrivals:
            if self._gave_up or self.judge.server_ended:
                break
            if isinstance(arrival, Output):
                self._note_output(arrival)
            elif isinstance(arrival, Ended):
                self.ended = arrival
                self.judge.note_end(arrival, self.now)
            else:
                self.judge.note_reply(arrival)
        # A server may hang up on a client that leaves its ping unanswered.
        for question in self.requests.questions[:]:
            if question["method"] == "ping" and not self.is_over:
                self._send(Step(reply_to(question), Pace.HURRIED, is_automatic=True))
        return bool(arrivals) or not self.transport.is_instant

    def _note_output(self, output: Output) -> None:
        now, was_up, requests = self.now, self.up_since is not None, self.requests
        awaited = requests.awaited
        is_busy = self.is_over or any(request.duration for request in awaited)
        answered = self.judge.note_output(output, now)
        # A banner, or a log of its start-up, does not show that it is reading.
        is_reading = answered or ACKNOWLEDGED in self.judge.occasions or self.judge.has_stray_answer
        if is_reading and not was_up:
            self.up_since = now
            self.profile.startup = max(now, 0.7 * (self.profile.startup or 0.0))
        for request in answered if was_up and not is_busy else ():
            was_held_up = request.questions_before < requests.question_count or request.in_batch
            if not (request.duration or was_held_up or request.method == LISTEN):
                self.profile.note_latency(request.method, now - self._began(request))
        self._gave_up |= len(self.judge.trace) > _MOST_RECORDS
