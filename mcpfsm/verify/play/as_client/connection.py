"""The client's end of one connection: taking steps, and all the waiting that goes with it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial

from attrs import evolve

from ....core.methods import ACKNOWLEDGED
from ....core.vocabulary import CLIENT, SERVER, Json, is_id
from ....monitor.details import Awaited, Exit, Setup
from ....monitor.excuses import mistakes_of_form
from ....monitor.messages import CANCELLED, DISCOVER, PLAIN_REQUESTS, meta_of, params_of
from ....monitor.record import Record
from ....monitor.requests import SeenRequest
from ....monitor.rows import Debt
from ....monitor.rules import ALL_RULES
from ....monitor.run import STRAY_ANSWER
from ....monitor.steps import Disruption, Pace, Step
from ....monitor.tasks import StartedTask
from ....trace.recorder import record_of
from ...budget import Budget
from ...errors import Stopped
from ...evidence.behaviour import input_of_client, reactions_of_server
from ...evidence.features import Features, features_of
from ...evidence.reactions import PeerInput, PeerReaction
from ...messages import reply_to
from ...transports.base import LIMITS, Arrival, Output, Transport
from ..connection import PlayedConnection, WaitsInFull
from .adapting import adapt
from .profile import ServerProfile
from .sent import Sent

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
_MOST_MESSAGES, _MOST_QUESTIONS = 20_000, 64
_EXIT = "exit"
_SIGNS_OF_READING = {ACKNOWLEDGED, STRAY_ANSWER}


class ClientConnection(PlayedConnection):
    """Over HTTP it may be one of several clients. They share a recording, and each wait."""

    def __init__(
        self,
        transport: Transport,
        profile: ServerProfile,
        budget: Budget,
        waits_in_full: WaitsInFull,
    ) -> None:
        setup = Setup(tested=SERVER, is_http=transport.is_http, is_local=transport.is_local)
        super().__init__(setup, profile, budget, waits_in_full)
        self.profile = profile
        transport.seconds_left = lambda: 0.0 if budget.is_interrupted else budget.left
        self.clients: dict[int, ClientConnection] = {}
        self._join(transport, 0)

    def _join(self, transport: Transport, number: int) -> None:
        """Set up all that is one client's own."""
        self.transport, self.number, self.clients[number] = transport, number, self
        self._label = str(number) if number else None
        self.session = self.monitor.session(self._label)
        self.requests, self.history = self.session.requests[CLIENT], Sent(self.session)
        #: For a script from another connection: which task of this one each of its ids stands for.
        self.stand_ins: dict[str, StartedTask] = {}
        #: When the server first showed that it was reading.
        self.up_since: float | None = None
        self._gave_up = self._is_stalled = False
        #: The longest wait since the last step, which a replay has to make as well.
        self._waited = Pace.PROMPT

    @property
    def is_over(self) -> bool:
        return self._gave_up or self._is_stalled or bool(self.session.ended)

    def client(self, number: int) -> "ClientConnection | None":
        """The client with this number, which is connected if need be and if that can be done."""
        if number not in self.clients and (transport := self.transport.another()):
            other = copy(self)
            other._join(transport, number)
            other.up_since, other._gave_up = self.up_since, self._gave_up
        return self.clients.get(number)

    def close(self) -> None:
        for each in self.clients.values():
            each.transport.close()

    def play(self, script: Iterable[Step], until: Callable[[], object] = lambda: False) -> None:
        for step in script:
            if until():
                return
            if client := self.client(step.client):
                client.take(step)
        self.wait(Pace.PROMPT)
        if not until():
            self.finish()

    def take(self, step: Step) -> SeenRequest | None:
        """Wait as the step's pace says, send it, and return the request that it made."""
        self.wait(step.pace)
        adapted = adapt(self, step)
        if self.is_over or adapted is None or self.completes_known_fault(adapted):
            return None
        request = self._send(evolve(adapted, pace=self._waited))
        for each in () if step.is_automatic else self.clients.values():
            each._waited = Pace.JOINED
        self._is_stalled |= step.disruption is Disruption.STALLED and self.transport.is_http
        if step.message is None:
            self._await_exit()
        elif step.withholds_replies and request is not None and request.is_owed:
            self._await_or_give_up([request], lambda: request.is_done)
        return request

    def wait(self, pace: Pace) -> None:
        for each in self.clients.values():
            each._wait(pace)

    def _wait(self, pace: Pace) -> None:
        if self.is_over or pace is Pace.JOINED or not self.script:
            return
        self._waited = max(self._waited, pace)
        self.budget.check()
        self.receive(0)
        if pace >= Pace.PROMPT and not self._await_quick_answers():
            self._settle()  # If it has hung, there is no point in going on.
        if pace >= Pace.PROMPT:
            self._await_change()
        if pace is Pace.MIDWAY and (slow := [r for r in self.requests.running if r.duration]):
            self.idle(self._began(slow[-1]) + _MIDWAY * slow[-1].duration - self.now)
        if pace is Pace.SETTLED:
            self._settle()

    def settle(self) -> None:
        """Answer the server's requests, and wait for every answer that it owes."""
        for each in self.clients.values():
            each._settle()

    def _settle(self) -> None:
        if self._is_stalled or (self.number and self.is_over):
            return
        self._waited = Pace.SETTLED
        self._await_quick_answers()
        for _ in range(_MOST_QUESTIONS):
            self._await_answers()
            if self.is_over or not self.history.questions:
                break
            self._send(Step(reply_to(self.history.questions[0]), is_automatic=True))
        self._await_change()
        for request in self.requests.cancelled:
            if request.duration:  # Watch it for as long as it would have taken.
                self.transcript.run.peer_actions.add("silence")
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
        for each in self.clients.values():
            if each is self or not each.is_over:
                each.check_alive(is_last=True)
                each._await_change(Awaited.STREAM_END)

    def end_input(self, disruption: Disruption | None = None) -> None:
        self.take(Step(None, disruption=disruption))

    def await_answer(self, request: SeenRequest, seconds: float) -> None:
        """Wait for an answer that may rightly never come, or until the server has a question."""
        self.wait_until(
            lambda: request not in self.requests.open or self.history.questions, seconds
        )

    def features_of(self, step: Step) -> Features:
        added, by_id = set(mistakes_of_form(step)), self.history.by_id
        if step.method == CANCELLED:
            target = params_of(step.message).get("requestId")
            named = by_id.get(target, []) if is_id(target) else []
            is_open = bool(named) and named[-1] in self.requests.open
            added.add("open" if is_open else "ended" if named else "unknown")
        elif step.method and is_id(request_id := step.message.get("id")) and request_id in by_id:
            added.add("id again")
        is_known = step.method == DISCOVER and self.profile.speaks_modern
        if step.method in PLAIN_REQUESTS and self.session.offer is None and not is_known:
            added.add(f"opening {step.method}")
        return features_of(evolve(step, client=self.number)) | added

    def reactions(self) -> Iterable[tuple[PeerInput, PeerReaction]]:
        return reactions_of_server(self.session, self.history.sent, self.transcript.inputs)

    # Sending.

    def _plain_request(self) -> Json | None:
        """A harmless request in the era in use, if any is legal yet."""
        envelope = {"jsonrpc": "2.0", "id": self.history.fresh_id()}
        if self.session.is_ready:
            return {**envelope, "method": "ping"}
        served = (r for r in self.history.sent if r.is_modern and r.is_legal and r.result)
        if model := next(served, None):
            meta = {k: v for k, v in meta_of(model.message).items() if k != "progressToken"}
            return {**envelope, "method": DISCOVER, "params": {"_meta": meta}}
        return None

    def _send(self, step: Step) -> SeenRequest | None:
        """Returns the first request in it."""
        observer, index = self.session.observer, len(self.script)
        state, step = observer.state, evolve(step, client=self.number)
        record = Record("eof" if step.message is None else "message", CLIENT, session=self._label)
        if self.transport.is_http and step.message is not None:
            record.exchange = index
        seen = self.transcript.add_step(step, self.features_of(step), record)
        self.history.note(seen)
        if state and observer.edge and not self.transcript.run.has_ambiguous_ids:
            broken = [ALL_RULES[violation.rule] for violation in seen.violations]
            kind = observer.edge.kind.value
            self.transcript.inputs[index] = input_of_client(step, state, kind, broken)
        self.transport.send(step, index)
        return next(iter(seen.requests), None)

    # Waiting.

    def _began(self, request: SeenRequest) -> float:
        return max(request.sent_at, self.up_since or 0.0)

    def wait_seconds(self, kind: str, *, in_full: bool) -> float:
        is_starting = self.up_since is None
        extra = self.profile.start_seconds(in_full=in_full) if is_starting else 0.0
        return self.profile.wait_seconds(kind, in_full=in_full) + extra

    def _await_quick_answers(self) -> bool:
        """Wait a little, and give nothing up. False if one is missing for no reason that shows."""
        requests = self.requests
        # A batch is answered as a whole.
        slow_steps = {request.step for request in requests.awaited if request.duration}
        for request in requests.awaited:
            if request.step in slow_steps:
                continue
            due = self._began(request) + self.wait_seconds(request.method, in_full=False)
            is_in = self.wait_until(partial(self._has_reacted_to, request), due - self.now)
            if request.is_owed and not (is_in or slow_steps or self.history.questions):
                return False
        return True

    def _has_reacted_to(self, request: SeenRequest) -> bool:
        return request.is_done or self.history.has_asked_since(request)

    def _await_answers(self) -> None:
        """Return once all are in, or the server has a question, or one is overdue."""
        requests = self.requests
        while (awaited := requests.awaited) and not (self.is_over or self.history.questions):
            self._await_or_give_up(
                awaited, lambda: len(requests.awaited) < len(awaited) or self.history.questions
            )

    def _await_or_give_up(
        self, awaited: list[SeenRequest], has_progressed: Callable[[], object]
    ) -> None:
        """Wait for news of these requests. With none, give up the first."""
        first = next((request for request in awaited if request.is_owed), awaited[0])
        debts = (debt for debt in self._debts(Awaited.ANSWER) if debt.request is first)
        in_full = first.is_owed and self.is_worth_full_wait(debts)
        work = self._seconds_of_open_calls()
        seconds = self.wait_seconds(first.method, in_full=in_full) + (2 if in_full else 1.25) * work
        if not first.is_owed:
            seconds -= self.now - self._began(first)
        with self._recording_if_stopped(work, partial(self.give_up, first, in_full=False)):
            self.wait_until(lambda: has_progressed() or first.seems_refused, seconds)
            if has_progressed():
                return
            if first.seems_refused and self._answers_later_request(first, in_full=in_full):
                in_full = True  # No wait could show more.
        if not (first.is_done or self._gave_up):
            self.give_up(first, in_full=in_full)

    def give_up(self, request: SeenRequest, *, in_full: bool) -> None:
        """If the server owed the answer, there is no point in going on."""
        since = self._began(request)
        self.record_wait(
            Awaited.ANSWER, since, self._label, step=request.step, is_short=not in_full
        )
        for each in self.clients.values() if request.is_owed and not self.is_over else ():
            each._gave_up = True

    def _debts(self, awaited: Awaited) -> list[Debt]:
        return self.monitor.debts(awaited, self._label)

    def _answers_later_request(self, refused: SeenRequest, *, in_full: bool) -> bool:
        """Whether the server has moved on from a request, with nothing more to say to it."""
        if (message := self._plain_request()) is None:
            return False
        later = self._send(Step(message, is_automatic=True))
        assert later is not None
        seconds = self.wait_seconds(later.method, in_full=in_full)
        has_moved_on = self.wait_until(lambda: later.is_done or refused.answer, seconds)
        # The two answers may have changed places.
        self.wait_until(lambda: refused.answer, self.wait_seconds(later.method, in_full=False))
        return has_moved_on

    def _await_change(self, *also: Awaited) -> None:
        for awaited in (Awaited.NEW_STREAM, Awaited.CHANGE, Awaited.LIST_CHANGE, *also):
            debts, since = partial(self._debts, awaited), self.now
            if self.is_over or not debts():
                continue
            in_full = self.is_worth_full_wait(debts())
            seconds = self.wait_seconds("", in_full=in_full)
            if awaited in (Awaited.CHANGE, Awaited.STREAM_END):
                seconds = self.change_seconds(in_full)
            self.wait_until(lambda: not debts(), seconds)  # noqa: B023
            for request in filter(None, (debt.request for debt in debts())):
                if not self.is_over:
                    step, label = request.step, self._label
                    self.record_wait(awaited, since, label, step=step, is_short=not in_full)

    def change_seconds(self, in_full: bool) -> float:
        return self.wait_seconds("tools/call", in_full=False) + _CHANGE_SECONDS * in_full

    def _await_exit(self) -> None:
        in_full, since = self.is_worth_full_wait(self.monitor.debts(Awaited.EXIT)), self.now
        work = self._seconds_of_open_calls() + self.session.tasks.seconds_of_open_tasks
        seconds = self.wait_seconds(_EXIT, in_full=in_full) + 2 * work
        give_up = partial(self.record_wait, Awaited.EXIT, since)
        with self._recording_if_stopped(work, partial(give_up, is_short=True)):
            has_exited = self.wait_until(lambda: self.session.exit, seconds)
        if has_exited:
            self.profile.note_latency(_EXIT, max(0.0, self.now - since - work))
            self._await_children()
        else:
            give_up(is_short=not in_full)

    def _seconds_of_open_calls(self) -> float:
        """The seconds that the open calls take, since a server may work through them one by one.

        That includes a cancelled call, until something sent after its cancel has been answered.
        """
        calls = (each for client in self.clients.values() for each in client.requests.open)
        return sum(each.duration for each in calls if each.cancel_read_at is None)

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
        in_full, since = self.is_worth_full_wait(self.monitor.debts(Awaited.CHILDREN)), self.now
        give_up = since + (_CHILDREN_SECONDS if in_full else 10 * _LINGER)
        while (remain := self.transport.has_processes()) and self.now < give_up:
            self.budget.check()
            self.transport.poll(2 * _LINGER)
        if remain is not None:
            self.record_wait(Awaited.CHILDREN, since, is_short=not in_full, has_come=not remain)

    # Receiving.

    def receive(self, seconds: float) -> bool:
        if self._gave_up or self.session.exit:
            return False
        arrivals = self.transport.poll(seconds)
        self._note_arrivals(arrivals)
        for other in self.clients.values():
            if other is not self:
                other._note_arrivals(other.transport.take_arrivals())
        return bool(arrivals) or not self.transport.is_instant

    def _note_arrivals(self, arrivals: list[Arrival]) -> None:
        label = self._label
        for arrival in arrivals:
            if self._gave_up or self.session.exit:
                break
            if isinstance(arrival, Output):
                self._note_output(arrival)
            elif isinstance(arrival, Exit):
                exit = Record("exit", SERVER, session=label, detail=arrival)
                self.transcript.add(exit, Record("eof", SERVER, session=label))
            else:
                self.transcript.add(evolve(arrival, session=label))
        # A server may hang up on a client that leaves its ping unanswered.
        for question in self.history.questions:
            if question["method"] == "ping" and not self.is_over:
                self._send(Step(reply_to(question), Pace.HURRIED, is_automatic=True))

    def _note_output(self, output: Output) -> None:
        now, was_up, profile = self.now, self.up_since is not None, self.profile
        slow = [request for request in self.requests.awaited if request.duration]
        slow_steps = [request.step for request in slow if not request.sent_as.disruption]
        is_busy = self.is_over or slow
        record = record_of(SERVER, output.data, LIMITS)
        record.exchange, record.session = output.exchange, self._label
        seen = self.transcript.add(record)
        assert seen is not None
        self.history.note(seen)
        # A banner, or a log of its start-up, does not show that it is reading.
        if not was_up and (seen.answered or self.transcript.run.peer_actions & _SIGNS_OF_READING):
            self.up_since = now
            profile.startup = max(now, 0.7 * (profile.startup or 0.0))
        for request in seen.answered:
            profile.is_concurrent |= request.step > min(slow_steps, default=request.step)
            if request.method == "tools/call" and request.is_legal:
                profile.note_call(request)
            was_held_up = self.history.has_asked_since(request) or request.in_batch
            was_held_up |= request.sent_as.delays_reading
            if was_up and not (is_busy or was_held_up or request.duration or request.is_listen):
                profile.note_latency(request.method, now - self._began(request))
        self._gave_up |= self.transcript.message_count > _MOST_MESSAGES
