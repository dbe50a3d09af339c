"""The plain ordering, and then the fixed pass: each thing that a server can do, once.

An ordering is a function that is called at each of the client's requests. Each costs a run of the
client, so the harmless steps go many to a run, and the orderings that have to wait come last.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeAlias

from ....core.methods import LISTEN_FILTERS
from ....core.violation import Level
from ....core.vocabulary import BATCHING_VERSION, HANDSHAKE_VERSIONS, INVALID_PARAMS
from ....monitor.acts import EVENT_SETTINGS, STDIO_SETTINGS, Act
from ....monitor.messages import OPENING_METHODS, UNKNOWN_VERSION
from ....monitor.steps import Layout, Pace, Step
from ...errors import Stopped, Unreachable, VerifyError
from ...strategies import AWKWARD_IDS
from ..role import Visit
from .connection import MOST_REQUESTS, ServerConnection
from .player import AWKWARD_TEXT, FEWER_CAPABILITIES, LARGE, QUESTIONS, ServerPlayer
from .profile import ClientProfile

Ordering: TypeAlias = Callable[[ServerPlayer], object]

_JOINED = Step(None, Pace.JOINED)
_BURST, _MOST_DEFERRED = 60, 4
_HEADER_SETTINGS = Act.LOWER_CASE, Act.CHARSET, Act.ODD_SESSION_ID, Act.REFUSES_DELETE


class Survey:
    def __init__(
        self, profile: ClientProfile, visit: Visit[ServerConnection], *, is_http: bool
    ) -> None:
        self._profile, self._visit, self._is_http = profile, visit, is_http
        #: Whether the client did its work in the latest run.
        self._has_succeeded = False

    def learn_basics(self) -> None:
        """Raises `VerifyError` unless the client does its work under the plain ordering."""
        profile = self._profile
        plain = run = self._play(_nothing)
        if self._is_http and plain.requests and not _has_succeeded(plain):
            # JSON is only our choice of what is plain. A client has to take either.
            run = self._play(lambda player: player.act(Act.STREAMS, Act.OFFERS_GET))
        if not _has_succeeded(run):
            is_at_fault = any(
                e.level is not Level.ADVICE for e in plain.transcript.evidence.values()
            )
            profile.is_at_fault = is_at_fault
            raise (Unreachable if is_at_fault else VerifyError)(_why_unusable(plain))
        profile.startup, profile.longest_pause = run.first_message_at or 0.0, run.longest_pause
        profile.methods = [request.method for request in run.requests]
        profile.opens_modern = run.requests[0].is_modern
        counts = dict(Counter(request.seen.work for request in run.requests))
        silence = round(profile.short_wait, 3)
        profile.learn(succeeds=True, request_counts=counts, usual_silence=silence)
        if run is not plain:
            self._play(_nothing)
        if profile.opens_modern:
            older = self._play(ServerPlayer.lack_modern_era)
            profile.learn(falls_back=any(session.seen.offer for session in older.sessions))

    def play_fixed_pass(self) -> None:
        profile = self._profile
        has_handshake = profile.known.falls_back or not profile.opens_modern
        if has_handshake:
            self._play_all(self._of_handshake(), is_modern=False)
        if profile.opens_modern:
            self._play_all(self._of_modern_era(), is_modern=True)
        # These depend little on the era, so they are played in the older that the client speaks.
        self._play_all(self._of_either_era(), is_modern=not has_handshake)
        self._play_all(self._variations(is_modern=not has_handshake), is_modern=not has_handshake)
        if profile.wants_progress and not profile.outwaits_timeout:
            self._play_all([_report_for_ever], is_modern=not has_handshake)

    def _play_all(self, orderings: Iterable[Ordering], *, is_modern: bool) -> None:
        for ordering in orderings:
            self._play(ordering if is_modern else partial(_with_handshake, ordering))

    def _play(self, ordering: Ordering) -> ServerConnection:
        with self._visit() as connection, self._explaining_stop(connection):
            player = ServerPlayer(connection)
            seen = set()  # A request comes again once it has been deferred or resumed.
            while request := connection.advance():
                if request not in seen:
                    seen.add(request)
                    ordering(player)
        self._has_succeeded = _has_succeeded(connection)
        return connection

    @contextmanager
    def _explaining_stop(self, run: ServerConnection) -> Iterator[None]:
        """If the budget ends before the client has ever done its work, say what it was doing."""
        try:
            yield
        except Stopped:
            if self._profile.known.succeeds or run.budget.is_interrupted:
                raise
            advice = "If it is only slow, raise --budget"
            raise VerifyError(f"when the budget ended, {_why_unusable(run)}. {advice}") from None

    def _of_handshake(self) -> Iterator[Ordering]:
        yield _send_everything_harmless
        yield ServerPlayer.name_unknown_version
        yield lambda player: player.declare(FEWER_CAPABILITIES[0])
        yield lambda player: player.counter_offer(HANDSHAKE_VERSIONS[-2])
        if self._is_http:
            yield _at_main_request(lambda player: player.act(Act.EXPIRES))

    def _of_modern_era(self) -> Iterator[Ordering]:
        yield _send_everything_harmless
        yield _require_input_in_rounds
        yield lambda player: player.lack_modern_era(INVALID_PARAMS)
        yield ServerPlayer.name_unknown_version

    def _of_either_era(self) -> Iterator[Ordering]:
        if self._is_http:
            yield _with(
                _send_everything_harmless,
                Act.STREAMS,
                Act.OFFERS_GET,
                *EVENT_SETTINGS,
                *_HEADER_SETTINGS,
            )
        yield _defer
        yield _at_main_request(lambda player: player.act(Act.EXITS))
        yield _at_main_request(ServerPlayer.fail)
        if self._is_http:
            yield _at_main_request(lambda player: player.act(Act.BREAKS_STREAM))
        else:
            yield _at_main_request(lambda player: player.act(*STDIO_SETTINGS))
        yield _at_main_request(lambda player: player.act(Act.STAYS_SILENT))
        if self._has_succeeded and not self._profile.outwaits_timeout:
            yield _at_main_request(lambda player: player.act(Act.ANSWERS_LATE, Act.STAYS_SILENT))

    def _variations(self, *, is_modern: bool) -> Iterator[Ordering]:
        if not (self._profile.outwaits_timeout or is_modern):
            yield _once(lambda player: player.act(Act.STAYS_SILENT), "initialize")
        yield _at_main_request(_flood)
        if self._is_http:
            yield _with(
                _send_everything_harmless, Act.STREAMS, Act.KEEPS_NO_SESSION, Act.CLOSES_CONNECTIONS
            )
            yield _with(_nothing, *_HEADER_SETTINGS)
        yield lambda player: player.declare(FEWER_CAPABILITIES[2])
        yield _at_main_request(lambda player: player.act(Act.DIES_MIDWAY))
        if is_modern:
            return
        yield lambda player: player.name_unknown_version(UNKNOWN_VERSION)
        yield _once(ServerPlayer.fail, "initialize")
        yield _once(lambda player: player.act(Act.EXITS), "initialize")
        if self._is_http:
            yield _with(_at_main_request(_suspend_stream), Act.OFFERS_GET, Act.EVENT_IDS)
        yield _at_main_request(_ask_undeclared)
        yield _ping_in_batch


def _has_succeeded(run: ServerConnection) -> bool:
    return bool(run.requests) and run.ended is not None and not run.ended.failed


def _why_unusable(run: ServerConnection) -> str:
    requests = run.requests
    if run.ended is None:
        if len(requests) > MOST_REQUESTS:
            return f"the client sent over {MOST_REQUESTS} requests in one run. Give it less to do"
        when = "after its last answer" if requests else "and sent no request"
        return f"the client did not exit {when}. It has to do its work and exit, unattended"
    stderr = run.ended.stderr
    if requests:
        what = "under the plain ordering. If it needs results of its own, give them with --result"
    else:
        what = "and sent no request"
    return f"the client {run.ended.how} {what}" + f". Its stderr:\n{stderr}" * bool(stderr)


# Ways to combine orderings.


def _nothing(player: ServerPlayer) -> None:
    pass


def _with_handshake(ordering: Ordering, player: ServerPlayer) -> None:
    if player.request.is_modern:
        player.lack_modern_era()
    else:
        ordering(player)


def _with(ordering: Ordering, *settings: Act) -> Ordering:
    return lambda player: (player.act(*settings), ordering(player))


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
    player.with_manner(_JOINED).report_progress(0)
    player.with_manner(_JOINED).report_progress(0.5, total=1, message=AWKWARD_TEXT)
    player.with_manner(_JOINED).ask("ping", id=None if player.is_opening else request.seen.id)
    _at_main_request(_announce)(player)
    _at_main_request(_ask_everything)(player)
    is_large = request.method == _main_method(player.profile)
    player.with_manner(Step(None, split=True, padding=LARGE * is_large)).answer_with_more()
    player.with_manner(_JOINED).log()
    if player.is_opening:
        player.with_manner(_JOINED).ask("ping")


def _announce(player: ServerPlayer) -> None:
    player.with_manner(Step(None, Pace.JOINED, layout=Layout.LOOSE)).log(
        "emergency", {"a": [AWKWARD_TEXT]}
    )
    player.with_manner(_JOINED).notify_unknown()
    for method in LISTEN_FILTERS:
        player.with_manner(_JOINED).announce(method)


def _ask_everything(player: ServerPlayer) -> None:
    if player.request.is_modern:
        return
    player.ask_unknown()
    for method in player.declared_questions():
        player.ask(method, QUESTIONS[method])
    player.ask_and_cancel(next(iter(player.declared_questions()), "ping"))
    for each in AWKWARD_IDS:
        player.with_manner(_JOINED).ask("ping", id=each)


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
    player.act(Act.FILLS_STDERR, Act.WAITS)
    for _ in range(_BURST):
        player.with_manner(_JOINED).log()
    for _ in range(0 if player.request.is_modern else _BURST):
        player.with_manner(_JOINED).ask("ping")


def _suspend_stream(player: ServerPlayer) -> None:
    """The log goes on the GET stream, so the client's latest event id is not this stream's."""
    if player.act(Act.SUSPENDS_STREAM):
        player.log()


def _report_for_ever(player: ServerPlayer) -> None:
    if Act.REPORTS_FOR_EVER not in player.connection.acts:
        player.act(Act.REPORTS_FOR_EVER)


def _ping_in_batch(player: ServerPlayer) -> None:
    player.counter_offer(BATCHING_VERSION)
    _at_main_request(ServerPlayer.ping_in_batch)(player)
