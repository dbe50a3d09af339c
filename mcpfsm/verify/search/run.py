"""One run: the survey and the fixed pass, then random orderings until the budget is spent."""

import itertools
import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from random import Random
from typing import Any

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity, settings
from hypothesis.errors import Flaky, Unsatisfiable
from hypothesis.stateful import run_state_machine_as_test

from ...core.violation import Level
from ..budget import Budget
from ..errors import Gone, Stopped, Unreachable, VerifyError
from ..play.connection import PlayedConnection, WaitsInFull
from ..play.machine import MachineContext, MoveMachine
from ..play.role import PlayedRole
from ..play.steering import TriedOrderings
from .assertions import FailedAssertion, Failures
from .case import Case
from .coverage import Coverage
from .triage import Triage

#: The moves on one connection. A peer that is slow to start gets fewer connections, and longer.
_MOVES, _MOVES_IF_SLOW, _SLOW_START = 60, 150, 0.3

_SETTINGS = settings(
    settings.get_profile("default"),  # Not the profile that a user's tests or CI has loaded.
    # Past ten examples Hypothesis begins to try variations of earlier ones, and a connection costs
    # too much for that. So the search is a series of such runs.
    max_examples=10,
    database=None,
    deadline=None,
    derandomize=False,
    phases=(Phase.generate, Phase.shrink),
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
    verbosity=Verbosity.quiet,
)


class _Enough(BaseException):
    """Ends a Hypothesis run from inside. It is not an `Exception`, or that would be shrunk."""


class Search:
    def __init__(self, role: PlayedRole[Any], budget: Budget, ignore: Collection[str] = ()) -> None:
        self.role, self.budget, self.ignore = role, budget, ignore
        self.coverage = Coverage()
        self.triage = Triage(role, self.connection, budget, ignore)
        self.assertions: list[FailedAssertion] = []
        self.is_surveyed = False
        #: Why the search ended before it had done what it set out to do.
        self.cut_short: str | None = None
        self.is_out_of_time = False
        #: The cases of the fixed pass that there was no time to confirm.
        self.unsettled: set[Case] = set()
        #: The latest connection on which the peer said anything.
        self.latest: PlayedConnection | None = None
        self._history = TriedOrderings()
        self._rounds, self._orderings = itertools.count(), itertools.count()

    def _connect(self, waits_in_full: WaitsInFull) -> PlayedConnection:
        self.budget.check()
        connection: PlayedConnection = self.role.connect(self.budget, waits_in_full)
        return connection

    @contextmanager
    def connection(self, waits_in_full: WaitsInFull) -> Iterator[PlayedConnection]:
        connection = self._connect(waits_in_full)
        try:
            with connection:
                yield connection
        finally:
            self._note_closed(connection)

    def _note_closed(self, connection: PlayedConnection) -> None:
        self.coverage.add(connection)
        if any(record.get("from") == self.role.tested for record in connection.transcript.trace):
            self.latest = connection

    @contextmanager
    def _visit(self) -> Iterator[PlayedConnection]:
        # Shrinking can wait for the end of the fixed pass, unless there may be no time left then.
        # What counts only once it has repeated does not wait for that under any budget.
        is_unproven = any(case.standing is not case.best for case in self.triage.pending)
        if self.budget.left < (math.inf if is_unproven else self.budget.elapsed):
            self.triage.work(Level.SHOULD)
        with self.connection(self.triage.is_worth_full_wait) as connection:
            connection.avoiding = self.triage.patterns_to_avoid()
            try:
                yield connection
            finally:
                self.triage.add(connection.transcript)

    def survey(self, *, with_fixed_pass: bool) -> None:
        try:
            try:
                self.role.survey(self._visit, with_fixed_pass=with_fixed_pass)
                self.is_surveyed = True
            except Unreachable as error:
                self.end_early(error)
            self.triage.work()
        except Stopped:
            if not (self.budget.is_interrupted or self.is_surveyed or self.cut_short):
                self.is_out_of_time = True
                is_fixed_pass = with_fixed_pass and self.role.is_usable
                part = "fixed pass" if is_fixed_pass else "survey"
                self.cut_short = f"the budget ended during the {part}. Raise --budget, or give none"
                if not self.role.is_usable:
                    raise VerifyError(self.cut_short) from None
            raise
        finally:
            self.unsettled = {*self.triage.pending, *self.triage.undecided}
            self.budget.enforce()

    def end_early(self, error: Unreachable) -> None:
        """A server that is gone has crashed, most likely of the last connection that it served."""
        if not self.role.is_usable:
            raise error
        self.cut_short = str(error)
        if isinstance(error, Gone) and self.latest is not None:
            self.latest.note_peer_gone()
            self.triage.add(self.latest.transcript)

    def explore(self, machine: type[MoveMachine], seed: int, orderings: int | None) -> None:
        """Play connections until it is time to stop. Any number of threads may do so at once."""
        limit = math.inf if orderings is None else orderings
        # A run that is bounded by a count does the same work on any machine.
        is_slow = self.role.startup > _SLOW_START and orderings is None
        chosen = settings(_SETTINGS, stateful_step_count=_MOVES_IF_SLOW if is_slow else _MOVES)
        try:
            while not self._is_late():
                round_seed = Random(f"{seed}/{next(self._rounds)}").getrandbits(64)
                if not self._play_round(machine, round_seed, limit, chosen):
                    break
        except Unreachable as error:
            self.end_early(error)
        self.triage.work()

    def _is_late(self) -> bool:
        return self.budget.left_to_search <= 0 or self.cut_short is not None

    def _play_round(
        self, machine: type[MoveMachine], seed: int, limit: float, chosen: settings
    ) -> bool:
        """One Hypothesis run, each of whose examples is a connection. False once none is left."""
        known = {*self.ignore, *(failure.method for failure in self.assertions)}
        failures, has_more = Failures(machine, self.role.machine, known, self.budget), True

        def connect() -> PlayedConnection:
            nonlocal has_more
            if self.cut_short or (failures and not failures.is_worth_shrinking):
                raise _Enough
            if not failures:
                self.triage.work()
                has_more = self.budget.left_to_search > self.role.startup
                has_more = has_more and next(self._orderings) < limit
                if not has_more:
                    raise _Enough
            connection = self._connect(self.triage.is_worth_full_wait)
            connection.avoiding = self.triage.patterns_to_avoid()
            return connection

        def on_close(
            connection: PlayedConnection, tried: TriedOrderings, error: Exception | None
        ) -> None:
            self._note_closed(connection)
            self.triage.add(connection.transcript)
            failures.note(connection, error)
            if not failures:  # Or the examples that shrink one would be offered other moves.
                self._history = self._history.merged(tried)

        @hypothesis.seed(seed)
        def factory() -> MoveMachine:
            return machine(
                MachineContext(
                    self.role,
                    connect,
                    lambda: self._is_late() and not failures,
                    self._history,
                    on_close,
                )
            )

        try:
            # What a move may do depends on the peer's timing, which Hypothesis calls flaky.
            with suppress(_Enough, Flaky, Unsatisfiable):
                run_state_machine_as_test(factory, settings=chosen)  # type: ignore[arg-type]
        except Exception:
            if not failures:
                raise
        finally:
            if failure := failures.shortest():
                self.assertions = [*self.assertions, failure]
        return has_more
