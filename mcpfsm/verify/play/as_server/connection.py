"""One run of the client: its requests are held one at a time, while our steps are taken."""

from abc import abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Iterable
from functools import partial

from attrs import evolve

from ....core.vocabulary import CLIENT, META_SUBSCRIPTION, SERVER, Json, member
from ....monitor.acts import (
    ENDS_SERVER,
    LOSES_ANSWER,
    MISTAKE,
    NEWER_ERA,
    NO_COMMON_VERSION,
    NTH,
    OBSTACLE,
    OLDER_ERA,
    ON,
    SETTINGS,
    SILENCES,
    Act,
    act_of,
    anchor,
    anchor_of,
    has_only_obstacles,
    is_silent_probe,
    obstacles_in,
)
from ....monitor.details import Awaited, Exit, Setup
from ....monitor.messages import LISTEN, OPENING_METHODS, meta_of, with_params
from ....monitor.record import Record
from ....monitor.rules import CLIENT_FAILS
from ....monitor.steps import Pace, Step
from ....trace.recorder import record_of
from ...budget import Budget
from ...evidence.behaviour import input_of_server
from ...evidence.features import Features, features_of
from ...evidence.reactions import PeerInput, PeerReaction
from ...transports.base import LIMITS
from ...transports.serving.base import ClientListener, Event
from ..connection import PlayedConnection, WaitsInFull
from .answers import Answers, acknowledgement, progress_on, repeated_refusal, response
from .held import HeldRequest, ServedSession
from .profile import ClientProfile

#: How long a slow answer takes, and how long a deferred one waits for a later request.
_SLOW_SECONDS, _DEFERRAL_SECONDS = 0.3, 0.05
_PROGRESS_SECONDS = 0.2
_LONGEST_STALL = 1.5
#: How long the first run may take to send anything, if the timeout is less.
_FIRST_START_SECONDS = 30
#: A run with more requests than this is taken to be endless, whatever the client.
MOST_REQUESTS = 2000


class ServerConnection(PlayedConnection):
    """A subclass for each transport says how messages travel, and which acts it has."""

    def __init__(
        self,
        listener: ClientListener,
        profile: ClientProfile,
        answers: Answers,
        budget: Budget,
        waits_in_full: WaitsInFull,
        *,
        is_http: bool,
    ) -> None:
        super().__init__(Setup(tested=CLIENT, is_http=is_http), profile, budget, waits_in_full)
        self._listener, self.answers, self.profile = listener, answers, profile
        self.sessions: list[ServedSession] = []
        self.requests: list[HeldRequest] = []
        #: The index of the latest step with each act.
        self.acts = self.transcript.run.acts
        self._method_counts: Counter[str] = Counter()
        self._reactions: set[tuple[PeerInput, PeerReaction]] = set()
        #: The request at which steps are being taken. `advance` moves on from it.
        self.request: HeldRequest | None = None
        #: How the client's process ended, once it has.
        self.ended: Exit | None = None
        self.first_message_at: float | None = None
        #: The longest that the client has been quiet while it was owed nothing.
        self.longest_pause = 0.0
        self._waiting: deque[HeldRequest] = deque()
        self._deferred: list[HeldRequest] = []
        self._is_abandoned = False
        self._last_received = 0.0
        #: The session in which we hold a request until ours have been answered, and since when.
        self._awaiting: tuple[ServedSession, float] | None = None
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
        return not (request.is_done or request.silenced or request.session.was_ended)

    def close(self) -> None:
        self._listener.close()

    def play(self, script: Iterable[Step], until: Callable[[], object] = lambda: False) -> None:
        steps: dict[tuple[str, int], deque[Step]] = {}
        for step in script:
            steps.setdefault(anchor_of(step), deque()).append(step)
        while not until() and (request := self.advance()):
            due = steps.get((request.method, request.nth))
            while due and request not in self._deferred and not until():
                self.take(due.popleft())

    def advance(self) -> HeldRequest | None:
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
        if request is None or self.is_over or request.session.was_ended:
            return False
        step = self._adapt(step, request)
        if not self._is_in_place(step, request) or self.completes_known_fault(step):
            return False
        if step.pace >= Pace.PROMPT and is_answer(step):
            self.await_replies(request)
        return self._send(step, request)

    def receive(self, seconds: float) -> bool:
        if self.now - self._last_received > _LONGEST_STALL:
            self.transcript.add(Record("stall", session=self._latest_label))
        events = self._listener.poll(seconds)
        self._last_received = self.now
        for event in events:
            if isinstance(event, Exit):
                self._on_exit(event)
            else:
                self._on_event(event)
        return self.ended is None

    def features_of(self, step: Step) -> Features:
        # Past the opening, a fault is taken to be the same at whichever request it shows.
        method, nth = anchor_of(step)
        features = features_of(step) - {f"{NTH} {nth}"}
        return features if method in OPENING_METHODS else features - {f"{ON} {method}"}

    def reactions(self) -> Iterable[tuple[PeerInput, PeerReaction]]:
        return self._reactions

    # What a transport fills in.

    @abstractmethod
    def _on_event(self, event: Event) -> None: ...

    @abstractmethod
    def _can_send(self, step: Step, request: HeldRequest) -> bool: ...

    @abstractmethod
    def _exchange_for(self, step: Step, request: HeldRequest) -> int | None:
        """The HTTP exchange that the step goes on."""

    @abstractmethod
    def _deliver(self, step: Step, request: HeldRequest) -> None: ...

    @abstractmethod
    def _read_remaining_output(self, ended: Exit) -> None:
        """The client has exited. Take in what it sent before, and see what it left behind."""

    def _on_idle(self) -> None:
        """No request is waiting for us."""

    def _await_client(self) -> None:
        """The client is owed nothing. Wait for it to go on or exit."""
        profile, seconds = self.profile, self._wait_seconds(Awaited.NEXT_MOVE, self._latest_label)
        is_short = seconds < profile.full_wait
        if self.first_message_at is None:
            seconds = max(profile.timeout + 3 * profile.startup, _FIRST_START_SECONDS)
        elif any(session.was_ended for session in self.sessions):
            seconds += profile.short_wait  # It may be starting the server again.
        if not self._await_activity(seconds):
            self._abandon(Awaited.NEXT_MOVE, self._latest_label, is_short=is_short)

    def _abandon(self, awaited: Awaited, session: str | None, **wait: object) -> None:
        self.record_wait(awaited, self._last_activity, session, **wait)
        self._is_abandoned = True

    # Waiting.

    def _next_request(self) -> HeldRequest | None:
        if self._deferred and not self._waiting:
            self.wait_until(lambda: self._waiting, _DEFERRAL_SECONDS)
        if self._is_endless():
            self._abandon(Awaited.LAST_REQUEST, self._latest_label)
        elif self._waiting or self._deferred:
            request = self._waiting.popleft() if self._waiting else self._deferred.pop()
            if not request.is_done and not request.session.was_ended:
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
        count = len(self.requests)
        if count > MOST_REQUESTS or not self.profile.known.succeeds:
            return count > MOST_REQUESTS
        chosen = sum(not step.is_automatic for step in self.script)
        count -= sum(request.method == "ping" for request in self.requests)
        return count > 4 * (len(self.profile.methods) + chosen) + 20

    def _silenced(self) -> list[HeldRequest]:
        requests = (each for each in self.requests if each.silenced and not each.is_done)
        return [each for each in requests if not each.session.was_ended]

    def _keep_silent(self, request: HeldRequest) -> None:
        """Until the client gives up, or for the timeout. Then the answer was merely slow."""
        assert request.silenced is not None

        def is_given_up() -> bool:
            has_reopened = request.method in OPENING_METHODS and bool(self._waiting)
            return request.is_cancelled or has_reopened

        def has_reacted() -> bool:
            return is_given_up() or bool(self._waiting) or self.is_over

        step, since = request.silenced
        due = since + self.profile.timeout
        is_reporting = act_of(self.script[step]) is Act.REPORTS_FOR_EVER
        while is_reporting and self.now < due and not has_reacted():
            self._send(Step(progress_on(request, len(self.script)), is_automatic=True), request)
            self.wait_until(has_reacted, _PROGRESS_SECONDS)
        self.wait_until(has_reacted, due - self.now)
        is_probe = is_silent_probe(self.script[step])
        if is_reporting or (
            is_probe and self.profile.known.falls_back and not self.transcript.run.is_http
        ):
            has_come = has_reacted() or request.session.is_closed
            label = request.session.label
            self.record_wait(Awaited.TIMEOUT, since, label, step=step, has_come=has_come)
        if request.is_cancelled:
            self._answer_plainly(request)
        elif is_given_up():
            request.is_done = True
        elif not (self._waiting or self.is_over):
            self.profile.outwaits_timeout |= not (is_reporting or is_probe)
            self._answer_plainly(request)

    def await_replies(self, request: HeldRequest) -> None:
        """A server may need a reply before it can answer. Only the handshake cannot wait."""
        session = request.session
        if not session.questions or request.method in OPENING_METHODS:
            return
        seconds = self._wait_seconds(Awaited.ANSWER, session.label)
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
        self._stop_awaiting_replies(is_short=seconds < self.profile.full_wait and not is_settled())

    def _stop_awaiting_replies(self, *, is_short: bool) -> None:
        """The wait for them is over: it has run out, or the client has given its request up."""
        if self._awaiting is not None:
            (session, since), self._awaiting = self._awaiting, None
            if session.questions and self.now - since >= 0.9 * self.profile.short_wait:
                step = session.questions[0].step
                self.record_wait(Awaited.ANSWER, since, session.label, step=step, is_short=is_short)

    def _await_activity(self, seconds: float) -> bool:
        """False if nothing has come for that long but pings, which a stuck client may well send."""
        before = self._last_activity

        def has_gone_on() -> bool:
            return self._last_activity != before or self.is_over

        self.wait_until(lambda: has_gone_on() or self._waiting, seconds)
        return has_gone_on() or (bool(self._waiting) and self.now - before < seconds)

    def _wait_seconds(self, awaited: Awaited, session: str | None) -> float:
        profile, debts = self.profile, self.monitor.debts(awaited, session)
        if self.is_worth_full_wait(debts) and not self.transcript.run.is_explained:
            return profile.full_wait
        return min(profile.short_wait + 1.2 * profile.pause_before_failure, profile.full_wait)

    # The client's part.

    @property
    def _latest_label(self) -> str | None:
        return self.sessions[-1].label if self.sessions else None

    def _open_session(self) -> ServedSession:
        label = str(len(self.sessions) + 1) if self.sessions else None
        self.sessions.append(ServedSession(label, self.monitor.session(label)))
        return self.sessions[-1]

    def _close_session(self, session: ServedSession) -> None:
        """The client will send no more in it."""
        if not (session.is_closed or session.was_ended):
            self.transcript.add(Record("eof", CLIENT, session=session.label))

    def _on_output(self, data: bytes, channel: int, session: ServedSession) -> list[HeldRequest]:
        """`channel` is the process that read it, or its HTTP exchange."""
        record = record_of(CLIENT, data, LIMITS)
        record.session = session.label
        record.exchange = channel if self.transcript.run.is_http else None
        seen = self.transcript.add(record)
        assert seen is not None
        requests: list[HeldRequest] = []
        for each in seen.requests:
            self._method_counts[each.method] += 1
            nth, batch = self._method_counts[each.method], requests if each.in_batch else None
            requests.append(HeldRequest(each, session, nth, channel, batch))
            self.profile.note_request(requests[-1])
        for question in seen.answered:
            if given := self.transcript.inputs[question.step]:
                self._reactions.add(
                    (given, PeerReaction.REFUSED if question.error else PeerReaction.SERVED)
                )
        self.requests += requests
        if self.first_message_at is None:
            self.first_message_at = self._last_activity = self.now
        if not requests or any(request.method != "ping" for request in requests):
            self._note_activity(is_ours=False)
        self._waiting += requests
        return requests

    def _on_exit(self, ended: Exit) -> None:
        profile, quiet = self.profile, self.now - self._last_activity
        self._note_activity(is_ours=False)
        self._read_remaining_output(ended)
        self.ended = ended
        self._stop_awaiting_replies(is_short=False)
        if has_only_obstacles(self.script):
            profile.note_obstacles(obstacles_in(self.script), gets_past=not ended.failed)
        self.transcript.add(Record("exit", CLIENT, session=self._latest_label, detail=ended))
        if any(each.rule is CLIENT_FAILS for each in self.transcript.evidence.values()):
            profile.pause_before_failure = max(profile.pause_before_failure, quiet)
        for session in self.sessions:
            self._close_session(session)

    def _note_activity(self, *, is_ours: bool) -> None:
        if not is_ours:
            self.longest_pause = max(self.longest_pause, self.now - self._last_activity)
        self._last_activity, self._spoke_last = self.now, is_ours

    # Our part.

    def _answer_plainly(self, request: HeldRequest) -> None:
        if request.is_cancelled and Act.ANSWERS_LATE not in self.acts:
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

    def _refusal_for(self, request: HeldRequest) -> Json | None:
        return self._refusals.get(request.is_modern)

    def _adapt(self, step: Step, request: HeldRequest) -> Step:
        """The step, tied to this request and with the ids that the client has chosen this time."""
        message = step.message
        extra = {key: value for key, value in step.extra.items() if key not in (ON, NTH)}
        if isinstance(message, dict) and "result" in message:
            message = response(request, member(message, "result"))
        elif is_answer(step) and message.get("id") is not None:
            message = {**message, "id": request.seen.id}
        elif step.method == "notifications/progress":
            token = request.seen.meta.get("progressToken")
            message = with_params(message, progressToken=token)
        elif step.method and META_SUBSCRIPTION in meta_of(message) and request.session.listens:
            meta = {META_SUBSCRIPTION: request.session.listens[-1].seen.id}
            message = with_params(message, _meta=meta)
        return evolve(step, message=message, extra=anchor(request.method, request.nth) | extra)

    def _is_in_place(self, step: Step, request: HeldRequest) -> bool:
        act, session = act_of(step), request.session
        if act is Act.REPORTS_FOR_EVER and "progressToken" not in request.seen.meta:
            return False
        if step.message is None:
            is_new = act not in self.acts
            return is_new if act in SETTINGS else act is not None and self.is_holding
        if is_answer(step):
            if not self.is_holding:
                return False
            if "error" in step.message:  # Which a server may answer anything with.
                return True
            has_logged = any(each.method == "notifications/message" for each in self.script)
            declared = member(step.message, "result").get("capabilities")
            if has_logged and isinstance(declared, dict) and "logging" not in declared:
                return False
        if MISTAKE in step.extra:
            return not request.is_modern and bool(session.seen.agreement)
        if step.method and "id" in step.message and request.is_modern:
            return False  # The table cannot yet tell, during the probe, that we speak 2026-07-28.
        if step.method == "ping" and not request.is_modern:  # Quicker, for there may be hundreds.
            return bool(session.seen.offer) and step.message.get("id") not in session.used_ids
        return not self.monitor.would_be_mistake(self._record_of(step, request))

    def _send(self, step: Step, request: HeldRequest) -> bool:
        if step.pace is not Pace.JOINED:
            is_apart = self._spoke_last and step.pace >= Pace.PROMPT and step.message is not None
            self._listener.pause() if is_apart else self._listener.flush()
        if self.is_over or not self._can_send(step, request):
            return False
        act = act_of(step)
        self._record(step, request)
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

    def _record_of(self, step: Step, request: HeldRequest) -> Record:
        """An act that is no message is a record with none, unless it ends our output."""
        is_end = step.message is None and act_of(step) in ENDS_SERVER
        return Record(
            "eof" if is_end else "message",
            SERVER,
            step.message,
            session=request.session.label,
            exchange=self._exchange_for(step, request),
            partial=step.message is None and not is_end,
        )

    def _record(self, step: Step, request: HeldRequest) -> None:
        session, state = request.session, request.session.seen.observer.state
        record = self._record_of(step, request)
        seen = self.transcript.add_step(step, self.features_of(step), record)
        session.used_ids += [question.id for question in seen.requests]
        if state is not None and step.members and "method" in step.members[0]:
            self.transcript.inputs[seen.step] = input_of_server(step, state)
        if act_of(step) in SILENCES:
            request.silenced = seen.step, self.now

    def _note_refusal(self, step: Step, request: HeldRequest) -> None:
        """A server that lacks an era or a version lacks it for the rest of the run."""
        if refusal := member(step.message, "error"):
            self._refusals[request.is_modern] = refusal
            if step.extra[OBSTACLE] == NO_COMMON_VERSION:
                self._refusals[not request.is_modern] = refusal


def is_answer(step: Step) -> bool:
    return isinstance(step.message, dict) and "method" not in step.message
