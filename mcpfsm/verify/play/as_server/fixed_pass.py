"""The fixed orderings: each thing that a server can do, once.

An ordering is a script of the search's own moves, and is called at each of the client's requests.
Each costs a run of the client, so the harmless steps go many to a run, and the orderings that have
to wait come last.
"""

from collections.abc import Callable, Iterator
from typing import TypeAlias

from ....core.methods import LISTEN_FILTERS
from ....core.vocabulary import (
    BATCHING_VERSION,
    HANDSHAKE_VERSIONS,
    INVALID_PARAMS,
    INVALID_REQUEST,
)
from ....monitor.acts import EVENT_SETTINGS, STDIO_SETTINGS, Act
from ....monitor.messages import DISCOVER, OPENING_METHODS, UNKNOWN_VERSION
from ....monitor.steps import JsonLayout, Pace, Step
from ...strategies import AWKWARD_IDS
from .player import AWKWARD_TEXT, FEWER_CAPABILITIES, LARGE, QUESTIONS, ServerPlayer
from .profile import ClientProfile

Ordering: TypeAlias = Callable[[ServerPlayer], object]

_JOINED = Step(None, Pace.JOINED)
_BURST, _MOST_DEFERRED = 60, 4
_HEADER_SETTINGS = Act.LOWER_CASE, Act.CHARSET, Act.ODD_SESSION_ID, Act.REFUSES_DELETE


def of_handshake(*, is_http: bool) -> Iterator[Ordering]:
    yield _send_everything_harmless
    yield ServerPlayer.name_unknown_version
    yield lambda player: player.declare(FEWER_CAPABILITIES[0])
    yield lambda player: player.counter_offer(HANDSHAKE_VERSIONS[-2])
    if is_http:
        yield _at_main_request(acting(Act.EXPIRES))


def of_modern_era(*, falls_back_on_stdio: bool) -> Iterator[Ordering]:
    yield _send_everything_harmless
    yield _require_input_in_rounds
    yield lambda player: player.lack_era(INVALID_PARAMS)
    yield ServerPlayer.name_unknown_version
    if falls_back_on_stdio:
        yield lambda player: player.lack_era(INVALID_REQUEST, has_id=False)
        yield _once(acting(Act.STAYS_SILENT), DISCOVER)


def of_either_era(*, is_http: bool) -> Iterator[Ordering]:
    if is_http:
        yield _with(
            _send_everything_harmless,
            Act.STREAMS,
            Act.OFFERS_GET,
            *EVENT_SETTINGS,
            *_HEADER_SETTINGS,
        )
    yield _defer
    yield _at_main_request(acting(Act.EXITS))
    yield _at_main_request(ServerPlayer.fail)
    if is_http:
        yield _at_main_request(acting(Act.BREAKS_STREAM))
    else:
        yield _at_main_request(acting(*STDIO_SETTINGS))
    yield _at_main_request(acting(Act.STAYS_SILENT))


def answer_after_cancel(player: ServerPlayer) -> None:
    _at_main_request(acting(Act.ANSWERS_LATE, Act.STAYS_SILENT))(player)


def variations(profile: ClientProfile, *, is_http: bool, is_modern: bool) -> Iterator[Ordering]:
    if not (profile.outwaits_timeout or is_modern):
        yield _once(acting(Act.STAYS_SILENT), "initialize")
    yield _at_main_request(_flood)
    if is_http:
        yield _with(
            _send_everything_harmless, Act.STREAMS, Act.KEEPS_NO_SESSION, Act.CLOSES_CONNECTIONS
        )
        yield acting(*_HEADER_SETTINGS)
    yield lambda player: player.declare(FEWER_CAPABILITIES[2])
    yield _at_main_request(acting(Act.DIES_MIDWAY))
    if is_modern:
        return
    yield lambda player: player.name_unknown_version(UNKNOWN_VERSION)
    yield _once(ServerPlayer.fail, "initialize")
    yield _once(acting(Act.EXITS), "initialize")
    if is_http:
        yield _with(_at_main_request(_suspend_stream), Act.OFFERS_GET, Act.EVENT_IDS)
    yield _at_main_request(_ask_undeclared)
    yield _ping_in_batch


# Ways to combine orderings.


def nothing(player: ServerPlayer) -> None:
    pass


def with_handshake(ordering: Ordering, player: ServerPlayer) -> None:
    if player.request.is_modern:
        player.lack_era()
    else:
        ordering(player)


def acting(*acts: Act) -> Ordering:
    return _with(nothing, *acts)


def _with(ordering: Ordering, *acts: Act) -> Ordering:
    return lambda player: ([*map(player.act, acts)], ordering(player))


def _once(ordering: Ordering, method: str) -> Ordering:
    """At the first request with this method."""
    return lambda player: (
        (player.request.method, player.request.nth) == (method, 1) and ordering(player)
    )


def _at_main_request(ordering: Ordering) -> Ordering:
    return lambda player: _once(ordering, _main_method(player.profile))(player)


def _main_method(profile: ClientProfile) -> str:
    """A call of a tool or, if the client makes none, its first request after the opening."""
    work = [each for each in profile.methods if each not in OPENING_METHODS]
    return "tools/call" if "tools/call" in work else (work or profile.methods)[0]


# The orderings.


def _send_everything_harmless(player: ServerPlayer) -> None:
    """Every harmless message, and an answer that is awkward in every way."""
    request = player.request
    if request.nth > 1:  # A change may make the client ask again, which is not to go on for ever.
        return
    player.log()
    player.with_manner(_JOINED).report_progress(0, {})
    player.with_manner(_JOINED).report_progress(0.5, {"total": 1, "message": AWKWARD_TEXT})
    player.with_manner(_JOINED).ping(None if player.is_opening else request.seen.id)
    _at_main_request(_announce)(player)
    _at_main_request(_ask_everything)(player)
    is_large = request.method == _main_method(player.profile)
    player.with_manner(Step(None, split=True, padding=LARGE * is_large)).answer(True, "log")
    if player.is_opening:
        player.with_manner(_JOINED).ping()


def _announce(player: ServerPlayer) -> None:
    player.with_manner(Step(None, Pace.JOINED, layout=JsonLayout.LOOSE)).log(
        "emergency", {"a": [AWKWARD_TEXT]}
    )
    player.with_manner(_JOINED).notify_unknown()
    for method in LISTEN_FILTERS:
        player.with_manner(_JOINED).announce_change(method)


def _ask_everything(player: ServerPlayer) -> None:
    if player.request.is_modern:
        return
    player.ask_unknown()
    for method in player.declared_questions():
        player.ask(method)
    player.ask_and_cancel(next(iter(player.declared_questions()), "ping"))
    for each in AWKWARD_IDS:
        player.with_manner(_JOINED).ping(each)


def _ask_undeclared(player: ServerPlayer) -> None:
    for method in QUESTIONS:
        player.ask_undeclared(method)


def _require_input_in_rounds(player: ServerPlayer) -> None:
    """Each round drops something that the one before had, which the retry has to drop too."""
    match player.request.nth:
        case 1:
            player.require_input()
        case 2:
            player.require_input(has_state=False)
        case 3:
            player.require_input(has_questions=False)


def _defer(player: ServerPlayer) -> None:
    if player.is_first:
        player.act(Act.WAITS)
    elif not player.is_opening and player.request.nth <= _MOST_DEFERRED:
        player.act(Act.DEFERS)


def _flood(player: ServerPlayer) -> None:
    player.act(Act.FILLS_STDERR)
    player.act(Act.WAITS)
    for _ in range(_BURST):
        player.with_manner(_JOINED).log()
    for _ in range(0 if player.request.is_modern else _BURST):
        player.with_manner(_JOINED).ping()


def _suspend_stream(player: ServerPlayer) -> None:
    """The log goes on the GET stream, so the client's latest event id is not this stream's."""
    if player.act(Act.SUSPENDS_STREAM):
        player.log()


def report_for_ever(player: ServerPlayer) -> None:
    if Act.REPORTS_FOR_EVER not in player.connection.acts:
        player.act(Act.REPORTS_FOR_EVER)


def _ping_in_batch(player: ServerPlayer) -> None:
    player.counter_offer(BATCHING_VERSION)
    _at_main_request(ServerPlayer.ping_in_batch)(player)
