"""One connection to the peer under test, whichever side that is.

A search cannot afford the full timeout at each silence, and a report cannot do with less. So there
are two kinds of wait: a short one, scaled to how fast the peer has been, and a full one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, Self, TypeAlias

from ...core.rules.base import Rule
from ...core.violation import Level
from ...monitor.details import Awaited, Exit, Setup, Wait
from ...monitor.record import Record
from ...monitor.rows import Debt
from ...monitor.steps import Step
from ..budget import Budget
from ..evidence.features import Features, Pattern, contains
from ..evidence.reactions import PeerInput, PeerReaction
from ..evidence.transcript import Learning, Transcript

#: Says whether a breach of a timed rule is worth the full timeout.
WaitsInFull: TypeAlias = Callable[[Rule], bool]

_POLL_SECONDS = 0.05


class PlayedConnection(ABC):
    def __init__(
        self, setup: Setup, profile: Learning, budget: Budget, waits_in_full: WaitsInFull
    ) -> None:
        self.budget, self.waits_in_full = budget, waits_in_full
        self.transcript = Transcript(setup, profile, lambda: self.now)
        self.monitor, self.script = self.transcript.monitor, self.transcript.script
        self._tested = setup.tested
        #: The patterns of known faults. A step that would complete one is left out.
        self.avoiding: list[Pattern] = []
        #: The names of the machine's moves so far.
        self.moves: list[str] = []
        self._start = budget.elapsed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    @abstractmethod
    def is_over(self) -> bool:
        """Whether no further step can be taken."""

    @abstractmethod
    def play(self, script: Iterable[Step], until: Callable[[], object] = lambda: False) -> None:
        """Take the steps of an earlier connection, then wait for what the peer still owes.

        Any step may be missing from the script, since that is how it is shrunk. Stop as soon as
        `until` returns something true.
        """

    @abstractmethod
    def close(self) -> None:
        """Stop the peer. This is called whatever has happened, and does not check the budget."""

    @abstractmethod
    def receive(self, seconds: float) -> bool:
        """Wait at most this long for the peer, and record what comes. False if nothing more can."""

    @abstractmethod
    def features_of(self, step: Step) -> Features:
        """The features that `step` would have if it were the next."""

    @abstractmethod
    def reactions(self) -> Iterable[tuple[PeerInput, PeerReaction]]:
        """What the peer did with each input. Crashes and hangs are added once confirmed."""

    @property
    def now(self) -> float:
        return self.budget.elapsed - self._start

    def wait_until(self, condition: Callable[[], object], seconds: float) -> bool:
        """Receive until the condition holds, and say whether it does."""
        while not condition():
            self.budget.check()
            before = self.now
            if seconds <= 0 or not self.receive(min(seconds, _POLL_SECONDS)):
                return bool(condition())
            # If this process was held up, then so, most likely, was the peer.
            seconds -= min(self.now - before, 2 * _POLL_SECONDS)
        return True

    def idle(self, seconds: float) -> None:
        self.wait_until(lambda: False, seconds)

    def record_wait(
        self, awaited: Awaited, since: float, session: str | None = None, **wait: Any
    ) -> None:
        """Record that we have stopped waiting. `wait` holds further members of the `Wait`."""
        detail = Wait(awaited=awaited, seconds=round(self.now - since, 3), **wait)
        self.transcript.add(Record("wait", self._tested, session=session, detail=detail))

    def note_peer_gone(self) -> None:
        """After this connection, the peer has accepted no other."""
        gone = Exit(how="stopped accepting connections", failed=True)
        self.transcript.add(Record("exit", self._tested, detail=gone))

    def is_worth_full_wait(self, debts: Iterable[Debt]) -> bool:
        """A rule that this connection has already seen broken gets only a short wait."""
        broken = {rule for rule, level, _ in self.transcript.evidence if level is not Level.ADVICE}
        return any(self.waits_in_full(debt.rule) for debt in debts if debt.rule not in broken)

    def completes_known_fault(self, step: Step) -> bool:
        if not self.avoiding:
            return False
        features, past = self.features_of(step), self.transcript.features
        return any(last <= features and contains(past, before) for *before, last in self.avoiding)
