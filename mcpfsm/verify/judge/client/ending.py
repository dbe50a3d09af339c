"""Judging how a run ended.

Most of our steps are harmless: they change nothing about what the client is able to do, so it has
to succeed as it does under the plain ordering. The others are obstacles, such as an error, an older
version or our own exit. After one, a client may leave with an error, but may not hang or crash.
A failure after both kinds of step counts only if the client gets past the obstacles on their own.
"""

import re
from itertools import pairwise

from ....core.vocabulary import member
from ....core.wire import quote
from ...acts import LOSES_ANSWER, NO_COMMON_VERSION, OBSTACLE, OLDER_ERA, Act, act_of, is_obstacle
from ...rules import (
    CLEAR_ERROR,
    CLIENT_FAILS,
    CLIENT_HANGS,
    ERA_FALLBACK,
    GIVES_UP,
    NEW_SESSION,
    SESSION_DELETE,
    TIMEOUT_CANCEL,
    USABLE_VERSION,
)
from ...steps import Script
from ...transports.base import Ended
from ..base import Outcome
from ..stderr import first_error
from .judge import ClientJudge
from .profile import key_of
from .sessions import OPENING_METHODS, Session

_LONG_GAP = 0.5
#: The errors by which Python, JavaScript, Go and Rust report a bug in the program itself.
_BUG = re.compile(
    r"(?:Key|Index|Attribute|Name|UnboundLocal|Reference|json\.decoder\.JSONDecode)Error\b"
    r"|TypeError: (?:Cannot (?:read|destructure)|.*NoneType|.* is not (?:a function|iterable))"
    r"|panic: runtime error|thread .* panicked"
)
_ANY_ERROR = re.compile(
    r"^[ |]*((?:[\w.]*(?:Error|Exception)\b|panic:|thread .* panicked).*)", re.M
)


def judge_exit(judge: ClientJudge, ended: Ended, now: float, quiet: float) -> None:
    """The client has exited, after it had sent nothing for `quiet` seconds."""
    obstacles, profile = _obstacles(judge), judge.profile
    if not judge.sessions:
        return
    session = judge.sessions[-1]
    _judge_silences(judge, ended, now)
    _judge_renewal(judge)
    _judge_fallback(judge, obstacles)
    if any(step.extra.get(OBSTACLE) == NO_COMMON_VERSION for step in obstacles):
        judge.judged.add(USABLE_VERSION)
    is_alone = len(obstacles) == sum(not step.is_automatic for step in judge.script)
    if obstacles and is_alone:
        profile.overcomes.setdefault(key_of(obstacles), not ended.failed)
    judge.judged.update((CLEAR_ERROR, GIVES_UP) if obstacles else (CLIENT_FAILS, CLIENT_HANGS))
    if not ended.failed:
        if session.id is not None and not has_obstacle(judge):
            cause = "Exited without ending its session."
            judge.record_outcome(
                Outcome(SESSION_DELETE, None if session.is_closed else cause), session
            )
        return
    if judge.is_explained or not profile.succeeds:
        return
    stderr, error = first_error(ended.stderr)
    # After a long gap, it may only be that a timeout of the client's met a stall of the machine.
    times = [*(record["t"] for record in judge.trace if "t" in record), now]
    has_gap = any(later - earlier > _LONG_GAP for earlier, later in pairwise(times))
    details = {"stderr": stderr, "signature": f"{ended.how} {error}", "rests_on_timing": has_gap}
    overcomes = profile.overcomes.get(key_of(obstacles)) if obstacles else True
    is_excused = bool(obstacles) and (is_alone or overcomes is False or _loses_answer(obstacles))
    if not is_excused:
        profile.pause_before_failure = max(profile.pause_before_failure, quiet)
        cause = f"The client {ended.how}, though nothing kept it from its work."
        comparison = None if overcomes else obstacles
        judge.record_outcome(
            Outcome(CLIENT_FAILS, cause), session, comparison=comparison, **details
        )
    elif (errors := _ANY_ERROR.findall(ended.stderr)) and _BUG.match(errors[-1]):
        cause = f"The client {ended.how} on a bug of its own, and did not say what was wrong."
        judge.record_outcome(Outcome(CLEAR_ERROR, cause), session, **details)


def judge_hang(judge: ClientJudge, *, is_busy: bool, after_short_wait: bool) -> None:
    """The client is owed nothing, and has neither gone on nor exited. Or it never stops asking."""
    if judge.is_explained or not judge.profile.succeeds:
        return
    session = judge.sessions[-1] if judge.sessions else Session(0)
    does = "keeps sending requests" if is_busy else "neither goes on nor exits"
    if not has_obstacle(judge):
        outcome = Outcome(CLIENT_HANGS, f"The client {does}, though it has had every answer.")
    elif is_busy and _judge_renewal(judge):
        return
    else:
        last = _obstacles(judge)[-1]
        what = f"the server {act}" if (act := act_of(last)) else last.extra[OBSTACLE]
        outcome = Outcome(GIVES_UP, f"The client {does} after this: {what}.")
    judge.record_outcome(outcome, session, after_short_wait=after_short_wait)


def has_obstacle(judge: ClientJudge) -> bool:
    """Whether the run has had any that the client is not known to get past."""
    obstacles = _obstacles(judge)
    is_overcome = judge.profile.overcomes.get(key_of(obstacles)) and not _loses_answer(obstacles)
    return bool(obstacles) and not is_overcome


def _obstacles(judge: ClientJudge) -> Script:
    return [step for step in judge.script if is_obstacle(step)]


def _loses_answer(obstacles: Script) -> bool:
    """What a loss takes with it depends on timing, so no other run can serve as its comparison."""
    return any(act_of(step) in LOSES_ANSWER for step in obstacles)


def _judge_silences(judge: ClientJudge, ended: Ended, now: float) -> None:
    for request in judge.requests:
        if request.silenced is None or request.method in OPENING_METHODS:
            continue
        step, since = request.silenced
        waited_until = since + judge.profile.short_wait
        if request.is_cancelled:
            judge.judged.add(TIMEOUT_CANCEL)
        elif not request.is_done and request.session.ended_by is None and now > waited_until:
            has_left = ended.failed and judge.last_request_time < waited_until
            then = "left" if has_left else "went on"
            cause = f"Stopped waiting for {quote(request.method)}, and {then} without a cancel."
            judge.record_outcome(
                Outcome(TIMEOUT_CANCEL, cause, has_left), request.session, subject=step
            )


def _judge_renewal(judge: ClientJudge) -> bool:
    """Returns whether the rule was broken."""
    step = judge.acts.get(Act.EXPIRES)
    expired = next((each for each in judge.sessions if each.ended_by == step), None)
    if step is None or expired is None:
        return False
    is_renewed = any(each.offer for each in judge.sessions[expired.number + 1 :])
    is_hindered = any(act_of(each) in LOSES_ANSWER for each in judge.script[step + 1 :])
    cause = None if is_renewed or is_hindered else "Started no new session after a 404."
    judge.record_outcome(Outcome(NEW_SESSION, cause), expired, subject=step)
    return cause is not None


def _judge_fallback(judge: ClientJudge, obstacles: Script) -> None:
    if judge.is_http or not judge.profile.falls_back or len(obstacles) != 1:
        return
    if obstacles[0].extra.get(OBSTACLE) == OLDER_ERA and not judge.is_explained:
        code = member(obstacles[0].message, "error").get("code")
        has_opened = any(session.offer for session in judge.sessions)
        cause = f"Sends initialize when its first request gets -32601, but not when it gets {code}."
        outcome = Outcome(ERA_FALLBACK, None if has_opened else cause)
        judge.record_in_revision(outcome, judge.requests[0].version, rests_on_timing=True)
