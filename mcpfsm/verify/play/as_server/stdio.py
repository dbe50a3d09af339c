"""The server's part on stdio, where each of its processes is a session."""

from collections.abc import Sequence

from ....system import LAUNCHER_EXECS
from ...acts import HTTP_SETTINGS, STDIO_SETTINGS, Act, act_of, is_obstacle
from ...budget import Budget
from ...judge.base import Outcome
from ...judge.client.judge import ClientJudge
from ...judge.client.profile import ClientProfile
from ...judge.client.sessions import Request, Session
from ...rules import BOUNDED_SHUTDOWN, CLOSES_INPUT, STOPS_SERVER
from ...steps import Step
from ...transports.base import Ended, Output, pieces_of
from ...transports.serving import relay
from ...transports.serving.base import NOISE, Closed, Event, InputEnded
from ...transports.serving.stdio import StdioListener
from ..connection import WaitsInFull
from .answers import Answers
from .connection import ServerConnection

#: More than a pipe holds, and more than Node or asyncio reads ahead.
_NOISE_BYTES = 300_000
#: For a process that the client has ended, or has left, to say so.
_REPORT_SECONDS = 1.0
_NOT_ON_STDIO = {
    *(*HTTP_SETTINGS, Act.EXPIRES, Act.BREAKS_STREAM, Act.SUSPENDS_STREAM),
    *(() if LAUNCHER_EXECS else STDIO_SETTINGS),
}


class StdioConnection(ServerConnection):
    def __init__(
        self,
        command: Sequence[str],
        profile: ClientProfile,
        answers: Answers,
        budget: Budget,
        waits_in_full: WaitsInFull,
    ) -> None:
        self._stdio = StdioListener(command)
        judge = ClientJudge(profile, is_http=False)
        super().__init__(self._stdio, judge, answers, budget, waits_in_full)
        self._sessions: dict[int, Session] = {}
        #: The processes whose input has ended, and those that were killed before it had.
        self._input_ended: set[int] = set()
        self._killed: set[int] = set()
        #: The process that does not exit when its input ends.
        self._lingering: int | None = None

    def _on_event(self, event: Event) -> None:
        if isinstance(event, Output) and event.exchange is not None:
            if event.exchange not in self._sessions:
                self._sessions[event.exchange] = self.judge.open_session()
            if (session := self._sessions[event.exchange]).ended_by is None:
                self._on_output(event, session)
        elif isinstance(event, InputEnded | Closed):
            if isinstance(event, InputEnded):
                self._input_ended.add(event.channel)
            elif event.channel not in self._input_ended:
                self._killed.add(event.channel)
            if event.channel in self._sessions:
                self.judge.note_close(self._sessions[event.channel], self.now)
            self._note_activity(is_ours=False)
            self._let_exit()

    def _on_idle(self) -> None:
        self._let_exit()

    def _let_exit(self) -> None:
        """A process whose input has ended answers what it has read, and then exits."""
        owed = (r for r in self.judge.requests if not (r.is_done or r.silenced))
        busy = {request.channel for request in owed if request.session.ended_by is None}
        for process in self._input_ended - busy - {self._lingering}:
            self._stdio.tell(process, relay.EXIT, b"0")

    def _can_send(self, step: Step, request: Request) -> bool:
        return act_of(step) not in _NOT_ON_STDIO and request.channel in self._stdio.processes

    def _exchange_for(self, step: Step, request: Request) -> None:
        return None

    def _deliver(self, step: Step, request: Request) -> None:
        process, tell = request.channel, self._stdio.tell
        match act_of(step):
            case None:
                data = step.to_bytes() + b"\n"
                if step.split:
                    first, data = pieces_of(data)
                    tell(process, relay.STDOUT, first)
                    self._stdio.pause()
                tell(process, relay.STDOUT, data)
            case Act.EXITS:
                tell(process, relay.EXIT, b"0")
            case Act.DIES_MIDWAY:
                half, _ = pieces_of(Step(self.answers.plain(request)).to_bytes())
                tell(process, relay.STDOUT, half)
                tell(process, relay.EXIT, b"1")
            case Act.CLOSES_OUTPUT:
                tell(process, relay.CLOSE_STDOUT)
            case Act.FILLS_STDERR:
                tell(process, relay.STDERR, NOISE * (_NOISE_BYTES // len(NOISE)))
            case Act.IGNORES_SIGTERM:
                tell(process, relay.IGNORE_SIGTERM)
            case Act.LINGERS:
                self._lingering = process

    def _await_client(self) -> None:
        if self._lingering not in self._input_ended & self._stdio.processes.keys():
            super()._await_client()
            return
        # The client may wait after closing stdin, and as long again after SIGTERM.
        waits = 1 + (Act.IGNORES_SIGTERM in self.judge.acts)
        seconds = self._wait_seconds(BOUNDED_SHUTDOWN)
        if not self._await_activity(1.1 * waits * seconds):
            outcome = Outcome(BOUNDED_SHUTDOWN, "Waits for the server to exit, and never ends it.")
            self._judge_lingering(outcome, after_short_wait=seconds < self.profile.full_wait)
            self._is_abandoned = True

    def _read_remaining_output(self, ended: Ended) -> None:
        running = self._stdio.processes.keys()
        self.wait_until(lambda: running <= self._input_ended - {self._lingering}, _REPORT_SECONDS)
        if self._lingering is not None:
            cause = "Exited, and left the server running." if self._lingering in running else None
            self._judge_lingering(Outcome(STOPS_SERVER, cause))
            self.judge.judged.add(BOUNDED_SHUTDOWN)
        # A client that is in trouble, or is done with a probe, may be in a hurry.
        if self._sessions and not (ended.failed or any(map(is_obstacle, self.judge.script))):
            process, session = max(self._sessions.items())
            cause = "Killed the server without first closing its stdin and waiting."
            outcome = Outcome(CLOSES_INPUT, cause if process in self._killed else None)
            self.judge.record_outcome(outcome, session, rests_on_timing=True)

    def _judge_lingering(self, outcome: Outcome, *, after_short_wait: bool = False) -> None:
        assert self._lingering is not None
        self.judge.record_outcome(
            outcome,
            self._sessions[self._lingering],
            subject=self.judge.acts[Act.LINGERS],
            after_short_wait=after_short_wait,
        )
