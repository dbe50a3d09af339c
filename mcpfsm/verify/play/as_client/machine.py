"""The Hypothesis state machine that plays the client."""

from collections.abc import Callable, Hashable

from attrs import evolve, frozen
from hypothesis import strategies as st
from hypothesis.stateful import initialize, rule

from ....core.vocabulary import BATCHING_VERSION, HANDSHAKE_VERSIONS, Json
from ....monitor.messages import UNKNOWN_VERSION
from ....monitor.steps import Pace
from ...strategies import Manner, client_capabilities, manners
from ..machine import MoveMachine, add_moves
from .composer import NEWEST_HANDSHAKE
from .player import ClientPlayer


@frozen(kw_only=True)
class ClientPlan:
    """What holds for a whole connection."""

    #: A server that speaks only one era gets that one.
    prefers_modern: bool
    mixes_eras: bool
    #: Offered if the server speaks it, or if it is unknown.
    version: str
    capabilities: Json
    #: For how many moves the client keeps every rule. What follows a breach of its own is only
    #: advice, so breaches mostly come late. With 0, even the handshake is left to the moves.
    lawful_moves: int | None
    makes_slow_calls: bool
    #: How many may be connected at once, over HTTP.
    clients: int
    #: End the input without waiting for what is owed.
    ends_abruptly: bool
    mixes_builtin_moves: bool


# Draws are repeated to weight them. 2025-03-26 comes often because it alone has batches.
_plans = st.builds(
    ClientPlan,
    prefers_modern=st.sampled_from((False, False, False, True, True)),
    mixes_eras=st.sampled_from((False, False, False, True)),
    version=st.sampled_from(
        (*[NEWEST_HANDSHAKE] * 3, *[BATCHING_VERSION] * 2, *HANDSHAKE_VERSIONS, UNKNOWN_VERSION)
    ),
    capabilities=client_capabilities,
    lawful_moves=st.sampled_from((None, None, None, None, 40, 40, 0)),
    makes_slow_calls=st.booleans(),
    clients=st.sampled_from((1, 2, 2, 3)),
    ends_abruptly=st.booleans(),
    mixes_builtin_moves=st.booleans(),
)


class ClientMachine(MoveMachine):
    """One connection, from its opening to its end. `verify` makes one for each.

    Subclass it to add `@rule`s and `@invariant`s, and pass the class as `verify(machine=...)`. A
    failed `assert` in either becomes a finding that is named after the method.
    """

    _plan: ClientPlan
    _player: ClientPlayer

    @property
    def ready(self) -> bool:
        """Whether an ordinary request is legal now."""
        connection = self._connection
        return connection is not None and not connection.is_over and self._player.may_request

    @property
    def version(self) -> str | None:
        """The revision that the next request belongs to, if there is one yet."""
        return self._player.version if self._connection else None

    def request(
        self, method: str, params: Json | None = None, manner: Manner | None = None
    ) -> Json | None:
        """Send a request, with the id and `_meta` that it needs, and return the response.

        It is `None`, and nothing is sent, unless `ready`. It is also `None` if no response came.
        """
        if not self.ready:
            return None
        self._player.manner = manner or Manner()
        request = self._player.send_request(method, params)
        self._player.connection.settle()
        return request.answer if request else None

    def notify(self, method: str, params: Json | None = None, manner: Manner | None = None) -> None:
        """Send a notification, if `ready`."""
        if self.ready:
            self._player.manner = manner or Manner()
            self._player.notify(method, params)

    @initialize(plan=_plans, is_drawn=st.integers(0, 255))
    def connect(self, plan: ClientPlan, is_drawn: int) -> None:
        connection = self._connect(is_drawn, plan.mixes_builtin_moves)
        profile = connection.profile
        is_modern = profile.speaks_modern and (
            plan.prefers_modern or not profile.handshake_versions
        )
        self._plan = plan
        self._player = player = ClientPlayer(
            connection, is_modern=is_modern, capabilities=plan.capabilities
        )
        player.preferred_version, player.makes_slow_calls = plan.version, plan.makes_slow_calls
        player.most_clients = plan.clients if player.is_http else 1
        player.may_mix_eras = plan.mixes_eras and profile.speaks_both_eras
        player.may_misbehave = plan.lawful_moves == 0
        if not player.may_misbehave or self._actor() is None:
            player.open()

    @rule()
    def check_alive(self) -> None:
        """The one move that is always possible."""
        if self._actor() is not None:
            self._player.acting.connection.check_alive()

    def _actor(self) -> ClientPlayer | None:
        return self._player.acting if self._makes_builtin_moves else None

    def _situation(self) -> Hashable:
        player = self._player.acting
        requests = player.requests
        counts = len(requests.running), len(requests.listens), len(player.history.questions)
        return player.is_modern, player.session.is_ready, *(min(count, 2) for count in counts)

    def _make_move(self, play: Callable[[], object], manner: Manner) -> None:
        # What can be done next depends on what has been answered, so the wait comes after the move.
        player = self._player.acting
        player.manner = evolve(manner, pace=Pace.JOINED)
        play()
        is_in_handshake = not (player.may_request or player.may_misbehave)
        player.connection.wait(Pace.PROMPT if is_in_handshake else manner.pace)
        lawful_moves = self._plan.lawful_moves
        player.may_misbehave = (
            lawful_moves is not None and len(player.connection.moves) >= lawful_moves
        )

    def _finish(self) -> None:
        if not self._plan.ends_abruptly:
            self._player.connection.finish()
        self._player.connection.end_input()


add_moves(ClientMachine, ClientPlayer, manners)
