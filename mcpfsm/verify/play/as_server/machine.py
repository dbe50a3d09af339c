"""The Hypothesis state machine that plays the server.

It always holds one request of the client's. A move sends something first, or answers it, or does
neither and leaves it unanswered for good. Once it is no longer held, the next is waited for.
"""

from collections.abc import Callable
from typing import Any

from attrs import evolve, frozen
from hypothesis import assume
from hypothesis import strategies as st
from hypothesis.stateful import initialize, rule

from ....core.methods import INPUT_METHODS, LISTEN_FILTERS, MAY_NEED_INPUT
from ....core.vocabulary import (
    BATCHING_VERSION,
    HANDSHAKE_VERSIONS,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    INVALID_REQUEST,
    LOG_LEVELS,
    METHOD_NOT_FOUND,
    Json,
    RequestId,
)
from ....monitor.acts import HTTP_SETTINGS, LOSES_ANSWER, OBSTACLE, ON_GET, Act, is_obstacle
from ....monitor.messages import FUTURE_VERSION, UNKNOWN_VERSION
from ....monitor.steps import Layout, Pace, Step
from ...messages import notification
from ...strategies import request_ids
from ..machine import Machine, move, one_of
from .answers import response
from .player import AWKWARD_TEXT, FEWER_CAPABILITIES, LARGE, QUESTIONS, ServerPlayer


@frozen(kw_only=True)
class Plan:
    """What holds for a whole run."""

    #: Refuse 2026-07-28, if the client then falls back.
    prefers_handshake: bool
    settings: frozenset[Act]
    #: A run seldom outlasts an obstacle, so there is at most one. It comes when this share of the
    #: client's usual requests has been served.
    obstacle_at: float | None
    #: Where a subclass has rules of its own, whether the built-in ones are mixed with them.
    makes_builtin_moves: bool


class PlannedPlayer(ServerPlayer):
    plan: Plan

    @property
    def may_obstruct(self) -> bool:
        connection, at = self.connection, self.plan.obstacle_at
        allowed = 1 + (self.profile.opens_modern and not self.request.is_modern)
        if at is None or sum(map(is_obstacle, connection.script)) >= allowed:
            return False
        return connection.requests.index(self.request) >= int(at * len(self.profile.methods))

    @property
    def may_ask(self) -> bool:
        return not self.request.is_modern

    @property
    def may_keep_silent(self) -> bool:
        """A silence may cost the whole timeout, so it has to be a small part of what is left."""
        cost = self.profile.timeout * (10 if self.profile.outwaits_timeout else 2)
        return self.connection.budget.left_to_search > cost

    @property
    def may_require_input(self) -> bool:
        """A retry may always be asked for more, since the client has shown that it goes on."""
        request = self.request
        is_retry = bool(request.params.keys() & {"inputResponses", "requestState"})
        may_need_input = request.is_modern and request.method in MAY_NEED_INPUT
        return may_need_input and (is_retry or self.may_obstruct)

    @property
    def may_wait(self) -> bool:
        return Act.WAITS not in self.connection.acts


# Draws are repeated to weight them.
_plans = st.builds(
    Plan,
    prefers_handshake=st.booleans(),
    settings=st.frozensets(st.sampled_from((Act.ANSWERS_LATE, *HTTP_SETTINGS))),
    obstacle_at=st.sampled_from((None, None, None, None, 0, 0, 0.3, 0.5, 0.7, 0.9)),
    makes_builtin_moves=st.booleans(),
)
_manners = st.builds(
    Step,
    st.none(),
    pace=st.sampled_from((Pace.PROMPT, Pace.PROMPT, Pace.JOINED, Pace.JOINED, Pace.HURRIED)),
    split=st.sampled_from([False] * 5 + [True]),
    layout=st.sampled_from([Layout.COMPACT] * 5 + [Layout.LOOSE]),
    padding=st.sampled_from([0] * 15 + [LARGE]),
)
_ids = st.none() | request_ids
_log_data: st.SearchStrategy[object] = st.sampled_from(
    ("Working.", AWKWARD_TEXT, {"a": [1]}, 0, None, [])
)
_codes = st.sampled_from((METHOD_NOT_FOUND, INVALID_PARAMS, INVALID_REQUEST, INTERNAL_ERROR, -1))


def _move(
    when: Callable[[PlannedPlayer], object] = lambda player: True, **arguments: Any
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return move(when, manner=_manners, **arguments)


def _obstacle(
    when: Callable[[PlannedPlayer], object] = lambda player: True, **arguments: Any
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return _move(lambda player: player.may_obstruct and when(player), **arguments)


class ServerMachine(Machine):
    """One run of the client. `verify_client` makes one for each.

    Subclass it to add `@rule`s and `@invariant`s, and pass the class as `machine=`. A failed
    `assert` in either becomes a finding that is named after the method.
    """

    _player: PlannedPlayer

    @property
    def pending(self) -> Json | None:
        """The client's request that is waiting for its answer, if there is one."""
        request = self._player.connection.request if self._connection else None
        return request.seen.message if request else None

    @property
    def version(self) -> str | None:
        """The revision that the pending request belongs to, if there is one yet."""
        return self._player.request.version if self.pending else None

    @property
    def trace(self) -> list[Json]:
        """The records of this run so far."""
        return self._connection.transcript.trace if self._connection else []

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
    def connect(self, plan: Plan, is_drawn: int) -> None:
        assume(is_drawn)  # Hypothesis's first, simplest examples are not worth a process.
        self._player = player = PlannedPlayer(self._connect())
        has_own_rules = len(self.rules) > len(ServerMachine.setup_state().rules)
        player.plan = evolve(
            plan, makes_builtin_moves=plan.makes_builtin_moves or not has_own_rules
        )
        if player.connection.advance():
            player.act(*sorted(plan.settings))
            if plan.prefers_handshake and player.profile.known.falls_back:
                player.lack_modern_era()
                player.connection.advance()

    @rule()
    def answer_plainly(self) -> None:
        """The one move that is always possible."""
        self.respond()

    # Harmless moves.

    @_move(has_more=st.booleans(), then=st.sampled_from((None, "log", "ping")))
    def answer(self, has_more: bool, then: str | None) -> None:
        player = self._player
        player.answer_with_more() if has_more else player.answer()
        if then is not None:
            player.with_manner(Step(None, Pace.JOINED))
            player.log() if then == "log" else player.ask(then)

    @_move(lambda player: player.may_wait)
    def be_slow(self) -> None:
        self._player.act(Act.WAITS)

    @_move(lambda player: not player.is_opening)
    def answer_out_of_order(self) -> None:
        self._player.act(Act.DEFERS)

    @_move(level=st.sampled_from(LOG_LEVELS), data=_log_data)
    def log(self, level: str, data: object) -> None:
        self._player.log(level, data)

    @_move(
        lambda player: "progressToken" in player.request.seen.meta,
        more=st.sampled_from(({}, {"total": 1e6}, {"message": AWKWARD_TEXT})),
    )
    def report_progress(self, more: Json) -> None:
        self._player.report_progress(len(self.trace) / 2, **more)

    @_move(lambda player: not player.is_opening, method=st.sampled_from(list(LISTEN_FILTERS)))
    def announce_change(self, method: str) -> None:
        self._player.announce(method)

    @_move(lambda player: not player.is_opening)
    def notify_unknown(self) -> None:
        self._player.notify_unknown()

    @_move(lambda player: player.may_ask, id=_ids, params=st.sampled_from((None, {})))
    def ping(self, id: RequestId | None, params: Json | None) -> None:
        self._player.ask("ping", params, id)

    @_move(lambda player: player.may_ask)
    def ping_under_the_pending_id(self) -> None:
        self._player.ask("ping", id=self._player.request.seen.id)

    @_move(lambda player: Act.OFFERS_GET in player.connection.acts and player.may_ask)
    def ping_on_get_stream(self) -> None:
        self._player.with_manner(Step(None, extra={ON_GET: True})).ask("ping")

    @_move(lambda player: player.request.version == BATCHING_VERSION)
    def ping_in_batch(self) -> None:
        self._player.ping_in_batch()

    @_move(lambda player: player.may_ask and not player.is_opening, id=_ids)
    def ask_unknown(self, id: RequestId | None) -> None:
        self._player.ask_unknown(id)

    @_move(
        lambda player: player.may_ask and not player.is_opening and player.declared_questions(),
        method=one_of(ServerPlayer.declared_questions),
        id=_ids,
    )
    def ask(self, method: str, id: RequestId | None) -> None:
        self._player.ask(method, QUESTIONS[method], id)

    @_move(
        lambda player: player.may_ask and not player.is_opening,
        method=one_of(lambda player: [*player.declared_questions(), "ping"]),
    )
    def ask_and_cancel(self, method: str) -> None:
        self._player.ask_and_cancel(method)

    # Obstacles.

    @_obstacle(lambda player: player.is_opening, declared=st.sampled_from(FEWER_CAPABILITIES))
    def declare_less(self, declared: Json) -> None:
        self._player.declare(declared)

    @_obstacle(
        lambda player: player.request.method == "initialize",
        version=st.sampled_from(HANDSHAKE_VERSIONS),
    )
    def counter_offer(self, version: str) -> None:
        self._player.counter_offer(version)

    @_obstacle(
        lambda player: player.is_opening or player.is_first,
        version=st.sampled_from((FUTURE_VERSION, UNKNOWN_VERSION)),
    )
    def name_unknown_version(self, version: str) -> None:
        self._player.name_unknown_version(version)

    @_obstacle(lambda player: player.is_first, code=_codes)
    def lack_era(self, code: int) -> None:
        player = self._player
        player.lack_modern_era(code) if player.request.is_modern else player.lack_handshake()

    @_move(
        lambda player: player.may_require_input,
        has_questions=st.booleans(),
        has_state=st.booleans(),
    )
    def require_input(self, has_questions: bool, has_state: bool) -> None:
        self._player.require_input(has_questions=has_questions, has_state=has_state)

    @_obstacle(code=_codes)
    def fail(self, code: int) -> None:
        self._player.fail(code)

    @_obstacle(lambda player: player.request.method == "tools/call")
    def fail_tool(self) -> None:
        self._player.fail_tool()

    @_obstacle(acts=st.permutations(sorted(LOSES_ANSWER)))
    def lose_request(self, acts: list[Act]) -> None:
        any(map(self._player.act, acts))  # The first that the transport has.

    @_obstacle(lambda player: player.may_keep_silent)
    def stay_silent(self) -> None:
        self._player.act(Act.STAYS_SILENT)

    @_obstacle(
        lambda player: player.may_ask and not player.is_opening,
        method=st.sampled_from(INPUT_METHODS),
    )
    def ask_undeclared(self, method: str) -> None:
        self._player.ask_undeclared(method)

    def _actor(self) -> PlannedPlayer | None:
        return self._player if self.pending and self._player.plan.makes_builtin_moves else None

    def _make_move(self, play: Callable[..., object], **drawn: Any) -> None:
        player = self._player
        player.with_manner(drawn.pop("manner"))
        play(**drawn)
        player.with_manner(Step(None))
        if not player.connection.is_holding:
            player.connection.advance()

    def _finish(self) -> None:
        self._player.connection.play([])
