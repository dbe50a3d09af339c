"""The server's part on stdio, where each of its processes is a session."""

from collections.abc import Sequence

from ....monitor.acts import HTTP_SETTINGS, STDIO_SETTINGS, Act, act_of
from ....monitor.details import Awaited, Exit
from ....monitor.record import Record
from ....monitor.steps import Step
from ....system import LAUNCHER_EXECS
from ...budget import Budget
from ...transports.base import Output, pieces_of
from ...transports.serving import relay
from ...transports.serving.base import NOISE, ChannelClosed, Event, InputEnded
from ...transports.serving.stdio import StdioListener
from ..connection import WaitsInFull
from .answers import Answers
from .connection import ServerConnection
from .held import HeldRequest, ServedSession
from .profile import ClientProfile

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
        super().__init__(self._stdio, profile, answers, budget, waits_in_full, is_http=False)
        self._by_process: dict[int, ServedSession] = {}
        #: The processes whose input has ended.
        self._input_ended: set[int] = set()
        #: The process that does not exit when its input ends.
        self._lingering: int | None = None

    def _on_event(self, event: Event) -> None:
        if isinstance(event, Output) and isinstance(process := event.exchange, int):
            if process not in self._by_process:
                self._by_process[process] = self._open_session()
            if not self._by_process[process].was_ended:
                self._on_output(event.data, process, self._by_process[process])
        elif isinstance(event, InputEnded | ChannelClosed):
            if isinstance(event, InputEnded):
                self._input_ended.add(event.channel)
            if session := self._by_process.get(event.channel):
                if event.channel not in self._input_ended and not session.was_ended:
                    self.transcript.add(Record("kill", session=session.label))
                self._close_session(session)
            self._note_activity(is_ours=False)
            self._let_exit()

    def _on_idle(self) -> None:
        self._let_exit()

    def _let_exit(self) -> None:
        """A process whose input has ended answers what it has read, and then exits."""
        owed = (r for r in self.requests if not (r.is_done or r.silenced))
        busy = {request.channel for request in owed if not request.session.was_ended}
        for process in self._input_ended - busy - {self._lingering}:
            self._stdio.tell(process, relay.EXIT, b"0")

    def _can_send(self, step: Step, request: HeldRequest) -> bool:
        return act_of(step) not in _NOT_ON_STDIO and request.channel in self._stdio.processes

    def _exchange_for(self, step: Step, request: HeldRequest) -> None:
        return None

    def _deliver(self, step: Step, request: HeldRequest) -> None:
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
        lingering = self._lingering
        if lingering is None or lingering not in self._input_ended & self._stdio.processes.keys():
            super()._await_client()
            return
        # The client may wait after closing stdin, and as long again after SIGTERM.
        waits = 1 + (Act.IGNORES_SIGTERM in self.acts)
        label = self._by_process[lingering].label
        seconds = self._wait_seconds(Awaited.EXIT, label)
        if not self._await_activity(1.1 * waits * seconds):
            is_short = seconds < self.profile.full_wait
            self._abandon(Awaited.EXIT, label, step=self.acts[Act.LINGERS], is_short=is_short)

    def _read_remaining_output(self, ended: Exit) -> None:
        running, since = self._stdio.processes.keys(), self.now
        self.wait_until(lambda: running <= self._input_ended - {self._lingering}, _REPORT_SECONDS)
        if self._lingering is not None:
            self.record_wait(
                Awaited.CHILDREN,
                since,
                self._by_process[self._lingering].label,
                step=self.acts[Act.LINGERS],
                has_come=self._lingering not in running,
            )
