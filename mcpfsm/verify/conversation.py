"""Playing steps on one connection, and all the waiting that goes with it.

A search cannot afford the full timeout at each silence, and a report cannot do with less. So there
are two kinds of wait: a hasty one, scaled to how fast the server has been, and a sure one.
"""

import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Self

from attrs import evolve

from ..core.methods import ACKNOWLEDGED
from ..core.vocabulary import Json
from ..core.wire import quote
from .dealings import Asked
from .links import Concluded, Ended, Link, Output
from .profile import Profile, work_of
from .referee import Referee
from .steps import DISCOVER, LISTEN, Pace, Step, meta_of, params_of, reply_to, with_params
from .traits import Traits, contains, traits_of

_SLICE = 0.05
#: For what follows an answer at once, such as a second answer.
_LINGER = 0.005
_MIDWAY = 0.3
#: Bounds on a server that talks, or asks, without end.
_MOST_RECORDS, _MOST_QUESTIONS = 20_000, 32
_EXIT = "exit"


class Stopped(BaseException):
    """The run is being abandoned. Not an `Exception`, or Hypothesis would try to shrink it."""


class Conversation:
    """`is_sure` says whether a rule's breach is worth the full timeout."""

    def __init__(
        self, link: Link, profile: Profile, stop: threading.Event, is_sure: Callable[[str], bool]
    ) -> None:
        self.link, self.profile = link, profile
        self._stop, self._is_sure = stop, is_sure
        self.referee = Referee(profile, is_http=link.is_http)
        self.dealings = self.referee.dealings
        self._start = time.monotonic()
        self._up_since: float | None = None
        self._gave_up = False
        #: The longest wait since the last step, which a replay has to make as well.
        self._waited = Pace.PROMPT
        self.ended: Ended | None = None
        #: The seconds that went on being sure of a fault.
        self.waited_in_vain = 0.0
        #: The patterns of known faults. A step that would complete one is left out.
        self.avoiding: list[list[Traits]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.link.close()

    @property
    def now(self) -> float:
        return time.monotonic() - self._start

    @property
    def is_over(self) -> bool:
        return self._gave_up or self.referee.input_ended or self.referee.server_ended

    def play(self, script: Iterable[Step], until: Callable[[], object] = lambda: False) -> None:
        for step in script:
            if until():
                return
            self.take(step)
        self.wait(Pace.PROMPT)
        if not until():
            self.finish()

    def take(self, step: Step) -> Asked | None:
        """Wait as the step's pace says, send it, and return the request that it made."""
        self.wait(step.pace)
        bound = self._bind(step)
        if self.is_over or bound is None or self._is_known_trouble(bound):
            return None
        made = len(self.dealings.asked)
        self._send(evolve(bound, pace=self._waited))
        if not step.is_automatic:
            self._waited = Pace.JOINED
        if step.message is None:
            self._await_exit()
        return self.dealings.asked[made] if len(self.dealings.asked) > made else None

    def wait(self, pace: Pace) -> None:
        if self.is_over or pace is Pace.JOINED or not self.referee.script:
            return
        self._waited = max(self._waited, pace)
        self._listen(0)
        if pace >= Pace.PROMPT and not self._await_quick_answers():
            self.settle()  # If it has hung, there is no point in going on.
        if pace is Pace.MIDWAY and (slow := [a for a in self.dealings.running if a.duration]):
            self._idle_until(self._began(slow[-1]) + _MIDWAY * slow[-1].duration)
        if pace is Pace.SETTLED:
            self.settle()

    def settle(self) -> None:
        """Answer the server's requests, and wait for every answer that it owes."""
        self._waited = Pace.SETTLED
        self._await_quick_answers()
        for _ in range(_MOST_QUESTIONS):
            self._await_answers()
            if self.is_over or not self.dealings.questions:
                break
            self._send(Step(reply_to(self.dealings.questions[0]), is_automatic=True))
        for asked in [a for a in self.dealings.open if a.cancel_step is not None and a.duration]:
            self.referee.heard.add("silence")
            due = self._began(asked) + 1.25 * asked.duration
            self.await_answer(asked, due - self.now)

    def check_alive(self, *, is_last: bool = False) -> None:
        """Settle, then ask for something harmless in the era in use, and settle again."""
        self.settle()
        served = [a for a in self.dealings.asked if a.is_modern and a.is_legal and a.result]
        if self.referee.is_ready:
            probe: Json = {"method": "ping"}
        elif served:
            meta = {k: v for k, v in meta_of(served[0].message).items() if k != "progressToken"}
            probe = {"method": DISCOVER, "params": {"_meta": meta}}
        else:
            # Nothing may be asked, so only time can show whether it is about to exit.
            self._idle_until(max(self.now, 1.5 * (self.profile.startup or 0.0)) + 5 * _LINGER)
            return
        self.take(Step({"jsonrpc": "2.0", "id": self.fresh_id(), **probe}, is_automatic=is_last))
        self.settle()

    def finish(self) -> None:
        self.settle()
        self._idle_until(self.now + _LINGER)
        self.check_alive(is_last=True)

    def fresh_id(self) -> int:
        used = {asked.id for asked in self.dealings.asked}
        return next(number for number in range(len(used) + 1, 2**31) if number not in used)

    def await_answer(self, asked: Asked, seconds: float) -> None:
        """Wait for an answer that may rightly never come, or until the server has a question."""
        questions = self.dealings.questions
        self._until(lambda: asked not in self.dealings.open or bool(questions), seconds)

    # Sending.

    def _send(self, step: Step) -> None:
        exchange = len(self.referee.script)
        self.referee.note_step(step, self.now)
        self.link.send(step, exchange)

    def _is_known_trouble(self, step: Step) -> bool:
        if not self.avoiding:
            return False
        traits, past = traits_of(step, self.dealings), self.referee.traits
        return any(last <= traits and contains(past, before) for *before, last in self.avoiding)

    def _bind(self, step: Step) -> Step | None:
        """Fit a step from another connection to what the server has said on this one."""
        message = step.message
        if not isinstance(message, dict):
            return step
        if "method" not in message and "id" in message:
            questions = self.dealings.questions + self.dealings.withdrawn
            if not questions and self.dealings.awaited:
                self._until(lambda: bool(self.dealings.questions), self._patience("", sure=False))
                questions = self.dealings.questions
            same = [question for question in questions if question["id"] == message["id"]]
            ids = [question["id"] for question in same or questions]
            return evolve(step, message={**message, "id": ids[0]}) if ids else None
        if params_of(message).keys() & {"requestState", "inputResponses"}:
            for asked in reversed(self.dealings.wanting_input):
                if work_of(asked.message) == work_of(message):
                    self.dealings.wanting_input.remove(asked)
                    state = {k: v for k, v in asked.result.items() if k == "requestState"}
                    return evolve(step, message=with_params(message, **state))
            return None
        return step

    # Waiting.

    def _began(self, asked: Asked) -> float:
        return max(asked.sent_at, self._up_since or 0.0)

    def _patience(self, kind: str, *, sure: bool) -> float:
        is_starting = self._up_since is None
        extra = self.profile.patience_to_start(sure=sure) if is_starting else 0.0
        return self.profile.patience(kind, sure=sure) + extra

    def _await_quick_answers(self) -> bool:
        """Wait a little, and judge nothing. False if one is missing for no reason that shows."""
        dealings = self.dealings
        # A batch is answered as a whole.
        slow_steps = {asked.step for asked in dealings.awaited if asked.duration}
        for asked in dealings.awaited:
            if asked.step in slow_steps:
                continue
            due = self._began(asked) + self._patience(asked.method, sure=False)
            is_in = self._until(partial(dealings.has_reacted_to, asked), due - self.now)
            if asked.is_owed and not (is_in or slow_steps or dealings.questions):
                return False
        return True

    def _await_answers(self) -> None:
        """Return once all are in, or the server has a question, or one is overdue."""
        dealings = self.dealings
        while (awaited := dealings.awaited) and not (self.is_over or dealings.questions):
            owed = [asked for asked in awaited if asked.is_owed]
            first = (owed or awaited)[0]
            rule = "batch-receive" if first.in_batch else "hang"
            sure = bool(owed) and self._is_sure(rule)
            # A server may work through its calls one by one, even the cancelled ones.
            work = sum(a.duration for a in dealings.open if self._may_be_running(a))
            seconds = self._patience(first.method, sure=sure) + (2 if sure else 1.25) * work
            if not owed:
                seconds -= self.now - self._began(first)
            if self._until(
                lambda: len(dealings.awaited) < len(awaited) or bool(dealings.questions),
                seconds,
            ):
                continue
            first.is_done = True
            if first.is_owed and not self.is_over:
                where = " in a batch" if first.in_batch else ""
                cause = f"Never answered {quote(first.method)} (id {quote(first.id)}){where}."
                self.referee.accuse(rule, cause, first, is_hasty=not sure)
                self._gave_up = True
                self.waited_in_vain += 0.0 if self.link.is_instant else seconds

    def _may_be_running(self, asked: Asked) -> bool:
        # Once something sent after its cancel has been answered, it holds nothing up.
        return asked.cancel_read_at is None and not asked.is_done

    def _await_exit(self) -> None:
        sure, began = self._is_sure("exit-on-eof"), self.now
        work = sum(asked.duration for asked in self.dealings.open if not asked.is_done)
        if self._until(
            lambda: self.referee.server_ended, self._patience(_EXIT, sure=sure) + 2 * work
        ):
            self.profile.note_latency(_EXIT, max(0.0, self.now - began - work))
        elif not self.link.is_http:
            cause = "The server went on running after its input had ended."
            self.referee.accuse("exit-on-eof", cause, is_hasty=not sure)
            self.waited_in_vain += self.now - began

    def _idle_until(self, moment: float) -> None:
        self._until(lambda: False, moment - self.now)

    def _until(self, condition: Callable[[], bool], seconds: float) -> bool:
        while not condition():
            if seconds <= 0 or self._gave_up or self.referee.server_ended:
                return False
            before, wanted = self.now, min(seconds, _SLICE)
            if not self._listen(wanted) and self.link.is_instant:
                return False
            # If this process was held up, then so, most likely, was the server.
            seconds -= min(self.now - before, 2 * _SLICE)
        return True

    def _listen(self, seconds: float) -> bool:
        if self._stop.is_set():
            raise Stopped
        arrivals = self.link.poll(seconds)
        for arrival in arrivals:
            if self.referee.server_ended or self._gave_up:
                break
            if isinstance(arrival, Output):
                self._note_output(arrival)
            elif isinstance(arrival, Concluded):
                self.referee.note_conclusion(arrival)
            else:
                self.ended = arrival
                self.referee.note_end(arrival, self.now)
        # A server may hang up on a client that leaves its ping unanswered.
        for question in self.dealings.questions[:]:
            if question["method"] == "ping" and not self.is_over:
                self._send(Step(reply_to(question), Pace.HURRIED, is_automatic=True))
        return bool(arrivals)

    def _note_output(self, output: Output) -> None:
        now, was_up = self.now, self._up_since is not None
        is_busy = self.is_over or any(asked.duration for asked in self.dealings.awaited)
        answered = self.referee.note_output(output, now)
        # A banner, or a log of its start-up, does not show that it is ready.
        if not was_up and (answered or ACKNOWLEDGED in self.referee.heard):
            self._up_since = now
            self.profile.startup = max(now, 0.7 * (self.profile.startup or 0.0))
        for asked in answered if was_up and not is_busy else ():
            was_held_up = asked.questions_before < self.dealings.question_count or asked.in_batch
            if not (asked.duration or was_held_up or asked.method == LISTEN):
                self.profile.note_latency(asked.method, now - self._began(asked))
        self._gave_up |= len(self.referee.trace) > _MOST_RECORDS
