"""The Hypothesis state machine that plays the client."""

import sys
from collections.abc import Callable

from attrs import define, evolve
from hypothesis import assume
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from ..core.vocabulary import Json
from .conversation import Conversation
from .moves import moves_for
from .player import Player
from .steering import Compass, Coverage
from .steps import Pace, Step
from .strategies import Era, Manner, Plan, manners, plans

#: About how many steps go by between two checks that the server still answers.
_STRETCH = 25


@define
class Stage:
    """What a machine needs of the run that it is part of."""

    connect: Callable[[], Conversation]
    calls: list[Json]
    coverage: Coverage
    setting: tuple[Era, str]
    #: How many steps to take.
    length: int
    is_late: Callable[[], bool]
    #: Told of each connection once it has closed, and of the exception that ended it.
    on_close: Callable[[Conversation, Compass, BaseException | None], None]


class ClientMachine(RuleBasedStateMachine):
    """One connection, from its opening to its end. `verify` makes one for each.

    Subclass it to add `@rule`s and `@invariant`s, and pass the class as `verify(machine=...)`. A
    failed `assert` in either becomes a finding that is named after the method.

    Each built-in rule makes one move of its own kind, then whichever move the run knows least
    about. None raises or has a precondition, so what Hypothesis draws never depends on the server's
    timing. Findings are collected instead, and one does not hide the next.
    """

    def __init__(self, stage: Stage) -> None:
        super().__init__()
        self._stage = stage
        self._moves = moves_for(stage.calls)
        self._compass = Compass(stage.coverage, self._moves)
        self._player: Player | None = None
        self._checked_at = 0
        self._ends_abruptly = False

    # For subclasses.

    @property
    def ready(self) -> bool:
        """Whether an ordinary request is legal now."""
        player = self._player
        return player is not None and player.may_ask and not player.conversation.is_over

    @property
    def version(self) -> str | None:
        """The revision that the next request belongs to, if there is one yet."""
        return self._player.version if self._player else None

    @property
    def trace(self) -> list[Json]:
        """The records of this connection so far."""
        return self._player.referee.trace if self._player else []

    def request(
        self, method: str, params: Json | None = None, manner: Manner | None = None
    ) -> Json | None:
        """Send a request, with the id and `_meta` that it needs, and return the response.

        It is `None`, and nothing is sent, unless `ready`. It is also `None` if no response came.
        """
        player = self._prepared(manner)
        if player is None or (asked := player.ask(method, params)) is None:
            return None
        player.conversation.settle()
        return asked.answer

    def notify(self, method: str, params: Json | None = None, manner: Manner | None = None) -> None:
        """Send a notification, if `ready`."""
        if player := self._prepared(manner):
            player.tell(method, params)

    # The built-in steps.

    @initialize(plan=plans, ends_abruptly=st.booleans())
    def connect(self, plan: Plan, ends_abruptly: bool) -> None:
        # Hypothesis always begins with its simplest example, which is not worth a process.
        assume(plan.seed and not (plan.is_idle and type(self) is ClientMachine))
        era, version = self._stage.setting
        self._player = Player(self._stage.connect(), evolve(plan, era=era, version=version))
        self._ends_abruptly = ends_abruptly

    @rule(first=manners, second=manners)
    def open(self, first: Manner, second: Manner) -> None:
        self._play("open", first, second)

    @rule(first=manners, second=manners)
    def batch(self, first: Manner, second: Manner) -> None:
        self._play("batch", first, second)

    @rule(first=manners, second=manners)
    def ask(self, first: Manner, second: Manner) -> None:
        self._play("ask", first, second)

    @rule(first=manners, second=manners)
    def call(self, first: Manner, second: Manner) -> None:
        self._play("call", first, second)

    @rule(first=manners, second=manners)
    def call_slowly(self, first: Manner, second: Manner) -> None:
        self._play("call_slowly", first, second)

    @rule(first=manners, second=manners)
    def cancel(self, first: Manner, second: Manner) -> None:
        self._play("cancel", first, second)

    @rule(first=manners, second=manners)
    def subscribe(self, first: Manner, second: Manner) -> None:
        self._play("subscribe", first, second)

    @rule(first=manners, second=manners)
    def reply(self, first: Manner, second: Manner) -> None:
        self._play("reply", first, second)

    @rule(first=manners, second=manners)
    def misbehave(self, first: Manner, second: Manner) -> None:
        self._play("misbehave", first, second)

    def teardown(self) -> None:
        if self._player is None:
            return
        error = sys.exception()
        with self._player.conversation as conversation:
            if error is None:
                if not self._ends_abruptly:
                    conversation.finish()
                conversation.take(Step(None))
        self._stage.on_close(conversation, self._compass, error)

    def _prepared(self, manner: Manner | None) -> Player | None:
        if self._player is None or not self.ready:
            return None
        self._player.manner = manner or Manner()
        return self._player

    def _play(self, family: str, first: Manner, second: Manner) -> None:
        self._move(family, first)
        self._move(None, second)

    def _move(self, family: str | None, manner: Manner) -> None:
        assert self._player is not None
        player, conversation = self._player, self._player.conversation
        if conversation.is_over or self._stage.is_late():
            return
        if player.plan.is_idle:
            family = "open"
            if player.may_ask:
                return
        taken = len(player.referee.script)
        if taken - self._checked_at >= _STRETCH:
            conversation.check_alive()
            self._checked_at = taken
        player.may_misbehave = taken >= player.plan.lawful_share * self._stage.length
        if not (player.referee.is_ready or player.may_misbehave or player.plan.era == "modern"):
            manner = evolve(manner, pace=Pace.PROMPT)  # A handshake goes turn by turn.
        # First wait, since what can be done depends on what has been answered.
        conversation.wait(manner.pace)
        player.manner = manner
        player.choose_era()
        possible = [move for move in self._moves if move.when(player)]
        if not possible:
            conversation.settle()
        elif not conversation.is_over:
            kindred = [move for move in possible if move.family == family]
            self._compass.choose(player, kindred or possible).play(player)
        player.choose_era()
