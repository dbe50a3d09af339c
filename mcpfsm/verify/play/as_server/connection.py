"""One run of the client: its requests are held one at a time, while our steps are taken."""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial

from attrs import evolve

from ....core.rules.base import Rule
from ....core.vocabulary import META_SUBSCRIPTION, Json, member
from ....core.wire import quote
from ...acts import (
    LOSES_ANSWER,
    MISTAKE,
    NEWER_ERA,
    NO_COMMON_VERSION,
    NTH,
    OBSTACLE,
    OLDER_ERA,
    ON,
    SETTINGS,
    Act,
    act_of,
    anchor,
)
from ...budget import Budget
from ...judge.base import Outcome
from ...judge.client import ending
from ...judge.client.judge import ClientJudge
from ...judge.client.sessions import OPENING_METHODS, Request, Session
from ...messages import LISTEN, meta_of, with_params
from ...rules import BATCH_RECEIVE, CLIENT_HANGS, GIVES_UP, MAXIMUM_TIMEOUT, REPLIES
from ...steps import Pace, Step
from ...transports.base import Ended, Output
from ...transports.serving.base import Event, Listener
from ..connection import Connection, WaitsInFull
from .answers import Answers, acknowledgement, progress_on, repeated_refusal, response

#: How long a slow answer takes, and how long a deferred one waits for a later request.
_SLOW_SECONDS, _DEFERRAL_SECONDS = 0.3, 0.05
_PROGRESS_SECONDS = 0.2
_LONGEST_STALL = 1.5
#: How long the first run may take to send anything, if the timeout is less.
_FIRST_START_SECONDS = 30
#: A run with more requests than this is taken to be endless, whatever the client.
MOST_REQUESTS = 2000


class ServerConnection(Connection):
    """A subclass for each transport says how messages travel, and which acts it has."""

    judge: ClientJudge

    def __init__(
        self,
        listener: Listener,
        judge: ClientJudge,
        answers: Answers,
        budget: Budget,
        waits_in_full: WaitsInFull,
    ) -> None:
        super().__init__(judge, budget, waits_in_full)
        self._listener, self.answers, self.profile = listener, answers, judge.profile
        #: The request at which steps are being taken. `advance` moves on from it.
        self.request: Request | None = None
        #: How the client's process ended, once it has.
        self.ended: Ended | None = None
        self.first_message_at: float | None = None
        #: The longest that the client has been quiet while it was owed nothing.
        self.longest_pause = 0.0
        self._waiting: deque[Request] = deque()
        self._deferred: list[Request] = []
        self._is_abandoned = False
        self._last_received = 0.0
        #: The session in which we hold a request until ours have been answered, and since when.
        self._awaiting: tuple[Session, float] | None = None
        #: When either side last said anything, a client's pings apart, and whether that was us.
        self._last_activity, self._spoke_last = 0.0, False
        #: The error by which we said that we lack an era, keyed by whether that is 2026-07-28.
        self._refusals: dict[bool, Json] = {}

    @property
    def is_over(self) -> bool:
        return self.ended is not None or self._is_abandoned

    @property
    def is_holding(self) -> bool:
        """Whether the request at hand is still ours to answer."""
        request = self.request
        if request is None or request in self._deferred or self.is_over:
            return False
        return not (request.is_done or request.silenced or request.session.ended_by is not None)

    def close(self) -> None:
        self._listener.close()

    def play(self, script: Iterable[Step], until: Callable[[], object] = lambda: False) -> None:
        steps: dict[str, deque[Step]] = {}
        for step in script:
            at = anchor(str(step.extra.get(ON)), step.extra.get(NTH, 1))
            steps.setdefault(repr(at), deque()).append(step)
        while not until() and (request := self.advance()):
            due = steps.get(repr(anchor(request.method, request.nth)))
            while due and request not in self._deferred and not until():
                self.take(due.popleft())

    def advance(self) -> Request | None:
        """Give the request at hand its plain answer, if it needs one, and wait for the next."""
        if self.request is not None and self.is_holding:
            self._answer_plainly(self.request)
        self.request = None
        while self.request is None and not self.is_over:
            self.request = self._next_request()
        return self.request

    def take(self, step: Step) -> bool:
        """Take a step at the request at hand, unless it is out of place there."""
        request = self.request
        if request is None or self.is_over or request.session.ended_by is not None:
            return False
        step = self._fit(step, request)
        if not self._is_in_place(step, request) or self.completes_known_fault(step):
            return False
        if step.pace >= Pace.PROMPT and is_answer(step):
            self.await_replies(request)
        return self._send(step, request)

    def receive(self, seconds: float) -> bool:
        # If we were held up, the client may have given up on us with good reason.
        self.judge.is_explained |= self.now - self._last_received > _LONGEST_STALL
        events = self._listener.poll(seconds)
        self._last_received = self.now
        for event in events:
            if isinstance(event, Ended):
                self._on_exit(event)
            else:
                self._on_event(event)
        return self.ended is None

    # What a transport fills in.

    @abstractmethod
    def _on_event(self, event: Event) -> None: ...

    @abstractmethod
    def _can_send(self, step: Step, request: Request) -> bool: ...

    @abstractmethod
    def _exchange_for(self, step: Step, request: Request) -> int | None:
        """The HTTP exchange that the step goes on."""

    @abstractmethod
    def _deliver(self, step: Step, request: Request) -> None: ...

    @abstractmethod
    def _read_remaining_output(self, ended: Ended) -> None:
        """The client has exited. Take in what it sent before, and see what it left behind."""

    def _on_idle(self) -> None:
        """No request is waiting for us."""

    def _await_client(self) -> None:
        """The client is owed nothing. Wait for it to go on or exit, and judge it if it does not."""
        profile = self.profile
        rule = GIVES_UP if ending.has_obstacle(self.judge) else CLIENT_HANGS
        seconds = self._wait_seconds(rule)
        is_short = seconds < profile.full_wait
        if self.first_message_at is None:
            seconds = max(profile.timeout + 3 * profile.startup, _FIRST_START_SECONDS)
        elif any(session.ended_by is not None for session in self.judge.sessions):
            seconds += profile.short_wait  # It may be starting the server again.
        if not self._await_activity(seconds):
            ending.judge_hang(self.judge, is_busy=False, after_short_wait=is_short)
            self._is_abandoned = True

    # Waiting.

    def _next_request(self) -> Request | None:
        if self._deferred and not self._waiting:
            self.wait_until(lambda: self._waiting, _DEFERRAL_SECONDS)
        if self._is_endless():
            ending.judge_hang(self.judge, is_busy=True, after_short_wait=False)
            self._is_abandoned = True
        elif self._waiting or self._deferred:
            request = self._waiting.popleft() if self._waiting else self._deferred.pop()
            if not request.is_done and request.session.ended_by is None:
                if not (request.is_cancelled or request.batch or self._refusal_for(request)):
                    return request
                self._answer_plainly(request)
        elif silenced := self._silenced():
            self._keep_silent(silenced[0])
        else:
            self._on_idle()
            self._await_client()
        return None

    def _is_endless(self) -> bool:
        judge, count = self.judge, len(self.judge.requests)
        if count > MOST_REQUESTS or not self.profile.succeeds:
            return count > MOST_REQUESTS
        chosen = sum(not step.is_automatic for step in judge.script)
        count -= sum(request.method == "ping" for request in judge.requests)
        return count > 4 * (len(self.profile.methods) + chosen) + 20

    def _silenced(self) -> list[Request]:
        requests = (each for each in self.judge.requests if each.silenced and not each.is_done)
        return [each for each in requests if each.session.ended_by is None]

    def _keep_silent(self, request: Request) -> None:
        """Until the client gives up, or for the timeout. Then the answer was merely slow."""
        assert request.silenced is not None

        def is_given_up() -> bool:
            has_reopened = request.method in OPENING_METHODS and bool(self._waiting)
            return request.is_cancelled or has_reopened

        def has_reacted() -> bool:
            return is_given_up() or bool(self._waiting) or self.is_over

        step, since = request.silenced
        due = since + self.profile.timeout
        is_reporting = act_of(self.judge.script[step]) is Act.REPORTS_FOR_EVER
        while is_reporting and self.now < due and not has_reacted():
            self._send(
                Step(progress_on(request, len(self.judge.script)), is_automatic=True), request
            )
            self.wait_until(has_reacted, _PROGRESS_SECONDS)
        self.wait_until(has_reacted, due - self.now)
        if is_reporting:
            cause = f"Was still waiting for {quote(request.method)} after --timeout of progress."
            is_waiting = not (has_reacted() or request.session.is_closed)
            outcome = Outcome(MAXIMUM_TIMEOUT, cause if is_waiting else None)
            self.judge.record_outcome(outcome, request.session, subject=step)
        if request.is_cancelled:
            self._answer_plainly(request)
        elif is_given_up():
            request.is_done = True
        elif not (self._waiting or self.is_over):
            self.profile.outwaits_timeout |= not is_reporting
            self._answer_plainly(request)

    def await_replies(self, request: Request) -> None:
        """A server may need a reply before it can answer. Only the handshake cannot wait."""
        session = request.session
        if not session.questions or request.method in OPENING_METHODS:
            return
        seconds = self._wait_seconds(BATCH_RECEIVE if session.questions[0].in_batch else REPLIES)
        self._awaiting = session, self.now

        def is_settled() -> bool:
            return not session.questions or session.is_closed or request.is_cancelled

        def has_fewer(count: int) -> bool:
            return is_settled() or len(session.questions) < count

        # Each reply shows that the client is at work, and so starts the wait anew.
        while not is_settled():
            count = len(session.questions)
            if not self.wait_until(partial(has_fewer, count), seconds):
                break
        self._judge_replies(is_short=seconds < self.profile.full_wait and not is_settled())

    def _judge_replies(self, *, is_short: bool) -> None:
        """The wait for them is over: it has run out, or the client has given its request up."""
        if self._awaiting is not None:
            (session, since), self._awaiting = self._awaiting, None
            if session.questions and self.now - since >= 0.9 * self.profile.short_wait:
                self.judge.note_unanswered(session, after_short_wait=is_short)

    def _await_activity(self, seconds: float) -> bool:
        """False if nothing has come for that long but pings, which a stuck client may well send."""
        before = self._last_activity

        def has_gone_on() -> bool:
            return self._last_activity != before or self.is_over

        self.wait_until(lambda: has_gone_on() or self._waiting, seconds)
        return has_gone_on() or (bool(self._waiting) and self.now - before < seconds)

    def _wait_seconds(self, rule: Rule) -> float:
        profile = self.profile
        if self.waits_in_full(rule) and not self.judge.is_explained:
            return profile.full_wait
        return min(profile.short_wait + 1.2 * profile.pause_before_failure, profile.full_wait)

    # The client's part.

    def _on_output(self, output: Output, session: Session) -> list[Request]:
        requests = self.judge.note_output(output, session, self.now)
        if self.first_message_at is None:
            self.first_message_at = self._last_activity = self.now
        if not requests or any(request.method != "ping" for request in requests):
            self._note_activity(is_ours=False)
        self._waiting += requests
        return requests

    def _on_exit(self, ended: Ended) -> None:
        now = self.now
        quiet = now - self._last_activity
        self._note_activity(is_ours=False)
        self._read_remaining_output(ended)
        self.ended = ended
        self._judge_replies(is_short=False)
        ending.judge_exit(self.judge, ended, now, quiet)
        for session in self.judge.sessions:
            self.judge.note_close(session, now)

    def _note_activity(self, *, is_ours: bool) -> None:
        if not is_ours:
            self.longest_pause = max(self.longest_pause, self.now - self._last_activity)
        self._last_activity, self._spoke_last = self.now, is_ours

    # Our part.

    def _answer_plainly(self, request: Request) -> None:
        if request.is_cancelled and Act.ANSWERS_LATE not in self.judge.acts:
            request.is_done = True
            return
        self.await_replies(request)
        refusal = self._refusal_for(request)
        message: object = self.answers.plain(request)
        if request.batch is not None:
            message = [self.answers.plain(each) for each in request.batch]
        elif refusal:
            message = repeated_refusal(request, refusal)
        elif request.method == LISTEN and request.is_modern:
            message = acknowledgement(request)
            request.session.listens.append(request)
        self._send(Step(message, is_automatic=True), request)
        for each in request.batch or [request]:
            each.is_done = True

    def _refusal_for(self, request: Request) -> Json | None:
        return self._refusals.get(request.is_modern)

    def _fit(self, step: Step, request: Request) -> Step:
        """The step, tied to this request and with the ids that the client has chosen this time."""
        message = step.message
        extra = {key: value for key, value in step.extra.items() if key not in (ON, NTH)}
        if isinstance(message, dict) and "result" in message:
            message = response(request, member(message, "result"))
        elif is_answer(step):
            message = {**message, "id": request.id}
        elif step.method == "notifications/progress":
            token = meta_of(request.message).get("progressToken")
            message = with_params(message, progressToken=token)
        elif step.method and META_SUBSCRIPTION in meta_of(message) and request.session.listens:
            meta = {META_SUBSCRIPTION: request.session.listens[-1].id}
            message = with_params(message, _meta=meta)
        return evolve(step, message=message, extra=anchor(request.method, request.nth) | extra)

    def _is_in_place(self, step: Step, request: Request) -> bool:
        act, session = act_of(step), request.session
        if act is Act.REPORTS_FOR_EVER and "progressToken" not in meta_of(request.message):
            return False
        if step.message is None:
            is_new = act not in self.judge.acts
            return is_new if act in SETTINGS else act is not None and self.is_holding
        if is_answer(step):
            if not self.is_holding:
                return False
            if "error" in step.message:  # Which a server may answer anything with.
                return True
            has_logged = any(each.method == "notifications/message" for each in self.judge.script)
            declared = member(step.message, "result").get("capabilities")
            if has_logged and isinstance(declared, dict) and "logging" not in declared:
                return False
        if MISTAKE in step.extra:
            return not request.is_modern and bool(session.agreement)
        if step.method and "id" in step.message and request.is_modern:
            return False  # The table cannot yet tell, during the probe, that we speak 2026-07-28.
        if step.method == "ping" and not request.is_modern:  # Quicker, for there may be hundreds.
            return bool(session.offer) and step.message.get("id") not in session.used_ids
        return not self.judge.would_break_rule(step, session, self._exchange_for(step, request))

    def _send(self, step: Step, request: Request) -> bool:
        if step.pace is not Pace.JOINED:
            is_apart = self._spoke_last and step.pace >= Pace.PROMPT and step.message is not None
            self._listener.pause() if is_apart else self._listener.flush()
        if self.is_over or not self._can_send(step, request):
            return False
        act = act_of(step)
        self.judge.note_step(step, request, self._exchange_for(step, request), self.now)
        self._deliver(step, request)
        request.is_done |= is_answer(step) or act in LOSES_ANSWER
        if step.extra.get(OBSTACLE) in (OLDER_ERA, NEWER_ERA, NO_COMMON_VERSION):
            self._note_refusal(step, request)
        if act is Act.WAITS:
            self.idle(_SLOW_SECONDS)
        elif act is Act.DEFERS:
            self._deferred.append(request)
        if act not in SETTINGS and not (step.is_automatic and request.method == "ping"):
            self._note_activity(is_ours=True)
        return True

    def _note_refusal(self, step: Step, request: Request) -> None:
        """A server that lacks an era or a version lacks it for the rest of the run."""
        if refusal := member(step.message, "error"):
            self._refusals[request.is_modern] = refusal
            if step.extra[OBSTACLE] == NO_COMMON_VERSION:
                self._refusals[not request.is_modern] = refusal


def is_answer(step: Step) -> bool:
    return isinstance(step.message, dict) and "method" not in step.message
