"""The Hypothesis state machine that makes the moves on one connection, whichever side it plays.

Each move is a Hypothesis rule with a precondition. No move fails when the peer does wrong, as
Hypothesis would then stop at the first fault. The connection's transcript collects evidence
instead, and the search looks into it once the connection has closed.
"""

import sys
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from attrs import frozen
from hypothesis import assume, reject
from hypothesis import strategies as st
from hypothesis.errors import HypothesisException
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from ...core.vocabulary import Json
from ..errors import Stopped, Unreachable
from .connection import PlayedConnection
from .moves import Move, moves_of
from .steering import Steering, TriedOrderings


@frozen
class MachineContext:
    """What a machine needs of the run that it is part of."""

    #: The `PlayedRole`, for whatever it has learnt of the peer.
    role: Any
    connect: Callable[[], Any]
    is_late: Callable[[], bool]
    #: The orderings that the run's earlier connections have tried.
    history: TriedOrderings
    #: Told of each connection once it has closed, and of a failure in a subclass's own code.
    on_close: Callable[[PlayedConnection, TriedOrderings, Exception | None], None]


class MoveMachine(RuleBasedStateMachine):
    """A role's subclass has an `@initialize` rule that calls `_connect`, and gets `add_moves`.

    The methods here are private only so that they cannot clash with those of a user's subclass.
    """

    def __init__(self, run: MachineContext) -> None:
        super().__init__()
        self._run = run
        self._connection: PlayedConnection | None = None
        self._steering = Steering(run.history, [each.function.__name__ for each in self.rules])
        # Hypothesis has no public way to replace its choice of a rule. Should this attribute be
        # renamed, its own choice applies again, which finds less but is just as sound.
        self._rules_strategy = _steered_rules(self)  # type: ignore[assignment]

    @property
    def trace(self) -> list[Json]:
        """The records of this connection so far."""
        return self._connection.transcript.trace if self._connection else []

    def _connect(self, is_drawn: int, mixes_builtin_moves: bool) -> Any:
        """Where a subclass has rules of its own, they run alone unless `mixes_builtin_moves`."""
        # Hypothesis begins with examples in which nearly every draw is the simplest. They make the
        # same move over and over, and are not worth a process.
        assume(is_drawn)
        has_own_rules = len(self.rules) > len(self._run.role.machine.setup_state().rules)
        self._makes_builtin_moves = mixes_builtin_moves or not has_own_rules
        self._connection = self._run.connect()
        return self._connection

    def _actor(self) -> Any:
        """The player, or `None` if no move may be made."""
        raise NotImplementedError

    def _situation(self) -> Hashable:
        """The state of the connection, coarse enough that the same one comes up again."""
        return None

    def _make_move(self, play: Callable[[], object], manner: Any) -> None:
        raise NotImplementedError

    def _finish(self) -> None:
        """End the connection in good order, and wait for the peer's part in that."""
        raise NotImplementedError

    @invariant()
    def _goes_on(self) -> None:
        # A machine has no other way to end an example before its last step.
        if self._connection is not None and (self._connection.is_over or self._run.is_late()):
            reject()

    def teardown(self) -> None:
        if self._connection is None:
            return
        error = sys.exception()
        is_ours = isinstance(error, HypothesisException | Unreachable)
        failure = error if isinstance(error, Exception) and not is_ours else None
        try:
            with self._connection:
                if failure is None and not isinstance(error, Stopped | Unreachable):
                    self._finish()
        finally:
            self._run.on_close(self._connection, self._steering.history, failure)


@st.composite
def _steered_rules(draw: st.DrawFn, machine: MoveMachine) -> tuple[Any, dict[str, Any]]:
    """One of the rules whose preconditions hold and whose bundles are filled, with arguments."""
    possible = {
        each.function.__name__: each
        for each in machine.rules
        if all(machine.bundles.get(bundle.name) for bundle in each.bundles)
        and all(holds(machine) for holds in each.preconditions)
    }
    situation = machine._situation()
    name = draw(st.sampled_from(machine._steering.offer(list(possible), situation)))
    machine._steering.note(name, situation)
    chosen = possible[name]
    return chosen, {key: draw(strategy) for key, strategy in chosen.arguments_strategies.items()}


def add_moves(machine: type[MoveMachine], player: type, manners: st.SearchStrategy[Any]) -> None:
    """Give the machine a rule for each of the player's moves, which also draws its manner."""
    for each in moves_of(player):
        setattr(machine, each.name, _as_rule(each, manners))


def _as_rule(move: Move, manners: st.SearchStrategy[Any]) -> object:
    def is_possible(machine: MoveMachine) -> bool:
        actor = machine._actor()
        return actor is not None and bool(move.when(actor))

    def make_move(machine: MoveMachine, **drawn: Any) -> None:
        assert machine._connection is not None
        machine._connection.moves.append(move.name)
        manner = drawn.pop("manner")
        machine._make_move(partial(move.play, machine._actor(), **drawn), manner)

    make_move.__name__ = make_move.__qualname__ = move.name
    arguments: dict[str, Any] = {"manner": manners, **move.arguments}
    return precondition(is_possible)(rule(**arguments)(make_move))  # type: ignore[no-untyped-call]
