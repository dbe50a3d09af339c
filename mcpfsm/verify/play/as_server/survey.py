"""The plain ordering, from which a client's usual work is learnt, and then the fixed pass."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from ....core.violation import Level
from ....monitor.acts import Act
from ...errors import Stopped, Unreachable, VerifyError
from ..role import Visit
from . import fixed_pass
from .connection import MOST_REQUESTS, ServerConnection
from .fixed_pass import Ordering
from .player import ServerPlayer
from .profile import ClientProfile


class ClientSurvey:
    def __init__(
        self, profile: ClientProfile, visit: Visit[ServerConnection], *, is_http: bool
    ) -> None:
        self._profile, self._visit, self._is_http = profile, visit, is_http

    def learn_basics(self) -> None:
        """Raises `VerifyError` unless the client does its work under the plain ordering."""
        profile = self._profile
        plain = run = self._play(fixed_pass.nothing)
        if self._is_http and plain.requests and not _has_succeeded(plain):
            # JSON is only our choice of what is plain. A client has to take either.
            run = self._play(fixed_pass.acting(Act.STREAMS, Act.OFFERS_GET))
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
            self._play(fixed_pass.nothing)
        if profile.opens_modern:
            older = self._play(ServerPlayer.lack_era)
            profile.learn(falls_back=any(session.seen.offer for session in older.sessions))

    def play_fixed_pass(self) -> None:
        profile, is_http = self._profile, self._is_http
        has_handshake = profile.known.falls_back or not profile.opens_modern

        def play_in_oldest_era(ordering: Ordering) -> ServerConnection:
            with_handshake = partial(fixed_pass.with_handshake, ordering)
            return self._play(with_handshake if has_handshake else ordering)

        for ordering in fixed_pass.of_handshake(is_http=is_http) if has_handshake else ():
            play_in_oldest_era(ordering)
        modern = fixed_pass.of_modern_era(falls_back_on_stdio=has_handshake and not is_http)
        for ordering in modern if profile.opens_modern else ():
            self._play(ordering)
        if profile.follows_cursors:
            self._play(ServerPlayer.give_next_page)
        # The rest depend little on the era. The last of these is a silence.
        for ordering in fixed_pass.of_either_era(is_http=is_http):
            run = play_in_oldest_era(ordering)
        if _has_succeeded(run) and not profile.outwaits_timeout:
            play_in_oldest_era(fixed_pass.answer_after_cancel)
        for ordering in fixed_pass.variations(
            profile, is_http=is_http, is_modern=not has_handshake
        ):
            play_in_oldest_era(ordering)
        if profile.wants_progress and not profile.outwaits_timeout:
            play_in_oldest_era(fixed_pass.report_for_ever)

    def _play(self, ordering: Ordering) -> ServerConnection:
        with self._visit() as connection, self._explaining_stop(connection):
            player = ServerPlayer(connection)
            seen = set()  # A request comes again once it has been deferred or resumed.
            while request := connection.advance():
                if request not in seen:
                    seen.add(request)
                    ordering(player)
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
