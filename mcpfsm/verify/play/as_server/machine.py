"""The Hypothesis state machine that plays the server.

It always holds one request of the client's. A move sends something first, or answers it, or does
neither and leaves it unanswered for good. Once it is no longer held, the next is waited for.
"""

from collections.abc import Callable

from attrs import frozen
from hypothesis import strategies as st
from hypothesis.stateful import initialize, rule

from ....core.vocabulary import Json
from ....monitor.acts import HTTP_SETTINGS, OBSTACLE, Act
from ....monitor.steps import JsonLayout, Pace, Step
from ...messages import notification
from ..machine import MoveMachine, add_moves
from .answers import response
from .player import LARGE, ServerPlayer


@frozen(kw_only=True)
class ServerPlan:
    """What holds for a whole run."""

    #: Refuse 2026-07-28, if the client then falls back.
    prefers_handshake: bool
    settings: frozenset[Act]
    obstacle_at: float | None
    mixes_builtin_moves: bool


# Draws are repeated to weight them.
_plans = st.builds(
    ServerPlan,
    prefers_handshake=st.booleans(),
    settings=st.frozensets(st.sampled_from((Act.ANSWERS_LATE, *HTTP_SETTINGS))),
    obstacle_at=st.sampled_from((None, None, None, None, 0, 0, 0.3, 0.5, 0.7, 0.9)),
    mixes_builtin_moves=st.booleans(),
)
_manners = st.builds(
    Step,
    st.none(),
    pace=st.sampled_from((Pace.PROMPT, Pace.PROMPT, Pace.JOINED, Pace.JOINED, Pace.HURRIED)),
    split=st.sampled_from([False] * 5 + [True]),
    layout=st.sampled_from([JsonLayout.COMPACT] * 5 + [JsonLayout.LOOSE]),
    padding=st.sampled_from([0] * 15 + [LARGE]),
)


class ServerMachine(MoveMachine):
    """One run of the client. `verify_client` makes one for each.

    Subclass it to add `@rule`s and `@invariant`s, and pass the class as `machine=`. A failed
    `assert` in either becomes a finding that is named after the method.
    """

    _player: ServerPlayer

    @property
    def pending(self) -> Json | None:
        """The client's request that is waiting for its answer, if there is one."""
        request = self._player.connection.request if self._connection else None
        return request.seen.message if request else None

    @property
    def version(self) -> str | None:
        """The revision that the pending request belongs to, if there is one yet."""
        return self._player.request.version if self.pending else None

    def respond(self, result: Json | None = None, *, may_stop_client: bool = False) -> None:
        """Answer the pending request, by default with the plain result, and wait for the next.

        With `may_stop_client`, the client is free to leave with an error afterwards.
        """
        player = self._player
        if self.pending and result is not None:
            extra = {OBSTACLE: "a result of your own"} if may_stop_client else {}
            player.send(response(player.request, result), **extra)
        player.connection.advance()

    def request(self, method: str, params: Json | None = None) -> Json | None:
        """Send a request, and return the response. It is `None` if none came.

        Nothing is sent that would break a rule of the table, here or by `notify`.
        """
        return self._player.ask_and_wait(method, params) if self.pending else None

    def notify(self, method: str, params: Json | None = None) -> None:
        if self.pending:
            self._player.send(notification(method, params))

    @initialize(plan=_plans, is_drawn=st.integers(0, 255))
    def connect(self, plan: ServerPlan, is_drawn: int) -> None:
        self._player = player = ServerPlayer(self._connect(is_drawn, plan.mixes_builtin_moves))
        player.obstacle_at = plan.obstacle_at
        if player.connection.advance():
            for setting in sorted(plan.settings):
                player.act(setting)
            if plan.prefers_handshake and player.profile.known.falls_back:
                player.lack_era()
                player.connection.advance()

    @rule()
    def answer_plainly(self) -> None:
        """The one move that is always possible."""
        self.respond()

    def _actor(self) -> ServerPlayer | None:
        return self._player if self.pending and self._makes_builtin_moves else None

    def _make_move(self, play: Callable[[], object], manner: Step) -> None:
        player = self._player
        player.with_manner(manner)
        play()
        player.with_manner(Step(None))
        if not player.connection.is_holding:
            player.connection.advance()

    def _finish(self) -> None:
        self._player.connection.play([])


add_moves(ServerMachine, ServerPlayer, _manners)
