"""Breaches that only seem so, because two messages crossed or two HTTP streams overtook each other.

An observer reports these, as it cannot know better. A prober often can: once a request that was
sent after a cancel has been answered, the server has certainly read that cancel.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from ...core.rules.base import Rule
from ...core.table import RULES
from ..rules import rules_named
from ..transports.base import Output
from .requests import Requests, SentRequest

#: Over HTTP, these can come of two streams overtaking each other, so they are not judged.
ONE_STREAM_ONLY = rules_named(
    "cancel-target", "log-threshold", "server-waits", "updated-subscribed"
)
PROGRESS_RULES = rules_named("progress-live", "progress-stops", "progress-increases")


class Situation(NamedTuple):
    requests: Requests
    is_http: bool
    #: Both eras are in use, and the handshake has not been answered yet.
    is_before_handshake: bool


def may_be_race(
    rule: Rule, about: SentRequest | None, output: Output, situation: Situation
) -> bool:
    """`about` is the request that the message answers or reports on."""
    if situation.is_http and rule in ONE_STREAM_ONLY:
        return True
    if situation.is_http and rule in PROGRESS_RULES and about is not None:
        return output.exchange != about.step
    return rule in _RACE_TESTS and _RACE_TESTS[rule](about, situation)


def _answer_crossed_cancel(about: SentRequest | None, situation: Situation) -> bool:
    return about is None or about.in_batch or about.cancel_read_at is None


def _notification_crossed_cancel(about: SentRequest | None, situation: Situation) -> bool:
    cancelled = situation.requests.cancelled
    return not cancelled or any(request.cancel_read_at is None for request in cancelled)


def is_long_after_cancel(request: SentRequest, requests: Requests, now: float) -> bool:
    """Whether a notification for this request is too late to have been on its way at the cancel.

    For a listen, the client has since waited for one answer and then asked for something more.
    """
    read_at = request.cancel_read_at
    if read_at is None:
        return False
    if request.duration:
        return now - read_at > 0.2 * request.duration
    return requests.sent[-1].sent_at > read_at


def _answer_is_to_lookalike(about: SentRequest | None, situation: Situation) -> bool:
    if about is not None:
        return not about.in_batch
    return any(request.is_ambiguous for request in situation.requests.sent)


_RACE_TESTS: Mapping[Rule, Callable[[SentRequest | None, Situation], bool]] = {
    RULES["cancel-stop"]: _answer_crossed_cancel,
    RULES["cancel-silence"]: _notification_crossed_cancel,
    RULES["answer-once"]: _answer_is_to_lookalike,
    RULES["shutting-down"]: lambda about, situation: True,
    RULES["cancel-race"]: lambda about, situation: True,
    # It may belong to a 2026-07-28 request that was cancelled.
    RULES["server-waits"]: lambda about, situation: situation.is_before_handshake,
}
